//! ATIS's and SNIPS's layout: line by line, tokens in `seq.in`, their tags in `seq.out` and the intent in `label`.

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::error::bad_input;

use super::files::{Folder, plain_breaks};
use crate::limits::DOCUMENT_BYTES;
use crate::record::{Position, Record, Records};

const TOKENS: &str = "seq.in";

pub fn fits(folder: &Folder) -> bool {
    folder.has(TOKENS)
}

fn lines(folder: &Folder, file: &str) -> Result<Vec<String>> {
    Ok(plain_breaks(&folder.read(file, DOCUMENT_BYTES)?).trim_end().lines().map(str::to_owned).collect())
}

fn words(line: &str) -> Value {
    json!(line.split_whitespace().collect::<Vec<_>>())
}

pub fn records(folder: &Folder) -> Result<Records> {
    let record = |(number, line): (usize, &String)| {
        Record::of(Position::File(format!("{TOKENS}:{number}")), [("tokens", words(line))])
    };
    let mut records: Vec<Record> = (1..).zip(&lines(folder, TOKENS)?).map(record).collect();
    for (file, column) in
        [("seq.out", "tags"), ("label", "intent")].into_iter().filter(|(file, _)| folder.has(file))
    {
        let lines = lines(folder, file)?;
        if lines.len() != records.len() {
            let message = format!(
                "{} has {} lines, and {TOKENS} has {}",
                folder.name(file),
                lines.len(),
                records.len()
            );
            return Err(bad_input(message, "give each file one line for each text"));
        }
        for (record, line) in records.iter_mut().zip(lines) {
            record.set(column, if column == "tags" { words(&line) } else { line.trim().into() });
        }
    }
    records.retain(|record| {
        record.cells["tokens"] != json!([])
            || record.cells.values().any(|cell| cell != "" && *cell != json!([]))
    });
    Ok(Box::new(records.into_iter().map(Ok)))
}
