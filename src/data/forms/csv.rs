//! CSV and its kin. The `csv` crate forgives a stray quote by joining rows, which would lose them unseen, so each
//! record's quoting is checked here.

use std::io::{self, BufReader, Read};

use anyhow::Result;

use super::lines::LineCount;
use super::quoting::{self, Unspaced};
use super::table::{self, Cells, QUOTING, TOP};
use super::{Input, Records, not_utf8, too_long, unreadable};
use crate::data::Kind;
use crate::data::Reading;
use crate::data::limits::ROW_BYTES;
use crate::error::bad_input;

/// Excel's way of naming the separator: a first line such as `sep=;`.
fn declared(sample: &str) -> Option<u8> {
    let first = sample.split(['\r', '\n']).next()?.trim_matches('"');
    let (word, separator) = first.split_at_checked(4)?;
    separator.bytes().next().filter(|separator| word.eq_ignore_ascii_case("sep=") && separator.is_ascii())
}

fn first_rows(sample: &str, separator: u8, reading: &Reading) -> Vec<Vec<String>> {
    let rows = Rows::new(Box::new(io::Cursor::new(sample.to_owned())), String::new(), separator, reading);
    rows.take(2 * TOP).flatten().map(|(_, cells)| cells).filter(|cells| table::width(cells) > 0).collect()
}

/// A title can hold a column's name, and so can one of the plain lines that are to be answered. Below the first
/// line, a header therefore has several cells and, among texts to answer, as many as most rows below it.
fn header<'a>(rows: &'a [Vec<String>], reading: &Reading) -> Option<&'a Vec<String>> {
    let heads = |at: usize| {
        let (width, below) = (rows[at].len(), &rows[at + 1..]);
        width > 1
            && (reading.kind.is_some()
                || 2 * below.iter().filter(|cells| cells.len() == width).count() > below.len())
    };
    (0..rows.len().min(TOP))
        .find(|at| (*at == 0 || heads(*at)) && table::is_header(&rows[*at], reading))
        .map(|at| &rows[at])
}

/// The separator under which the columns have known names, or else the most rows have one width.
fn separator(sample: &str, reading: &Reading) -> (u8, bool) {
    let rate = |separator: u8| {
        let rows = first_rows(sample, separator, reading);
        let alike = |width: usize| rows.iter().filter(|cells| cells.len() == width && width > 1).count();
        (header(&rows, reading).map(Vec::len), rows.iter().map(|cells| alike(cells.len())).max())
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

pub fn records(mut input: Input, name: String, sample: &str, reading: &Reading) -> Records {
    let separator = separator(sample, reading).0;
    let top = first_rows(sample, separator, reading);
    let names = header(&top, reading).or_else(|| top.iter().find(|cells| table::width(cells) > 1));
    let spaced: Vec<bool> = names.into_iter().flatten().map(|name| name.starts_with(' ')).collect();
    if spaced.contains(&true) {
        input =
            Box::new(BufReader::new(Unspaced::new(input, separator, reading.quotes != Some(false), spaced)));
    }
    let rows = Rows::new(input, name.clone(), separator, reading);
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
    count: LineCount,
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
            count: LineCount::START,
        }
    }

    fn read(&mut self) -> Result<Option<Cells>> {
        let (mut cells, start) = (csv::ByteRecord::new(), self.reader.position().byte());
        match self.reader.read_byte_record(&mut cells) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(_) if self.reader.get_ref().kept.len() > ROW_BYTES => {
                return Err(too_long(&self.name, self.count.line));
            }
            Err(error) => return Err(unreadable(&self.name, error)),
        }
        let length = (self.reader.position().byte() - start) as usize;
        let raw: Vec<u8> = self.reader.get_mut().kept.drain(..length).collect();
        let (blank, own) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        blank.iter().for_each(|byte| self.count.pass(*byte));
        let line = self.count.line;
        own.iter().for_each(|byte| self.count.pass(*byte));
        if self.quotes && !quoting::is_sound(own, self.separator) {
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
