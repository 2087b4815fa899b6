//! What task a file holds, for `init --data`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Line;

use crate::file_format::FileFormat;
use crate::options::ReadOptions;
use crate::reading::Labelled;
use crate::record::Record;
use crate::{cells, columns, formats};

const SAMPLE_ROWS: usize = 2000;

/// Each named column's cells, as text.
type CellsByColumn<'a> = BTreeMap<&'a str, Vec<String>>;

/// Fills in the kind, and any columns that the usual names would not find.
pub fn infer_task(path: &Path, given: &ReadOptions) -> Result<ReadOptions> {
    match by_names(path, given)? {
        Some(options) => Ok(options),
        None => by_content(path, given),
    }
}

fn sample(path: &Path, options: &ReadOptions) -> Result<Vec<Record>> {
    let (records, _) = formats::open(path, options)?;
    records.take(SAMPLE_ROWS).collect()
}

/// The kind as which the file has answers, in columns that are named or usual.
fn by_names(path: &Path, given: &ReadOptions) -> Result<Option<ReadOptions>> {
    // Spans and fields are unmistakable, while any word can pass for a label.
    let extract = given.for_kind(Kind::Extract);
    let extracted = Attempt::of(path, &extract);
    let broken_spans = match extracted.has_answers {
        Ok(true) => return Ok(Some(extract)),
        Err(error) if extracted.holds_spans => Some(error),
        _ => None,
    };
    let classify = given.for_kind(Kind::Classify);
    let classified = Attempt::of(path, &classify);
    let reads_broken_spans = broken_spans.is_some() && classified.column == extracted.column;
    if matches!(classified.has_answers, Ok(true)) && !reads_broken_spans {
        return Ok(Some(classify));
    }
    match broken_spans {
        Some(error) => Err(error),
        None => Ok(None),
    }
}

/// What came of reading a sample as one kind of task.
struct Attempt {
    /// The answer's column.
    column: Option<String>,
    holds_spans: bool,
    has_answers: Result<bool>,
}

impl Attempt {
    fn of(path: &Path, options: &ReadOptions) -> Self {
        let records = sample(path, options).unwrap_or_default();
        let column = records.first().and_then(|record| columns::answer_among(&record.names(), options));
        let column = column.map(str::to_owned);
        let holds_spans = column.as_ref().is_some_and(|column| holds_spans(&records, column));
        Self { column, holds_spans, has_answers: has_answers(records, path, options) }
    }
}

fn has_answers(records: Vec<Record>, path: &Path, options: &ReadOptions) -> Result<bool> {
    let mut split = Labelled::default();
    for record in records {
        let place = format!("{}:{}", path.display(), record.line);
        split.add(record, Line::Number(0), options).map_err(|error| error.context(place))?;
    }
    Ok(split.rows.iter().any(|row| !row.answer.items().is_empty()))
}

/// Whether a column is plainly meant for an extractor: most of its filled cells have fields, spans, or a tag for
/// each token.
fn holds_spans(records: &[Record], column: &str) -> bool {
    let votes: Vec<bool> = records.iter().filter_map(|record| cell_holds_spans(record, column)).collect();
    2 * votes.iter().filter(|vote| **vote).count() > votes.len()
}

/// `None` where the cell could be either.
fn cell_holds_spans(record: &Record, column: &str) -> Option<bool> {
    if !record.cells.contains_key(column) {
        return None;
    }
    let cell = cells::structured(record, column).ok()?;
    match &*cell {
        Value::Array(list) => {
            let token_count = cells::tokens(record, "tokens").map(|tokens| tokens.len());
            if token_count == Some(1) {
                return None;
            }
            let first = list.first()?;
            Some(token_count == Some(list.len()) || first.is_object() || first.is_array())
        }
        Value::Object(fields) if fields.is_empty() => None,
        Value::Object(fields) => Some(fields.values().any(|value| value.is_string() || value[0].is_string())),
        _ => Some(false),
    }
}

/// Picks the columns by what they hold.
fn by_content(path: &Path, given: &ReadOptions) -> Result<ReadOptions> {
    let classify = given.for_kind(Kind::Classify);
    let records = sample(path, &classify)?;
    let mut candidates = cells_by_column(&records);
    let names: Vec<&str> = candidates.keys().copied().collect();

    let text_column = columns::text_among(&names, given).or_else(|| wordiest(&candidates));
    let mut fields = Vec::new();
    if let Some(text_column) = text_column {
        for &name in &names {
            if name == text_column {
                candidates.remove(name);
            } else if quotes_the_text(&records, name, text_column) {
                candidates.remove(name);
                fields.push(name.to_owned());
            }
        }
    }
    let label = columns::answer_among(&names, &classify).or_else(|| likeliest_label(&candidates));

    let text = text_column.map(str::to_owned);
    if given.fields.is_some() {
        Ok(ReadOptions { text, ..given.for_kind(Kind::Extract) })
    } else if given.label.is_some() || given.form == Some(FileFormat::Conll) {
        Ok(ReadOptions { text, ..classify })
    } else if let Some(label) = label {
        Ok(ReadOptions { text, label: Some(label.into()), ..classify })
    } else if !fields.is_empty() {
        Ok(ReadOptions { text, fields: Some(fields), ..given.for_kind(Kind::Extract) })
    } else {
        Err(bad_input(
            format!(
                "{}: no column looks like labels or fields; it has: {}",
                path.display(),
                names.join(", ")
            ),
            "name them with --text, and --label or --fields",
        ))
    }
}

fn cells_by_column(records: &[Record]) -> CellsByColumn<'_> {
    let mut by_column = CellsByColumn::new();
    for (name, cell) in records.iter().flat_map(|record| &record.cells) {
        if !name.is_empty() {
            let text = cell.as_str().map_or_else(|| cell.to_string(), str::to_owned);
            by_column.entry(name.as_str()).or_default().push(text);
        }
    }
    by_column
}

/// Length counts too, for scripts without spaces.
fn wordiest<'a>(candidates: &CellsByColumn<'a>) -> Option<&'a str> {
    let words = |cells: &[String]| -> usize {
        cells.iter().map(|cell| cell.split_whitespace().count() + cell.len() / 8).sum()
    };
    let (name, _) = candidates.iter().max_by_key(|(_, cells)| words(cells))?;
    Some(*name)
}

/// Whether nearly all of a column's values stand in their row's text, as a field's do.
fn quotes_the_text(records: &[Record], column: &str, text_column: &str) -> bool {
    let mut filled = 0;
    let mut found = 0;
    for record in records {
        if let Some(Value::String(value)) = record.cells.get(column)
            && let Some(Value::String(text)) = record.cells.get(text_column)
            && value.len() > 1
        {
            filled += 1;
            found += usize::from(text.contains(value.as_str()));
        }
    }
    filled > 0 && found * 10 >= filled * 9
}

/// A label repeats, is always there, and is seldom a bare number or a date.
fn likeliest_label<'a>(candidates: &CellsByColumn<'a>) -> Option<&'a str> {
    let distinct = |cells: &[String]| cells.iter().collect::<HashSet<_>>().len();
    let repeating = candidates.iter().filter(|(_, cells)| (2..=cells.len() / 2).contains(&distinct(cells)));
    let (name, _) = repeating.min_by_key(|(_, cells)| {
        let has_gaps = cells.iter().any(String::is_empty);
        let lacks_letters = !cells[0].contains(char::is_alphabetic);
        (has_gaps, lacks_letters, distinct(cells))
    })?;
    Some(*name)
}
