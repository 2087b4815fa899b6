//! CSV and its kin. The `csv` crate forgives a stray quote by joining rows, which would lose them unseen, so each
//! record's quoting is checked here.

use std::io::{self, Read};

use anyhow::Result;

use super::table::{self, Cells, QUOTING, TOP};
use super::{Input, Records, not_utf8, too_long, unreadable};
use crate::data::Reading;
use crate::data::limits::ROW_BYTES;
use crate::error::bad_input;
use crate::recipe::Kind;

/// Excel's way of naming the separator: a first line such as `sep=;`.
fn declared(sample: &str) -> Option<u8> {
    let first = sample.split(['\r', '\n']).next()?.trim_matches('"');
    let (word, separator) = first.split_at_checked(4)?;
    separator.bytes().next().filter(|separator| word.eq_ignore_ascii_case("sep=") && separator.is_ascii())
}

/// The separator under which the columns have known names, or else the most rows have one width.
fn separator(sample: &str, reading: &Reading) -> (u8, bool) {
    let rate = |separator: u8| {
        let rows = Rows::new(Box::new(io::Cursor::new(sample.to_owned())), String::new(), separator, reading);
        let rows: Vec<Vec<String>> = rows.take(2 * TOP).flatten().map(|(_, cells)| cells).collect();
        // A title can hold a column's name, but in a text without labels only the first line is a header.
        let top = rows.iter().filter(|cells| table::width(cells) > 0).take(TOP).enumerate();
        let mut headers =
            top.filter(|(at, cells)| (*at == 0 || cells.len() > 1) && table::is_header(cells, reading));
        let alike = |width: usize| rows.iter().filter(|cells| cells.len() == width && width > 1).count();
        (headers.next().map(|(_, cells)| cells.len()), rows.iter().map(|cells| alike(cells.len())).max())
    };
    let named = reading.separator.map(|separator| separator as u8).or_else(|| declared(sample));
    let choices = named.map_or(vec![b'|', b';', b',', b'\t'], |named| vec![named]);
    let rated = choices.into_iter().map(|separator| (rate(separator), separator != b'\t', separator));
    rated
        .max_by_key(|(rating, usual, _)| (*rating, *usual))
        .map_or((b',', false), |((header, _), _, separator)| (separator, header.is_some()))
}

pub fn names_its_columns(sample: &str, reading: &Reading) -> bool {
    declared(sample).is_some() || separator(sample, reading).1
}

pub fn records(input: Input, name: String, sample: &str, reading: &Reading) -> Records {
    let rows = Rows::new(input, name.clone(), separator(sample, reading).0, reading);
    table::records(rows.skip(declared(sample).is_some().into()), name, reading, false)
}

/// Keeps what has been read, until its record is taken.
struct Tapped {
    input: Input,
    kept: Vec<u8>,
}

impl Read for Tapped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if self.kept.len() > ROW_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else {
            self.input.read(buffer)?
        };
        self.kept.extend(&buffer[..count]);
        Ok(count)
    }
}

struct Rows {
    reader: csv::Reader<Tapped>,
    name: String,
    separator: u8,
    quotes: bool,
    /// Offsets count the characters that are there, so an extractor's texts keep their line endings.
    plain_breaks: bool,
    line: usize,
    last: u8,
}

impl Rows {
    fn new(input: Input, name: String, separator: u8, reading: &Reading) -> Self {
        let (mut builder, quotes) = (csv::ReaderBuilder::new(), reading.quotes != Some(false));
        builder.delimiter(separator).quoting(quotes).has_headers(false).flexible(true);
        let reader = builder.from_reader(Tapped { input, kept: Vec::new() });
        Self {
            reader,
            name,
            separator,
            quotes,
            plain_breaks: reading.task_kind() != Some(Kind::Extract),
            line: 1,
            last: 0,
        }
    }

    fn count_lines(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.line += usize::from(byte == b'\r' || (byte == b'\n' && self.last != b'\r'));
            self.last = byte;
        }
    }

    fn read(&mut self) -> Result<Option<Cells>> {
        let (mut cells, start) = (csv::ByteRecord::new(), self.reader.position().byte());
        match self.reader.read_byte_record(&mut cells) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(_) if self.reader.get_ref().kept.len() > ROW_BYTES => {
                return Err(too_long(&self.name, self.line));
            }
            Err(error) => return Err(unreadable(&self.name, error)),
        }
        let length = (self.reader.position().byte() - start) as usize;
        let raw: Vec<u8> = self.reader.get_mut().kept.drain(..length).collect();
        let (blank, own) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        self.count_lines(blank);
        let line = self.line;
        self.count_lines(own);
        if self.quotes && !quotes_are_sound(own, self.separator) {
            let help = format!("{QUOTING}; if this file's quotes are plain text, set quotes = false");
            return Err(bad_input(
                format!("{}:{line}: a quoted cell does not end where its quotes do", self.name),
                help,
            ));
        }
        let text = |cell| {
            let text = std::str::from_utf8(cell).map_err(|_| not_utf8(&self.name, line))?;
            Ok(if self.plain_breaks && text.contains('\r') {
                text.replace("\r\n", "\n").replace('\r', "\n")
            } else {
                text.into()
            })
        };
        Ok(Some((line, cells.iter().map(text).collect::<Result<_>>()?)))
    }
}

impl Iterator for Rows {
    type Item = Result<Cells>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Whether every cell that opens with a quote closes with one (RFC 4180).
fn quotes_are_sound(record: &[u8], separator: u8) -> bool {
    enum State {
        Start,
        Plain,
        Quoted,
        AfterQuote,
    }
    let mut state = State::Start;
    for &byte in record {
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
