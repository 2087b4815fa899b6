//! jsonl, a JSON array of objects, or objects that each take several lines.

use anyhow::Result;
use serde_json::{Map, Value};

use super::lines::{LineCount, Lines};
use super::{Input, Record, Records, not_utf8, too_long, unreadable};
use crate::data::limits::ROW_BYTES;
use crate::error::bad_input;

fn is_array(sample: &str) -> bool {
    sample
        .trim_start()
        .strip_prefix('[')
        .map(str::trim_start)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['{', '[', ']', '"']))
}

fn has_whole_object(sample: &str) -> bool {
    sample
        .split(['\r', '\n'])
        .take(20)
        .any(|line| line.starts_with('{') && serde_json::from_str::<Map<_, _>>(line).is_ok())
}

pub fn fits(sample: &str) -> bool {
    sample.trim_start().starts_with('{') || is_array(sample) || has_whole_object(sample)
}

pub fn records(input: Input, name: String, sample: &str) -> Records {
    let spread = sample.trim_start().split(['\r', '\n']).next().is_some_and(|first| first.trim() == "{");
    if is_array(sample) || spread {
        return Box::new(Objects { input: Some(input), name, count: LineCount::START, open_arrays: 0 });
    }
    let lines = Lines::new(input, name.clone()).filled();
    Box::new(lines.map(move |line| line.and_then(|(line, text)| object(&text, &name, line))))
}

fn object(text: &str, name: &str, line: usize) -> Result<Record> {
    let cells: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let (cause, help) = match cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause) {
            "recursion limit exceeded" => ("nesting beyond the limit of 127 levels", "flatten the row"),
            cause => (cause, "each row is one whole object, such as {\"text\": \"...\"}"),
        };
        bad_input(
            format!(
                "{name}:{}: not a JSON object: {cause} at column {}",
                line + error.line().max(1) - 1,
                error.column()
            ),
            help,
        )
    })?;
    Ok(Record { line, cells, tabular: false })
}

/// Finds where each object ends, and leaves the parsing to serde, so that an array is never in memory whole.
struct Objects {
    input: Option<Input>,
    name: String,
    count: LineCount,
    open_arrays: usize,
}

impl Objects {
    fn read(&mut self, input: &mut Input) -> Result<Option<(usize, Vec<u8>)>> {
        let (mut object, mut first_line, mut depth, mut in_string, mut escaped) =
            (Vec::new(), self.count.line, 0, false, false);
        loop {
            let bytes = input.fill_buf().map_err(|error| unreadable(&self.name, error))?;
            let count = bytes.len();
            if count == 0 && (depth > 0 || self.open_arrays > 0) {
                return Err(bad_input(
                    format!("{}:{}: the file ends inside its JSON", self.name, self.count.line),
                    "it was cut short; export it again",
                ));
            } else if count == 0 {
                return Ok(None);
            } else if object.len() > ROW_BYTES {
                return Err(too_long(&self.name, first_line));
            }
            for (at, &byte) in bytes.iter().enumerate() {
                self.count.pass(byte);
                match (depth, byte) {
                    (0, b'{') => (first_line, depth) = (self.count.line, 1),
                    (0, b'[') if self.open_arrays == 0 => self.open_arrays = 1,
                    (0, b']') if self.open_arrays == 1 => self.open_arrays = 0,
                    (0, b',' | b' ' | b'\t' | b'\r' | b'\n') => {}
                    (0, _) => {
                        let message = format!(
                            "{}:{}: not a JSON object: it starts with {:?}",
                            self.name, self.count.line, byte as char
                        );
                        return Err(bad_input(
                            message,
                            "give an array of objects, such as [{\"text\": \"...\"}]",
                        ));
                    }
                    _ if in_string => {
                        (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\')
                    }
                    (_, b'"') => in_string = true,
                    (_, b'{') => depth += 1,
                    (1, b'}') => {
                        input.consume(at + 1);
                        object.push(byte);
                        return Ok(Some((first_line, object)));
                    }
                    (_, b'}') => depth -= 1,
                    _ => {}
                }
                object.extend((depth > 0).then_some(byte));
            }
            input.consume(count);
        }
    }
}

impl Iterator for Objects {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = self.input.take()?;
        Some(self.read(&mut input).transpose()?.and_then(|(line, bytes)| {
            self.input = Some(input);
            object(std::str::from_utf8(&bytes).map_err(|_| not_utf8(&self.name, line))?, &self.name, line)
        }))
    }
}
