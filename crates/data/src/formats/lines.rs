//! Lines under any of the three endings, and plain lines as texts. U+2028 and its like do not end a line.

use anyhow::Result;
use serde_json::{Map, Value};

use super::input::{Input, Opened, Text, TextFormat, not_utf8, too_long, unreadable};
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::{Position, Record};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Lines, title: "plain lines", fits, open };

/// The line that a reader of bytes has reached.
pub struct LineCount {
    pub line: usize,
    last: u8,
}

impl LineCount {
    pub const START: Self = Self { line: 1, last: 0 };

    pub fn pass(&mut self, byte: u8) {
        self.line += usize::from(byte == b'\r' || (byte == b'\n' && self.last != b'\r'));
        self.last = byte;
    }

    pub fn pass_all(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.pass(byte);
        }
    }
}

pub struct Lines {
    input: Option<Input>,
    pub name: String,
    number: usize,
    after_return: bool,
}

impl Lines {
    pub fn new(input: Input, name: String) -> Self {
        Self { input: Some(input), name, number: 0, after_return: false }
    }

    pub fn filled(self) -> impl Iterator<Item = Result<(usize, String)>> {
        self.filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim().is_empty()))
    }

    /// A line past the limit is read to its end, but not kept.
    fn read(&mut self, input: &mut Input) -> std::io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let bytes = input.fill_buf()?;
            if bytes.is_empty() {
                return Ok(if line.is_empty() { None } else { Some(line) });
            }
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                input.consume(1);
                continue;
            }
            let end = bytes.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            let count = end.unwrap_or(bytes.len());
            let room = (ROW_BYTES + 1).saturating_sub(line.len());
            line.extend(&bytes[..count.min(room)]);
            self.after_return = bytes.get(count) == Some(&b'\r');
            input.consume(count + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

impl Iterator for Lines {
    /// The line's number, and its text.
    type Item = Result<(usize, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = self.input.take()?;
        let line = match self.read(&mut input) {
            Ok(line) => line?,
            Err(error) => return Some(Err(unreadable(&self.name, error))),
        };
        self.input = Some(input);
        self.number += 1;
        Some(match String::from_utf8(line) {
            Ok(line) if line.len() > ROW_BYTES => Err(too_long(&self.name, self.number)),
            // Files that were joined keep their byte order marks.
            Ok(line) => Ok((self.number, line.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(line))),
            Err(_) => Err(not_utf8(&self.name, self.number)),
        })
    }
}

/// Plain lines have neither answers nor cells.
fn fits(_: &str, options: &ReadOptions) -> bool {
    let names_column =
        options.template.is_some() || options.text.as_ref().is_some_and(|text| text.all() != ["text"]);
    options.kind.is_none() && options.separator.is_none() && options.header.is_none() && !names_column
}

fn open(text: Text, _: &ReadOptions) -> Result<Opened> {
    let lines = Lines::new(text.input, text.name).filled();
    Ok(Opened::of(lines.map(|line| line.map(|(number, text)| record(number, text)))))
}

/// A line that is a JSON object is taken as one: in a pipe, the format is told from the first line alone.
fn record(line: usize, text: String) -> Record {
    let cells = match serde_json::from_str::<Map<String, Value>>(&text) {
        Ok(object) => object,
        Err(_) => Map::from_iter([("text".to_owned(), Value::String(text))]),
    };
    Record::new(Position::Line(line), cells)
}
