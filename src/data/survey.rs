//! What task a file holds, for `init --data`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::columns::{structured, tokens};
use super::{Form, Kind};
use super::{Labelled, Line, Reading, Record};
use crate::error::bad_input;

const SAMPLE: usize = 2000;

/// Whether a column is plainly meant for an extractor: most of its filled cells have fields, spans, or a tag for
/// each token.
fn holds_spans(records: &[Record], column: &str) -> bool {
    let judge = |record: &Record| match &*structured(record, column).ok()? {
        Value::Array(list) => {
            let count = tokens(record, "tokens").map(|tokens| tokens.len());
            let first = list.first().filter(|_| count != Some(1))?;
            Some(Some(list.len()) == count || first.is_object() || first.is_array())
        }
        Value::Object(fields) if fields.is_empty() => None,
        Value::Object(fields) => Some(fields.values().any(|value| value.is_string() || value[0].is_string())),
        _ => Some(false),
    };
    let verdicts: Vec<bool> =
        records.iter().filter(|record| record.cells.contains_key(column)).filter_map(judge).collect();
    2 * verdicts.iter().filter(|verdict| **verdict).count() > verdicts.len()
}

/// Fills in the kind, and any columns that the usual names would not find.
pub fn survey(path: &Path, given: &Reading) -> Result<Reading> {
    let sample =
        |reading: &Reading| -> Result<Vec<Record>> { reading.records(path)?.0.take(SAMPLE).collect() };
    let as_kind = |kind| Reading { kind: Some(kind), ..given.clone() };
    // Spans and fields are unmistakable, while any word can pass for a label.
    let mut broken: Option<(String, anyhow::Error)> = None;
    for reading in [as_kind(Kind::Extract), as_kind(Kind::Classify)] {
        let (mut split, records) = (Labelled::default(), sample(&reading).unwrap_or_default());
        let column =
            records.first().and_then(|record| reading.answer_among(&record.names())).map(str::to_owned);
        let (marked, mut rest) =
            (column.clone().filter(|name| holds_spans(&records, name)), records.into_iter());
        let read = rest.try_for_each(|record| {
            let place = format!("{}:{}", path.display(), record.line);
            reading.add(record, Line::Number(0), &mut split).map_err(|error| error.context(place))
        });
        match read {
            Err(error) if reading.kind == Some(Kind::Extract) => broken = marked.map(|name| (name, error)),
            Ok(()) if broken.as_ref().is_some_and(|(name, _)| Some(name) == column.as_ref()) => {}
            Ok(()) if split.rows.iter().any(|row| !row.answer.items().is_empty()) => return Ok(reading),
            _ => {}
        }
    }
    if let Some((_, error)) = broken {
        return Err(error);
    }
    let records = sample(&as_kind(Kind::Classify))?;
    let mut columns: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (name, cell) in records.iter().flat_map(|record| &record.cells).filter(|(name, _)| !name.is_empty()) {
        columns
            .entry(name)
            .or_default()
            .push(cell.as_str().map_or_else(|| Value::to_string(cell), str::to_owned));
    }
    let names: Vec<&str> = columns.keys().copied().collect();
    let words = |name: &&&str| {
        columns[**name].iter().map(|cell| cell.split_whitespace().count() + cell.len() / 8).sum::<usize>()
    };
    let text = given.text_among(&names).or_else(|| names.iter().max_by_key(words).copied());
    let others = || columns.iter().filter(|(name, _)| Some(**name) != text);

    let distinct = |cells: &[String]| cells.iter().collect::<HashSet<_>>().len();
    let in_text = |name: &str| {
        let pairs = records.iter().filter_map(|record| {
            Some((record.cells.get(name)?.as_str()?, record.cells.get(text?)?.as_str()?))
        });
        let (filled, found) =
            pairs.filter(|(value, _)| value.len() > 1).fold((0, 0), |(filled, found), (value, text)| {
                (filled + 1, found + usize::from(text.contains(value)))
            });
        filled > 0 && found * 10 >= filled * 9
    };
    let fields: Vec<String> =
        others().map(|(name, _)| *name).filter(|name| in_text(name)).map(str::to_owned).collect();
    // A label repeats, is always there, and is seldom a bare number or a date.
    let classes = others().filter(|(name, cells)| {
        (2..=cells.len() / 2).contains(&distinct(cells)) && !fields.iter().any(|field| field == *name)
    });
    let rank = |(_, cells): &(_, &Vec<String>)| {
        (cells.iter().any(String::is_empty), !cells[0].contains(char::is_alphabetic), distinct(cells))
    };
    let label = as_kind(Kind::Classify)
        .answer_among(&names)
        .or_else(|| classes.min_by_key(rank).map(|(name, _)| *name));
    let text = text.map(str::to_owned);
    match label {
        _ if given.fields.is_some() => Ok(Reading { text, ..as_kind(Kind::Extract) }),
        _ if given.label.is_some() || given.form == Some(Form::Conll) => {
            Ok(Reading { text, ..as_kind(Kind::Classify) })
        }
        Some(label) => Ok(Reading { text, label: Some(label.into()), ..as_kind(Kind::Classify) }),
        None if !fields.is_empty() => Ok(Reading { text, fields: Some(fields), ..as_kind(Kind::Extract) }),
        None => Err(bad_input(
            format!(
                "{}: no column looks like labels or fields; it has: {}",
                path.display(),
                names.join(", ")
            ),
            "name them with --text, and --label or --fields",
        )),
    }
}
