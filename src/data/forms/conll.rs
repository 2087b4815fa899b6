//! CoNLL: a token and its tag on each line, and a blank line after each sentence.

use anyhow::Result;
use serde_json::json;

use super::lines::Lines;
use super::{Record, Records, too_long};
use crate::data::limits::ROW_BYTES;
use crate::data::spans::is_tag;
use crate::error::bad_input;

/// Where tabs part the columns, a token may hold a space.
fn columns(line: &str) -> Vec<&str> {
    line.split(if line.trim_matches([' ', '\t']).contains('\t') { '\t' } else { ' ' })
        .map(|cell| cell.trim_matches([' ', '\t']))
        .filter(|cell| !cell.is_empty())
        .collect()
}

fn first_rows(sample: &str) -> Vec<Vec<&str>> {
    let lines = sample.split(['\r', '\n']).filter(|line| !line.starts_with(['#', '-'])).map(columns);
    lines.filter(|cells| !cells.is_empty()).take(200).collect()
}

/// Texts to answer can be plain lines, where `E-mail` looks like a tag. So those need several rows of one width.
pub fn fits(sample: &str, labelled: bool) -> bool {
    let rows = first_rows(sample);
    let alike = rows.iter().filter(|cells| cells.len() == rows[0].len()).count();
    let is_plain_tag = |cell: &&str| *cell == "O" || cell.starts_with("B-") || cell.starts_with("I-");
    tag_column(&rows).is_some()
        && (labelled
            || (alike >= 2 && alike * 10 >= rows.len() * 8 && rows.iter().flatten().any(is_plain_tag)))
}

/// How far from the last column the tags stand: in the last column where nearly all lines have one.
fn tag_column(lines: &[Vec<&str>]) -> Option<usize> {
    let tagged = |back: usize| {
        lines.iter().filter(|cells| cells.len() > back + 1 && is_tag(cells[cells.len() - 1 - back])).count()
    };
    (0..8).find(|back| !lines.is_empty() && tagged(*back) * 10 >= lines.len() * 8)
}

pub fn records(mut lines: Lines, sample: &str) -> Records {
    let back = tag_column(&first_rows(sample)).unwrap_or(0);
    Box::new(std::iter::from_fn(move || sentence(&mut lines, back).transpose()))
}

fn sentence(lines: &mut Lines, back: usize) -> Result<Option<Record>> {
    let (mut rows, mut first, mut bytes, mut fault) = (Vec::<(Vec<String>, String)>::new(), 0, 0, None);
    while let Some((line, text)) = lines.next().transpose()? {
        let cells = columns(&text);
        if cells.first().is_none_or(|token| *token == "-DOCSTART-") {
            if rows.is_empty() && fault.is_none() { continue } else { break }
        }
        bytes += text.len();
        match cells.len().checked_sub(back + 1).filter(|at| *at > 0 && is_tag(cells[*at])) {
            _ if bytes > ROW_BYTES => return Err(too_long(&lines.name, first)),
            Some(at) => {
                first = if rows.is_empty() { line } else { first };
                rows.push((
                    cells[..at.min(2)].iter().map(|cell| (*cell).to_owned()).collect(),
                    cells[at].into(),
                ));
            }
            // A line that starts with `#` is a comment only if it has no tag.
            None if text.starts_with('#') && rows.is_empty() => {}
            None => {
                let help = "each line is a token and its tag, such as O, B-city or I-city; a blank line ends a sentence";
                fault.get_or_insert(bad_input(
                    format!("{}:{line}: {text:?} is not a token and a tag", lines.name),
                    help,
                ));
            }
        }
    }
    if let Some(fault) = fault {
        return Err(fault);
    }
    // Some files number the tokens in a column before them.
    let numbered =
        (1..).zip(&rows).all(|(number, (cells, _))| cells.len() == 2 && cells[0].parse() == Ok(number));
    let (tokens, tags): (Vec<_>, Vec<_>) =
        rows.iter().map(|(cells, tag)| (&cells[usize::from(numbered)], tag)).unzip();
    let cells =
        [("tokens".to_owned(), json!(tokens)), ("tags".to_owned(), json!(tags))].into_iter().collect();
    Ok((!rows.is_empty()).then_some(Record { line: first, cells, tabular: false }))
}
