//! CoNLL: a token and its tag on each line, and a blank line after each sentence.

use anyhow::Result;
use serde_json::{Map, json};
use toolkit_runtime::error::bad_input;

use super::input::{Text, TextFormat, too_long};
use super::lines::Lines;
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::{Record, Records};
use crate::spans::is_tag;

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Conll, fits, records };

/// Where tabs part the columns, a token may hold a space.
fn columns(line: &str) -> Vec<&str> {
    let separator = if line.trim_matches([' ', '\t']).contains('\t') { '\t' } else { ' ' };
    let cells = line.split(separator).map(|cell| cell.trim_matches([' ', '\t']));
    cells.filter(|cell| !cell.is_empty()).collect()
}

fn first_rows(sample: &str) -> Vec<Vec<&str>> {
    let lines = sample.split(['\r', '\n']).filter(|line| !line.starts_with(['#', '-'])).map(columns);
    lines.filter(|cells| !cells.is_empty()).take(200).collect()
}

/// Texts to answer can be plain lines, where `E-mail` looks like a tag. So those need several rows of one width.
fn fits(sample: &str, options: &ReadOptions) -> bool {
    let rows = first_rows(sample);
    if tag_column(&rows).is_none() {
        return false;
    }
    if options.kind.is_some() {
        return true;
    }
    let alike = rows.iter().filter(|cells| cells.len() == rows[0].len()).count();
    let is_plain_tag = |cell: &&str| *cell == "O" || cell.starts_with("B-") || cell.starts_with("I-");
    alike >= 2 && alike * 10 >= rows.len() * 8 && rows.iter().flatten().any(is_plain_tag)
}

/// Where a line's tag stands, if it has one `from_end` columns before its last, and a token before that.
fn tag_position(cells: &[&str], from_end: usize) -> Option<usize> {
    cells.len().checked_sub(from_end + 1).filter(|at| *at > 0 && is_tag(cells[*at]))
}

/// How far from the last column the tags stand: in the last column where nearly all lines have one.
fn tag_column(lines: &[Vec<&str>]) -> Option<usize> {
    let tagged =
        |from_end: usize| lines.iter().filter(|cells| tag_position(cells, from_end).is_some()).count();
    (0..8).find(|from_end| !lines.is_empty() && tagged(*from_end) * 10 >= lines.len() * 8)
}

fn records(text: Text, _: &ReadOptions) -> Records {
    let from_end = tag_column(&first_rows(&text.sample)).unwrap_or(0);
    let mut lines = Lines::new(text.input, text.name);
    Box::new(std::iter::from_fn(move || sentence(&mut lines, from_end).transpose()))
}

struct TaggedLine {
    /// Up to two cells from before the tag: the token, and perhaps its number before it.
    leading: Vec<String>,
    tag: String,
}

/// A sentence with a bad line is read to its end, so that the next one is found.
fn sentence(lines: &mut Lines, from_end: usize) -> Result<Option<Record>> {
    let mut tagged = Vec::new();
    let mut first_line = 0;
    let mut bytes = 0;
    let mut fault = None;
    while let Some((line, text)) = lines.next().transpose()? {
        let cells = columns(&text);
        if cells.first().is_none_or(|token| *token == "-DOCSTART-") {
            if tagged.is_empty() && fault.is_none() {
                continue;
            }
            break;
        }
        bytes += text.len();
        if bytes > ROW_BYTES {
            return Err(too_long(&lines.name, first_line));
        }
        let Some(at) = tag_position(&cells, from_end) else {
            // A line that starts with `#` is a comment only if it has no tag.
            let is_comment = text.starts_with('#') && tagged.is_empty();
            if !is_comment && fault.is_none() {
                fault = Some(untagged(&lines.name, line, &text));
            }
            continue;
        };
        if tagged.is_empty() {
            first_line = line;
        }
        let leading = cells[..at.min(2)].iter().map(|cell| (*cell).to_owned()).collect();
        tagged.push(TaggedLine { leading, tag: cells[at].into() });
    }
    match fault {
        Some(fault) => Err(fault),
        None if tagged.is_empty() => Ok(None),
        None => Ok(Some(record(&tagged, first_line))),
    }
}

fn untagged(name: &str, line: usize, text: &str) -> anyhow::Error {
    bad_input(
        format!("{name}:{line}: {text:?} is not a token and a tag"),
        "each line is a token and its tag, such as O, B-city or I-city; a blank line ends a sentence",
    )
}

fn record(sentence: &[TaggedLine], first_line: usize) -> Record {
    // Some files number the tokens in a column before them.
    let is_numbered = sentence
        .iter()
        .enumerate()
        .all(|(at, line)| line.leading.len() == 2 && line.leading[0].parse::<usize>() == Ok(at + 1));
    let token_column = usize::from(is_numbered);
    let tokens: Vec<&String> = sentence.iter().map(|line| &line.leading[token_column]).collect();
    let tags: Vec<&String> = sentence.iter().map(|line| &line.tag).collect();
    let mut cells = Map::new();
    cells.insert("tokens".into(), json!(tokens));
    cells.insert("tags".into(), json!(tags));
    Record { line: first_line, cells, tabular: false }
}
