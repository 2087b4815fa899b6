//! CSV and its kin. The `csv` crate forgives a stray quote by joining rows, which would lose them unseen, so each
//! record's quoting is checked here.

use std::io::{self, BufReader, Read};

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use super::input::{Input, Text, TextFormat, not_utf8, too_long, unreadable};
use super::lines::LineCount;
use super::quoting::{self, Unspaced};
use super::table::{self, Cells, QUOTING, TOP};
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::Records;

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Table, fits, records };

/// Excel's way of naming the separator: a first line such as `sep=;`.
fn declared(sample: &str) -> Option<u8> {
    let first = sample.split(['\r', '\n']).next()?.trim_matches('"');
    let (word, separator) = first.split_at_checked(4)?;
    if !word.eq_ignore_ascii_case("sep=") {
        return None;
    }
    separator.bytes().next().filter(u8::is_ascii)
}

fn first_rows(sample: &str, separator: u8, options: &ReadOptions) -> Vec<Vec<String>> {
    let rows = Rows::new(Box::new(io::Cursor::new(sample.to_owned())), String::new(), separator, options);
    rows.take(2 * TOP).flatten().map(|(_, cells)| cells).filter(|cells| table::width(cells) > 0).collect()
}

/// A title can hold a column's name, and so can one of the plain lines that are to be answered. Below the first
/// line, a header therefore has several cells and, among texts to answer, as many as most rows below it.
fn header<'a>(rows: &'a [Vec<String>], options: &ReadOptions) -> Option<&'a Vec<String>> {
    let can_be_header = |at: usize| {
        let width = rows[at].len();
        let below = &rows[at + 1..];
        let as_wide = below.iter().filter(|cells| cells.len() == width).count();
        at == 0 || (width > 1 && (options.kind.is_some() || 2 * as_wide > below.len()))
    };
    let at =
        (0..rows.len().min(TOP)).find(|at| can_be_header(*at) && table::is_header(&rows[*at], options))?;
    Some(&rows[at])
}

/// How well a separator suits a file. An earlier field outweighs those after it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rating {
    /// The width of the header, if its columns have known names.
    header_width: Option<usize>,
    /// The most rows that have one width.
    rows_alike: Option<usize>,
    is_usual: bool,
}

fn rate(sample: &str, separator: u8, options: &ReadOptions) -> Rating {
    let rows = first_rows(sample, separator, options);
    let alike = |width: usize| rows.iter().filter(|cells| cells.len() == width && width > 1).count();
    Rating {
        header_width: header(&rows, options).map(Vec::len),
        rows_alike: rows.iter().map(|cells| alike(cells.len())).max(),
        is_usual: separator != b'\t',
    }
}

fn separator(sample: &str, options: &ReadOptions) -> u8 {
    if let Some(named) = options.separator {
        return named as u8;
    }
    if let Some(declared) = declared(sample) {
        return declared;
    }
    // Of those that are rated alike, the last is taken.
    let choices = b"|;,\t".iter().copied();
    choices.max_by_key(|separator| rate(sample, *separator, options)).unwrap_or(b',')
}

fn fits(sample: &str, options: &ReadOptions) -> bool {
    if declared(sample).is_some() {
        return true;
    }
    let top = first_rows(sample, separator(sample, options), options);
    header(&top, options).is_some()
}

fn records(text: Text, options: &ReadOptions) -> Records {
    let Text { mut input, name, sample } = text;
    let separator = separator(&sample, options);
    let top = first_rows(&sample, separator, options);
    let names = header(&top, options).or_else(|| top.iter().find(|cells| table::width(cells) > 1));
    let spaced: Vec<bool> = names.into_iter().flatten().map(|name| name.starts_with(' ')).collect();
    if spaced.contains(&true) {
        let unspaced = Unspaced::new(input, separator, options.allows_quotes(), spaced);
        input = Box::new(BufReader::new(unspaced));
    }
    let declarations = usize::from(declared(&sample).is_some());
    let rows = Rows::new(input, name.clone(), separator, options).skip(declarations);
    table::records(rows, name, options, false)
}

/// Keeps what has been read, until its record is taken.
struct Tapped {
    input: Input,
    kept: Vec<u8>,
}

impl Read for Tapped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.kept.len() > ROW_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.input.read(buffer)?;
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
    fn new(input: Input, name: String, separator: u8, options: &ReadOptions) -> Self {
        let quotes = options.allows_quotes();
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).quoting(quotes).has_headers(false).flexible(true);
        let reader = builder.from_reader(Tapped { input, kept: Vec::new() });
        Self {
            reader,
            name,
            separator,
            quotes,
            plain_breaks: options.task_kind() != Some(Kind::Extract),
            count: LineCount::START,
        }
    }

    fn read(&mut self) -> Result<Option<Cells>> {
        let mut cells = csv::ByteRecord::new();
        let start = self.reader.position().byte();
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
        let blank_bytes = raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let (blank, own) = raw.split_at(blank_bytes);
        self.count.pass_all(blank);
        let line = self.count.line;
        self.count.pass_all(own);
        if self.quotes && !quoting::is_sound(own, self.separator) {
            let help = format!("{QUOTING}; if this file's quotes are plain text, set quotes = false");
            return Err(bad_input(
                format!("{}:{line}: a quoted cell does not end where its quotes do", self.name),
                help,
            ));
        }
        let texts: Vec<String> = cells.iter().map(|cell| self.text(cell, line)).collect::<Result<_>>()?;
        Ok(Some((line, texts)))
    }

    fn text(&self, cell: &[u8], line: usize) -> Result<String> {
        let text = std::str::from_utf8(cell).map_err(|_| not_utf8(&self.name, line))?;
        if self.plain_breaks && text.contains('\r') {
            return Ok(text.replace("\r\n", "\n").replace('\r', "\n"));
        }
        Ok(text.into())
    }
}

impl Iterator for Rows {
    type Item = Result<Cells>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
