//! CSV with a header. The `csv` crate forgives a stray quote by joining rows, which would lose them
//! unseen, so each record's quoting is checked here.

use anyhow::Result;
use serde_json::Value;

use super::Record;
use crate::error::bad_input;

pub fn records(text: &str, name: &str) -> Result<Vec<Result<Record>>> {
    let first = text.trim_start().split(['\r', '\n']).next().unwrap_or_default();
    let count = |separator: &u8| first.bytes().filter(|byte| byte == separator).count();
    let separator = [b'|', b'\t', b';', b','].into_iter().max_by_key(count).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());

    let (mut header, mut records) = (None::<Vec<String>>, Vec::new());
    let (mut cells, mut start, mut lines) = (csv::StringRecord::new(), 0, Lines { text, offset: 0, line: 1 });
    while reader.read_record(&mut cells)? {
        let end = reader.position().byte() as usize;
        let raw = text[start..end].trim_start_matches(['\r', '\n']);
        let line = lines.at(end - raw.len());
        start = end;
        let fault = |message: String, help| bad_input(format!("{name}:{line}: {message}"), help);
        let quoting = "put quotes around a cell that holds a separator, and double each quote inside it";
        if !quotes_are_sound(raw, separator) {
            let error = fault("a quoted cell does not end where its quotes do".into(), quoting);
            if header.is_none() {
                return Err(error);
            }
            records.push(Err(error));
        } else if cells.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        } else if let Some(header) = &header {
            records.push(
                if cells.len() < header.len() || cells.iter().skip(header.len()).any(|cell| !cell.is_empty())
                {
                    let message = format!(
                        "{} cells, but the header ({}) has {}",
                        cells.len(),
                        header.join(", "),
                        header.len()
                    );
                    Err(fault(message, quoting))
                } else {
                    let cells = header.iter().cloned().zip(cells.iter().map(Value::from)).collect();
                    Ok(Record { line, cells, tabular: true })
                },
            );
        } else {
            let mut names: Vec<String> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
            while names.pop_if(|name| name.is_empty()).is_some() {}
            if let Some((_, twice)) =
                names.iter().enumerate().find(|(at, n)| !n.is_empty() && names[..*at].contains(n))
            {
                return Err(fault(
                    format!("the header names `{twice}` twice"),
                    "give each column its own name",
                ));
            }
            header = Some(names);
        }
    }
    Ok(records)
}

/// Line numbers for rising offsets, under any of the three line endings.
struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    fn at(&mut self, offset: usize) -> usize {
        let bytes = self.text.as_bytes();
        let ends_line =
            |at: &usize| bytes[*at] == b'\n' || (bytes[*at] == b'\r' && bytes.get(at + 1) != Some(&b'\n'));
        self.line += (self.offset..offset).filter(ends_line).count();
        self.offset = offset;
        self.line
    }
}

/// Whether every cell that opens with a quote closes with one (RFC 4180).
fn quotes_are_sound(record: &str, separator: u8) -> bool {
    enum State {
        Start,
        Plain,
        Quoted,
        AfterQuote,
    }
    let mut state = State::Start;
    for byte in record.bytes() {
        state = match (state, byte) {
            (State::Start | State::AfterQuote, b'"') => State::Quoted,
            (State::Quoted, b'"') => State::AfterQuote,
            (State::Quoted, _) => State::Quoted,
            (_, byte) if byte == separator || byte == b'\r' || byte == b'\n' => State::Start,
            (State::AfterQuote, _) => return false,
            _ => State::Plain,
        };
    }
    !matches!(state, State::Quoted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<Result<(usize, String), String>> {
        let show = |record: Record| (record.line, record.cells["text"].as_str().unwrap().to_owned());
        records(text, "f")
            .unwrap()
            .into_iter()
            .map(|record| record.map(show).map_err(|e| e.to_string()))
            .collect()
    }

    #[test]
    fn lines_count_through_quoted_breaks_blank_rows_and_any_ending() {
        for end in ["\n", "\r\n", "\r"] {
            let text = "text;label\n\"a\nb\";x\n\n;\n5\" \"nail\";y\n\"c \"\"d\"\"\";z".replace('\n', end);
            let expected = [(2, format!("a{end}b")), (6, "5\" \"nail\"".into()), (7, "c \"d\"".into())];
            assert_eq!(read(&text), expected.map(Ok));
        }
    }

    #[test]
    fn a_stray_quote_cannot_swallow_rows() {
        for text in ["text,label\n\"open,a\nlost,b\n\"next\",c\n", "label,text\na,\"open\nb,lost\n"] {
            assert_eq!(read(text), [Err("f:2: a quoted cell does not end where its quotes do".into())]);
        }
    }
}
