//! CoNLL: a token and its tag on each line, and a blank line after each sentence. Comments above a sentence, such as
//! `# text = ...` and `# intent = ...`, are its further columns.

mod shape;
mod universal;

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use self::shape::{Shape, columns, first_rows};
use super::input::{Opened, Text, TextFormat, too_long};
use super::lines::Lines;
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::{Position, Record};
use crate::tokens;

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Conll, title: "CoNLL", fits, open };

/// A line's number and text.
type Line = (usize, String);

/// Texts to answer can be plain lines, where `E-mail` looks like a tag. So those need several rows of one width.
fn fits(sample: &str, options: &ReadOptions) -> bool {
    let rows = first_rows(sample);
    if universal::fits(&rows) || (options.kind.is_some() && shape::starts_with_tags(&rows)) {
        return true;
    }
    if shape::tag_columns(&rows).is_empty() {
        return false;
    }
    let alike = rows.iter().filter(|cells| cells.len() == rows[0].len()).count();
    let is_plain_tag = |cell: &&str| *cell == "O" || cell.starts_with("B-") || cell.starts_with("I-");
    options.kind.is_some()
        || (alike >= 2 && alike * 10 >= rows.len() * 8 && rows.iter().flatten().any(is_plain_tag))
}

fn open(text: Text, options: &ReadOptions) -> Result<Opened> {
    let mut rows = first_rows(&text.sample);
    let is_reversed = shape::starts_with_tags(&rows);
    if is_reversed {
        rows.iter_mut().for_each(|cells| cells.reverse());
    }
    let shape = (!universal::fits(&rows)).then(|| Shape::of(&text.name, &rows, options));
    let options = options.clone();
    let mut lines = Lines::new(text.input, text.name);
    Ok(Opened::of(std::iter::from_fn(move || {
        loop {
            let sentence = match next_block(&mut lines, is_reversed) {
                Ok(block) => record(&lines.name, &block?, shape.as_ref(), &options),
                Err(error) => Err(error),
            };
            if let Some(sentence) = sentence.transpose() {
                return Some(sentence);
            }
        }
    })))
}

/// The lines up to the next blank one, each with its token first.
fn next_block(lines: &mut Lines, is_reversed: bool) -> Result<Option<Vec<Line>>> {
    let mut block: Vec<Line> = Vec::new();
    let mut bytes = 0;
    while let Some((line, text)) = lines.next().transpose()? {
        if columns(&text).first().is_none_or(|token| *token == "-DOCSTART-") {
            if block.is_empty() {
                continue;
            }
            break;
        }
        bytes += text.len();
        let text =
            if is_reversed { columns(&text).into_iter().rev().collect::<Vec<_>>().join("\t") } else { text };
        block.push((line, text));
        if bytes > ROW_BYTES {
            return Err(too_long(&lines.name, block[0].0));
        }
    }
    Ok(Some(block).filter(|block| !block.is_empty()))
}

/// `None` for a block of comments alone. Without a `shape`, the file is CoNLL-U.
fn record(
    name: &str,
    block: &[Line],
    shape: Option<&Shape>,
    options: &ReadOptions,
) -> Result<Option<Record>> {
    // A line that starts with `#` is a comment only if it has no tag.
    let is_comment = |(_, text): &&Line| {
        text.starts_with('#') && shape.is_none_or(|shape| shape.tags(&columns(text)).is_none())
    };
    let (comments, body) = block.split_at(block.iter().take_while(is_comment).count());
    let Some((first_line, _)) = body.first() else { return Ok(None) };
    let rows: Vec<Vec<&str>> = body.iter().map(|(_, text)| columns(text)).collect();
    let sentence = match shape {
        Some(shape) => shape.sentence(&rows),
        None => universal::sentence(&rows),
    };
    let shape::Sentence { tokens, mut layers, text } = sentence.map_err(|at| {
        let (line, text) = &body[at];
        bad_input(
            format!("{name}:{line}: {text:?} is not a token and a tag"),
            "each line is a token and its tag, such as O, B-city or I-city; a blank line ends a sentence",
        )
    })?;

    let mut cells: Map<String, Value> =
        comments.iter().filter_map(|(_, comment)| key_and_value(comment)).collect();
    let given = cells.shift_remove("text").and_then(|text| text.as_str().map(str::to_owned));
    let text = given.filter(|text| tokens::offsets(&tokens, text).is_ok()).or(text);
    // The comments are labels or notes. Some repeat the spans in a form of their own.
    cells.retain(|key, _| options.kind == Some(Kind::Classify) && !key.starts_with("text") && key != "slots");
    cells.insert("text".into(), text.unwrap_or_else(|| tokens::join(&tokens)).into());
    cells.insert("tokens".into(), json!(tokens));
    let column = options.stated_label().filter(|label| label.parse::<usize>().is_ok()).unwrap_or("tags");
    cells.insert(column.into(), if layers.len() == 1 { json!(layers.pop()) } else { json!(layers) });
    Ok(Some(Record::new(Position::Line(*first_line), cells)))
}

fn key_and_value(comment: &str) -> Option<(String, Value)> {
    let (key, value) = comment.trim_start_matches('#').split_once(['=', ':'])?;
    Some((key.trim().into(), value.trim().into()))
}
