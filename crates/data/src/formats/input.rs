//! What the formats share: the stream that they read, how each declares itself, and their errors.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use encoding_rs::Encoding;
use toolkit_runtime::error::bad_input;

use crate::encoding::{NAME_THE_ENCODING, Utf8};
use crate::file_format::FileFormat;
use crate::limits;
use crate::options::ReadOptions;
use crate::record::{Record, Records};

/// How much of a text's start is looked at to tell its format.
pub const SAMPLE_BYTES: usize = 1 << 16;

pub type Input = Box<dyn BufRead>;

/// A file's text, decoded to UTF-8.
pub struct Text {
    pub input: Input,
    /// The file's name in messages.
    pub name: String,
    /// A copy of the start of `input`.
    pub sample: String,
}

pub struct TextFormat {
    pub name: FileFormat,
    /// Its name for a person.
    pub title: &'static str,
    /// Whether a text that starts with this sample is in the format.
    pub fits: fn(&str, &ReadOptions) -> bool,
    pub open: fn(Text, &ReadOptions) -> Result<Opened>,
}

/// Such a format keeps its index at the end, so it is read from a copy that can be sought in.
pub struct BinaryFormat {
    pub title: &'static str,
    /// Whether a file that starts with these bytes is in the format.
    pub fits: fn(&[u8]) -> bool,
    /// Takes the copy, and the file's name in messages.
    pub open: fn(File, String, &ReadOptions) -> Result<Opened>,
}

pub struct Opened {
    pub records: Records,
    /// The settings that the format has inferred.
    pub settings: ReadOptions,
}

impl Opened {
    pub fn of(records: impl Iterator<Item = Result<Record>> + 'static) -> Self {
        Self { records: Box::new(records), settings: ReadOptions::default() }
    }
}

pub fn decode(input: Input, name: &str, options: &ReadOptions) -> Result<Text> {
    let failed = |error: io::Error| unreadable(name, error);
    let encoding = options.encoding.as_deref().map(encoding_named).transpose()?;
    let utf8 = Utf8::new(input, name, encoding).map_err(failed)?;
    let mut rest = BufReader::with_capacity(SAMPLE_BYTES, utf8);
    let start = first_lines(&mut rest, options.kind.is_some()).map_err(failed)?;
    let sample = String::from_utf8_lossy(&start).into_owned();
    if looks_binary(&sample) {
        return Err(bad_input(
            format!("{name} is not text"),
            "give jsonl, JSON, CSV, a workbook, Parquet or CoNLL, plain or in gzip",
        ));
    }
    Ok(Text { input: Box::new(io::Cursor::new(start).chain(rest)), name: name.into(), sample })
}

fn encoding_named(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes())
        .ok_or_else(|| bad_input(format!("`{label}` is not an encoding"), NAME_THE_ENCODING))
}

/// A full sample or, of a pipe that may not be waited for, what has come so far and at least one whole line that is
/// not blank.
fn first_lines(text: &mut impl BufRead, may_wait: bool) -> io::Result<Vec<u8>> {
    let has_line = |start: &[u8]| start.trim_ascii_start().iter().any(|byte| b"\r\n".contains(byte));
    let mut start = Vec::new();
    while start.len() < SAMPLE_BYTES && (may_wait || !has_line(&start)) {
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

fn looks_binary(sample: &str) -> bool {
    let controls = sample.chars().take(1024).filter(|c| c.is_control() && !c.is_whitespace()).count();
    controls > 8 + sample.len().min(1024) / 20
}

pub fn unreadable(name: &str, error: impl Display) -> anyhow::Error {
    bad_input(
        format!("cannot read {name}: {error}"),
        "check the path, and that the file is whole; docs/data.md lists the forms and limits",
    )
}

pub fn not_utf8(name: &str, line: usize) -> anyhow::Error {
    bad_input(
        format!("{name}:{line}: this line is not UTF-8, or not in the encoding of those before it"),
        NAME_THE_ENCODING,
    )
}

pub fn too_long(name: &str, line: usize) -> anyhow::Error {
    limits::long_row(&format!("{name}:{line}"))
}
