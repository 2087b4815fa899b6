//! A file's records, before anything is made of their columns. Content decides the form, not the name.
//! Text is read as a stream, so a pipe is answered as it comes and memory does not grow with the file.

mod conll;
mod csv;
mod json;
mod lines;
mod parquet;
mod quoting;
mod sheet;
mod table;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::Reading;
use super::encoding::{NAME_THE_ENCODING, Utf8};
use super::limits::{self, Gunzip};
use crate::data::Form;
use crate::error::bad_input;

/// How much of a text's start is looked at to tell its form.
const SAMPLE: usize = 1 << 16;

pub struct Record {
    pub line: usize,
    pub cells: Map<String, Value>,
    /// From a table, where every cell is a string and a list or an object is spelled as JSON.
    pub tabular: bool,
}

/// An item is an error where one record is bad; the records after it still follow, if they can be found.
pub type Records = Box<dyn Iterator<Item = Result<Record>>>;
type Input = Box<dyn BufRead>;

fn unreadable(name: &str, error: impl std::fmt::Display) -> anyhow::Error {
    bad_input(
        format!("cannot read {name}: {error}"),
        "check the path, and that the file is whole; docs/data.md lists the forms and limits",
    )
}

fn not_utf8(name: &str, line: usize) -> anyhow::Error {
    bad_input(
        format!("{name}:{line}: this line is not UTF-8, or not in the encoding of those before it"),
        NAME_THE_ENCODING,
    )
}

pub fn open(path: &Path, reading: &Reading) -> Result<Records> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| unreadable(&name, error))?;
    stream(Box::new(BufReader::with_capacity(SAMPLE, file)), name, reading)
}

pub fn stream(mut input: Input, name: String, reading: &Reading) -> Result<Records> {
    let failed = |error| unreadable(&name, error);
    if input.fill_buf().map_err(failed)?.starts_with(b"\x1f\x8b") {
        input = Box::new(BufReader::with_capacity(SAMPLE, Gunzip::new(input)));
    }
    // These two keep their index at the end, so they are read from a copy that can be sought in.
    let spool = |mut input: Input| -> io::Result<File> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut input, &mut file).and_then(|_| file.rewind()).map(|()| file)
    };
    match input.fill_buf().map_err(failed)? {
        [b'P', b'K', 3, 4, ..] => return sheet::records(spool(input).map_err(failed)?, name, reading),
        [b'P', b'A', b'R', b'1', 0..0x20, ..] => {
            return parquet::records(spool(input).map_err(failed)?, name);
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(bad_input(
                format!("{name} is an old Excel file, or one with a password"),
                "save it as xlsx or CSV",
            ));
        }
        _ => {}
    }
    let named = reading.encoding.as_ref().map(|label| {
        encoding_rs::Encoding::for_label(label.as_bytes())
            .ok_or_else(|| bad_input(format!("`{label}` is not an encoding"), NAME_THE_ENCODING))
    });
    let mut text =
        BufReader::with_capacity(SAMPLE, Utf8::new(input, &name, named.transpose()?).map_err(failed)?);
    let start = first_lines(&mut text).map_err(failed)?;
    let sample = String::from_utf8_lossy(&start).into_owned();
    if sample.chars().take(1024).filter(|c| c.is_control() && !c.is_whitespace()).count()
        > 8 + sample.len().min(1024) / 20
    {
        return Err(bad_input(
            format!("{name} is not text"),
            "give jsonl, JSON, CSV, xlsx, Parquet or CoNLL, plain or in gzip",
        ));
    }
    let input = Box::new(io::Cursor::new(start).chain(text));
    Ok(match reading.form.unwrap_or_else(|| form_of(&sample, reading)) {
        Form::Json => json::records(input, name, &sample),
        Form::Table => csv::records(input, name, &sample, reading),
        Form::Conll => conll::records(lines::Lines::new(input, name), &sample),
        Form::Lines => lines::texts(lines::Lines::new(input, name)),
    })
}

/// What has come so far, and at least one whole line that is not blank.
fn first_lines(text: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < SAMPLE && !start.trim_ascii_start().iter().any(|byte| b"\r\n".contains(byte)) {
        let more = text.fill_buf()?;
        let count = more.len();
        start.extend(more);
        text.consume(count);
        if count == 0 {
            break;
        }
    }
    Ok(start)
}

fn form_of(sample: &str, reading: &Reading) -> Form {
    if json::fits(sample) {
        Form::Json
    } else if csv::names_its_columns(sample, reading) {
        Form::Table
    } else if conll::fits(sample, reading.kind.is_some()) {
        Form::Conll
    } else if reading.kind.is_some() || reading.separator.is_some() {
        Form::Table
    } else {
        Form::Lines
    }
}

fn too_long(name: &str, line: usize) -> anyhow::Error {
    limits::long_row(&format!("{name}:{line}"))
}
