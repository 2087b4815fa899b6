//! jsonl, a JSON array of rows, rows that each take several lines, or one object that holds them all.

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::error::bad_input;

use super::frames;
use super::input::{Input, Opened, Text, TextFormat, not_utf8, too_long, unreadable};
use super::lines::{LineCount, Lines};
use crate::file_format::FileFormat;
use crate::limits::{DOCUMENT_BYTES, ROW_BYTES};
use crate::options::ReadOptions;
use crate::record::{Position, Record, Records};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Json, title: "JSON", fits, open };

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

/// Whether the first object's first value is an object or a list, as in a data frame.
fn may_hold_all_rows(sample: &str) -> bool {
    let first_value = sample.trim_start().strip_prefix('{').and_then(|open| open.split_once("\":"));
    first_value.is_some_and(|(_, value)| value.trim_start().starts_with(['{', '[']))
}

fn open(text: Text, _: &ReadOptions) -> Result<Opened> {
    let Text { input, name, sample } = text;
    let first_line = sample.trim_start().split(['\r', '\n']).next().unwrap_or_default();
    let is_whole = |line: &str| serde_json::from_str::<Value>(line).is_ok();
    // spaCy's pairs of a text and its annotations may be a line each.
    let is_pair =
        first_line.starts_with("[\"") && is_whole(first_line) && first_line.trim_end().ends_with("}]");
    let is_document = may_hold_all_rows(&sample) && !is_whole(first_line) && !has_whole_object(&sample);
    let mut records: Records = if (is_array(&sample) && !is_pair) || first_line.trim() == "{" || is_document {
        let most_bytes = if is_document { DOCUMENT_BYTES } else { ROW_BYTES };
        Box::new(Objects {
            input: Some(input),
            name,
            count: LineCount::START,
            in_array: false,
            rows: 0,
            most_bytes,
        })
    } else {
        let lines = Lines::new(input, name.clone()).filled();
        Box::new(lines.map(move |line| line.and_then(|(line, text)| parse(&text, &name, line, is_pair))))
    };
    if !sample.trim_start().starts_with('{') {
        return Ok(Opened::of(records));
    }
    let first: Vec<Result<Record>> = match records.next() {
        Some(Ok(Record { position, cells, .. })) => match frames::unpack(cells) {
            Ok(rows) => {
                (1..).zip(rows).map(|(row, cells)| Ok(Record::new(Position::Row(row), cells))).collect()
            }
            Err(cells) => vec![Ok(Record::new(position, cells))],
        },
        other => other.into_iter().collect(),
    };
    Ok(Opened::of(first.into_iter().chain(records)))
}

/// A row that is a list is a text and an object about it, as spaCy has them, or else has columns named 1, 2 and so on.
fn parse(text: &str, name: &str, line: usize, may_be_list: bool) -> Result<Record> {
    let failed = |error| not_an_object(&error, name, line);
    if !may_be_list || !text.trim_start().starts_with('[') {
        return Ok(Record::new(Position::Line(line), serde_json::from_str(text).map_err(failed)?));
    }
    let list: Vec<Value> = serde_json::from_str(text).map_err(failed)?;
    let cells = match &list[..] {
        [text @ Value::String(_), Value::Object(about)] => {
            [("text".to_owned(), text.clone())].into_iter().chain(about.clone()).collect()
        }
        _ => (1..).map(|number: usize| number.to_string()).zip(list).collect(),
    };
    Ok(Record::new(Position::Line(line), cells))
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

/// How deep among objects and lists a reader of bytes is.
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
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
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
    /// Those read so far.
    rows: usize,
    /// Of the next object.
    most_bytes: usize,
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
            if object.len() > self.most_bytes {
                return Err(self.too_long(first_line));
            }
            for (at, &byte) in bytes.iter().enumerate() {
                self.count.pass(byte);
                if nesting.depth == 0 {
                    if byte != b'{' && !(byte == b'[' && self.in_array) {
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

    fn too_long(&self, line: usize) -> anyhow::Error {
        if self.most_bytes == ROW_BYTES {
            return too_long(&self.name, line);
        }
        let message = format!(
            "{}:{line}: one JSON object is larger than the limit of {} MiB",
            self.name,
            DOCUMENT_BYTES >> 20
        );
        bad_input(message, "write a row a line; in pandas, to_json(orient=\"records\", lines=True)")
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
        self.most_bytes = ROW_BYTES;
        let text = std::str::from_utf8(&bytes).map_err(|_| not_utf8(&self.name, line));
        let mut record = text.and_then(|text| parse(text, &self.name, line, true));
        self.rows += 1;
        // Where rows share a line, its number would not tell them apart.
        if line < self.rows
            && let Ok(record) = &mut record
        {
            record.position = Position::Row(self.rows);
        }
        Some(record)
    }
}
