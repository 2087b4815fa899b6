//! jsonl, a JSON array of objects, or objects that each take several lines.

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::error::bad_input;

use super::input::{Input, Text, TextFormat, not_utf8, too_long, unreadable};
use super::lines::{LineCount, Lines};
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::{Record, Records};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Json, fits, records };

fn is_array(sample: &str) -> bool {
    let Some(rest) = sample.trim_start().strip_prefix('[') else { return false };
    let rest = rest.trim_start();
    rest.is_empty() || rest.starts_with(['{', '[', ']', '"'])
}

fn has_whole_object(sample: &str) -> bool {
    sample
        .split(['\r', '\n'])
        .take(20)
        .any(|line| line.starts_with('{') && serde_json::from_str::<Map<String, Value>>(line).is_ok())
}

fn fits(sample: &str, _: &ReadOptions) -> bool {
    sample.trim_start().starts_with('{') || is_array(sample) || has_whole_object(sample)
}

fn records(text: Text, _: &ReadOptions) -> Records {
    let Text { input, name, sample } = text;
    let first_line = sample.trim_start().split(['\r', '\n']).next().unwrap_or_default();
    if is_array(&sample) || first_line.trim() == "{" {
        return Box::new(Objects { input: Some(input), name, count: LineCount::START, in_array: false });
    }
    let lines = Lines::new(input, name.clone()).filled();
    Box::new(lines.map(move |line| line.and_then(|(line, text)| parse(&text, &name, line))))
}

fn parse(text: &str, name: &str, line: usize) -> Result<Record> {
    let cells = serde_json::from_str(text).map_err(|error| not_an_object(&error, name, line))?;
    Ok(Record { line, cells, tabular: false })
}

fn not_an_object(error: &serde_json::Error, name: &str, first_line: usize) -> anyhow::Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let (cause, help) = match cause {
        "recursion limit exceeded" => ("nesting beyond the limit of 127 levels", "flatten the row"),
        cause => (cause, "each row is one whole object, such as {\"text\": \"...\"}"),
    };
    let line = first_line + error.line().max(1) - 1;
    bad_input(format!("{name}:{line}: not a JSON object: {cause} at column {}", error.column()), help)
}

/// How deep among objects a reader of bytes is.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    fn pass(&mut self, byte: u8) {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return;
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' => self.depth += 1,
            b'}' => self.depth -= 1,
            _ => {}
        }
    }
}

/// Finds where each object ends, and leaves the parsing to serde, so that an array is never in memory whole.
struct Objects {
    /// `None` after the end, or an error past which no object can be found.
    input: Option<Input>,
    name: String,
    count: LineCount,
    in_array: bool,
}

impl Objects {
    /// The next object's first line, and its bytes.
    fn read(&mut self, input: &mut Input) -> Result<Option<(usize, Vec<u8>)>> {
        let mut object = Vec::new();
        let mut first_line = self.count.line;
        let mut nesting = Nesting::default();
        loop {
            let bytes = input.fill_buf().map_err(|error| unreadable(&self.name, error))?;
            let count = bytes.len();
            if count == 0 {
                if nesting.depth == 0 && !self.in_array {
                    return Ok(None);
                }
                return Err(bad_input(
                    format!("{}:{}: the file ends inside its JSON", self.name, self.count.line),
                    "it was cut short; export it again",
                ));
            }
            if object.len() > ROW_BYTES {
                return Err(too_long(&self.name, first_line));
            }
            for (at, &byte) in bytes.iter().enumerate() {
                self.count.pass(byte);
                if nesting.depth == 0 {
                    if byte != b'{' {
                        self.pass_between_objects(byte)?;
                        continue;
                    }
                    first_line = self.count.line;
                }
                nesting.pass(byte);
                object.push(byte);
                if nesting.depth == 0 {
                    input.consume(at + 1);
                    return Ok(Some((first_line, object)));
                }
            }
            input.consume(count);
        }
    }

    fn pass_between_objects(&mut self, byte: u8) -> Result<()> {
        match byte {
            b'[' if !self.in_array => self.in_array = true,
            b']' if self.in_array => self.in_array = false,
            b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
            _ => {
                let line = self.count.line;
                return Err(bad_input(
                    format!("{}:{line}: not a JSON object: it starts with {:?}", self.name, byte as char),
                    "give an array of objects, such as [{\"text\": \"...\"}]",
                ));
            }
        }
        Ok(())
    }
}

impl Iterator for Objects {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = self.input.take()?;
        let (line, bytes) = match self.read(&mut input) {
            Ok(object) => object?,
            Err(error) => return Some(Err(error)),
        };
        self.input = Some(input);
        let text = std::str::from_utf8(&bytes).map_err(|_| not_utf8(&self.name, line));
        Some(text.and_then(|text| parse(text, &self.name, line)))
    }
}
