//! A table with a row for each token, gathered into a record for each sentence.

use std::collections::HashSet;
use std::iter::Peekable;

use anyhow::Result;
use serde_json::json;
use toolkit_runtime::error::bad_input;

use crate::columns::{self, TAG, TOKEN};
use crate::limits::{ROW_BYTES, long_row};
use crate::options::ReadOptions;
use crate::record::{Record, Records};
use crate::{cells, notice, tokens};

const SAMPLE_ROWS: usize = 2000;

/// What shows that a sentence starts.
enum Boundary {
    /// A column that names the sentence, on every row or only on its first.
    Named(String),
    /// A column that counts the tokens, and starts again.
    Counted(String),
    EmptyRow,
}

struct Sentences {
    name: String,
    rows: Peekable<Records>,
    token: String,
    tag: String,
    boundary: Boundary,
}

fn cell(record: &Record, column: &str) -> String {
    record.cells.get(column).and_then(cells::scalar).unwrap_or_default()
}

/// Gives `records` back as they are, with `false`, if they are not tokens.
pub fn gather(mut records: Records, name: &str, options: &ReadOptions) -> Result<(Records, bool)> {
    // Rows to answer may come through a pipe, which must not be waited for.
    let mut sample: Vec<Result<Record>> = records.by_ref().take(1).collect();
    let is_named =
        sample.iter().flatten().any(|first| first.tabular && columns::are_of_tokens(&first.names()));
    if options.kind.is_some() || is_named {
        sample.extend(records.by_ref().take(SAMPLE_ROWS));
    }
    let rows: Vec<&Record> = sample.iter().flatten().collect();
    let found = token_and_tag(&rows, options).filter(|_| rows.len() > 1);
    let mut boundary = found.as_ref().map(|(token, tag)| boundary(name, &rows, [token, tag]));
    // With neither sentences nor prefixes, these are single words of which some have the label `O`.
    let has_prefixes = |(_, tag): &(String, String)| rows.iter().any(|row| cell(row, tag).starts_with("B-"));
    boundary.take_if(|boundary| boundary.is_err() && !found.as_ref().is_some_and(has_prefixes));
    let boundary = boundary.transpose()?;
    let records: Records = Box::new(sample.into_iter().chain(records));
    let Some(((token, tag), boundary)) = found.zip(boundary) else { return Ok((records, false)) };
    let by = match &boundary {
        Boundary::Named(column) | Boundary::Counted(column) => format!("`{column}`"),
        Boundary::EmptyRow => "empty rows".into(),
    };
    notice::tell(format!(
        "{name}: each row is a token of `{token}`, and the sentences are told apart by {by}"
    ));
    Ok((Box::new(Sentences { name: name.into(), rows: records.peekable(), token, tag, boundary }), true))
}

fn token_and_tag(rows: &[&Record], options: &ReadOptions) -> Option<(String, String)> {
    let names = rows.first()?.names();
    let column = |name: &str| -> Vec<String> { rows.iter().map(|row| cell(row, name)).collect() };
    let holds_tags = |name: &&str| {
        let tags = column(name);
        tokens::are_tags(&tags.iter().map(|tag| tag.trim()).collect::<Vec<_>>())
    };
    let tagged: Vec<&str> = names.iter().copied().filter(holds_tags).collect();
    let stated = options.stated_label().and_then(|label| columns::find(&tagged, label));
    let tag = stated.or(columns::first_of(&tagged, TAG)).or(tagged.last().copied())?;

    let distinct_words = |name: &str| {
        let cells = column(name);
        let is_word = |cell: &&String| cell.contains(char::is_alphabetic) && !cell.trim().contains(' ');
        let words: Vec<&String> = cells.iter().filter(is_word).collect();
        if 2 * words.len() > cells.len() { words.iter().collect::<HashSet<_>>().len() } else { 0 }
    };
    let worded: Vec<&str> =
        names.iter().copied().filter(|name| !tagged.contains(name) && distinct_words(name) > 0).collect();
    // A table of texts may have a column of single words too.
    let has_texts = names.iter().any(|name| {
        let cells = column(name);
        let phrases: HashSet<&String> = cells.iter().filter(|cell| crate::profile::words(cell) > 2).collect();
        2 * phrases.len() > cells.len()
    });
    let named = columns::first_of(&worded, TOKEN).or(columns::text_among(&worded, options));
    let token = named
        .or(worded.iter().rev().copied().max_by_key(|name| distinct_words(name)))
        .filter(|_| !has_texts)?;
    Some((token.into(), tag.into()))
}

fn boundary(name: &str, rows: &[&Record], taken: [&String; 2]) -> Result<Boundary> {
    let mut named = Vec::new();
    for column in rows[0].names().into_iter().filter(|column| !taken.iter().any(|taken| taken == column)) {
        let mut cells: Vec<String> = rows.iter().map(|row| cell(row, column)).collect();
        let numbers: Option<Vec<usize>> = cells.iter().map(|cell| cell.trim().parse().ok()).collect();
        if let Some(numbers) = numbers {
            let restarts = numbers.windows(2).filter(|pair| pair[1] != pair[0] + 1).collect::<Vec<_>>();
            if (1..rows.len() / 2).contains(&restarts.len())
                && restarts.iter().all(|pair| pair[1] == numbers[0])
            {
                return Ok(Boundary::Counted(column.into()));
            }
        }
        cells.retain(|cell| !cell.trim().is_empty());
        cells.dedup();
        let is_sentences = columns::folded(column).contains("sent");
        let never_returns = cells.iter().collect::<HashSet<_>>().len() == cells.len();
        if (1..=rows.len() / 2).contains(&cells.len()) && (is_sentences || (never_returns && cells.len() > 1))
        {
            named.push((is_sentences, cells.len(), column));
        }
    }
    if let Some((_, _, column)) = named.into_iter().max() {
        return Ok(Boundary::Named(column.into()));
    }
    if rows.windows(2).any(|pair| follows_gap(pair[0], pair[1], "") || cell(pair[1], taken[0]).is_empty()) {
        return Ok(Boundary::EmptyRow);
    }
    Err(bad_input(
        format!("{name} has a row for each token of `{}`, but nothing shows where a sentence ends", taken[0]),
        "add a column that numbers the sentences, or an empty row after each",
    ))
}

/// A row whose `token` is blank counts as empty.
fn follows_gap(last: &Record, next: &Record, token: &str) -> bool {
    let is_blank = last.cells.get(token).is_some_and(cells::is_blank) && !token.is_empty();
    is_blank || last.position.number().map(|number| number + 1) != next.position.number()
}

impl Sentences {
    /// `last` is the latest row of the sentence that `first` starts.
    fn continues(&mut self, first: &Record, last: &Record) -> bool {
        let Some(Ok(next)) = self.rows.peek() else { return false };
        match &self.boundary {
            Boundary::Named(column) => {
                cell(next, column).trim().is_empty() || cell(next, column) == cell(first, column)
            }
            Boundary::Counted(column) => cell(next, column) != cell(first, column),
            Boundary::EmptyRow => !follows_gap(last, next, &self.token),
        }
    }

    fn sentence(&mut self, mut first: Record) -> Result<Record> {
        let mut later: Vec<Record> = Vec::new();
        let mut bytes = 0;
        while self.continues(&first, later.last().unwrap_or(&first)) {
            later.extend(self.rows.next().transpose()?);
            bytes += later.last().map_or(0, |row| cell(row, &self.token).len() + 16);
            if bytes > ROW_BYTES {
                return Err(long_row(&first.position.within(&self.name)));
            }
        }
        let mut tokens = Vec::new();
        let mut tags = Vec::new();
        for row in [&first].into_iter().chain(&later).filter(|row| !cell(row, &self.token).trim().is_empty())
        {
            let tag = cell(row, &self.tag).trim().to_owned();
            if tag.is_empty() {
                let message = format!("{}: the token has no `{}`", row.position.within(&self.name), self.tag);
                return Err(bad_input(message, "give each token a tag; O is for one outside every span"));
            }
            tokens.push(cell(row, &self.token).trim().to_owned());
            tags.push(tag);
        }
        // A column that is the same throughout, such as an intent, belongs to the sentence.
        let is_constant = |name: &String, cell: &serde_json::Value| {
            later
                .iter()
                .all(|row| row.cells.get(name).is_none_or(|other| other == cell || cells::is_blank(other)))
        };
        first.cells.retain(|name, cell| is_constant(name, cell) && name != "text");
        if let Boundary::Named(column) | Boundary::Counted(column) = &self.boundary {
            first.cells.shift_remove(column);
        }
        first.set(&self.token, json!(tokens));
        first.set(&self.tag, json!(tags));
        if !first.has("tokens") && self.token != "text" {
            first.set("tokens", json!(tokens));
        }
        Ok(first)
    }
}

impl Iterator for Sentences {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.rows.next()?.and_then(|first| self.sentence(first)))
    }
}
