//! A file's records, before anything is made of their columns. Content decides the form, not the name.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::error::bad_input;

pub struct Record {
    pub line: usize,
    pub cells: Map<String, Value>,
    /// From CSV, where every cell is a string and a list or an object is spelled as JSON.
    pub tabular: bool,
}

/// An item is an error where one record is bad; the records after it still follow.
pub struct Records(Box<dyn Iterator<Item = Result<Record>>>);

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |error| {
            bad_input(
                format!("cannot read {name}: {error}"),
                "check the path; it must name a jsonl or CSV file",
            )
        };
        let mut reader = BufReader::new(File::open(path).map_err(unreadable)?);
        let start = reader.fill_buf().map_err(unreadable)?;
        if start.starts_with(b"\xff\xfe")
            || start.starts_with(b"\xfe\xff")
            || start.iter().take(64).any(|b| *b == 0)
        {
            return Err(bad_input(format!("{name} is not UTF-8 text"), "save it as UTF-8 CSV or jsonl"));
        }
        let start = String::from_utf8_lossy(start);
        let start = start.trim_start_matches('\u{feff}').trim_start();
        if start.starts_with('{') {
            return Ok(Self::jsonl(reader, name));
        } else if start
            .strip_prefix('[')
            .is_some_and(|rest| rest.trim_start().starts_with(['{', '[', ']', '"']))
        {
            return Err(bad_input(
                format!("{name}:1: the file is a JSON array"),
                "write one JSON object a line (jsonl)",
            ));
        }
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(Self(Box::new(super::csv::records(utf8(&bytes, &name, 1)?, &name)?.into_iter())))
    }

    pub fn jsonl(reader: impl BufRead + 'static, name: String) -> Self {
        let mut broken = false;
        let lines =
            reader.split(b'\n').take_while(move |line| !std::mem::replace(&mut broken, line.is_err()));
        Self(Box::new((1..).zip(lines).filter_map(move |(line, bytes)| {
            bytes
                .with_context(|| format!("cannot read {name}"))
                .and_then(|bytes| object(&bytes, &name, line))
                .transpose()
        })))
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

fn object(bytes: &[u8], name: &str, line: usize) -> Result<Option<Record>> {
    let text = utf8(bytes, name, line)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let cells = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let message = format!("{name}:{line}: not a JSON object: {cause} at column {}", error.column());
        bad_input(message, "each line holds one whole object, such as {\"text\": \"...\"}")
    })?;
    Ok(Some(Record { line, cells, tabular: false }))
}

fn utf8<'a>(bytes: &'a [u8], name: &str, first_line: usize) -> Result<&'a str> {
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = first_line + bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        bad_input(format!("{name}:{line}: this line is not UTF-8"), "save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}
