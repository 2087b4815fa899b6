//! CSV and its kin. The `csv` crate forgives a stray quote by joining rows, which would lose them unseen, so each
//! record's quoting is checked here.

use std::io::{self, BufReader, Read};

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use super::input::{Input, Opened, SAMPLE_BYTES, Text, TextFormat, not_utf8, too_long, unreadable};
use super::lines::LineCount;
use super::quoting::{self, Unspaced};
use super::table::{self, Cells, QUOTING, TOP};
use crate::file_format::FileFormat;
use crate::limits::ROW_BYTES;
use crate::options::ReadOptions;
use crate::record::Position;
use crate::{notice, profile};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Table, title: "a table", fits, open };

/// Excel's way of naming the separator: a first line such as `sep=;`.
fn declared(sample: &str) -> Option<u8> {
    let first = sample.split(['\r', '\n']).next()?.trim_matches('"');
    let (word, separator) = first.split_at_checked(4)?;
    if !word.eq_ignore_ascii_case("sep=") {
        return None;
    }
    separator.bytes().next().filter(u8::is_ascii)
}

/// Most files with tabs were written with no quoting. That shows where a quote breaks the rules, or would join lines
/// that each have all their cells.
fn allows_quotes(sample: &str, separator: u8, options: &ReadOptions) -> bool {
    if let Some(stated) = options.quotes {
        return stated;
    }
    let mut lines: Vec<&str> = sample.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).collect();
    if sample.len() >= SAMPLE_BYTES / 2 {
        // The sample may end within a quoted cell.
        lines.truncate(lines.len().saturating_sub(2));
    }
    let tabs = |line: &&str| line.matches('\t').count();
    // A title may stand above.
    let rows: Vec<&str> = lines.into_iter().skip_while(|line| tabs(line) == 0).collect();
    if separator != b'\t' || !rows.iter().all(|line| tabs(line) == tabs(&rows[0])) {
        return true;
    }
    let cells = || rows.iter().flat_map(|line| line.split('\t'));
    let has_only_bare_quotes =
        cells().any(|cell| cell.contains('"')) && !cells().any(|cell| cell.trim_start().starts_with('"'));
    !has_only_bare_quotes && rows.iter().all(|line| quoting::is_sound(line.as_bytes(), separator))
}

fn first_rows(sample: &str, separator: u8, options: &ReadOptions) -> Vec<Vec<String>> {
    let quotes = allows_quotes(sample, separator, options);
    let rows =
        Rows::new(Box::new(io::Cursor::new(sample.to_owned())), String::new(), separator, quotes, options);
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

/// Whether texts to answer start with what looks like a header: names, above rows that have as many cells. Of one
/// column, only the file's name can tell.
pub fn has_unknown_header(text: &Text, options: &ReadOptions) -> bool {
    let separator = separator(&text.sample, options);
    let rows = first_rows(&text.sample, separator, options);
    let rows: Vec<&Vec<String>> = match rows.iter().position(|cells| cells.len() > 1) {
        Some(header @ 0..3) => rows[header..].iter().collect(),
        _ => rows.iter().collect(),
    };
    let [first, below @ ..] = &rows[..] else { return false };
    let is_name = |cell: &String| {
        profile::words(cell) <= 3 && !cell.ends_with(['.', '?', '!']) && !cell.starts_with(char::is_numeric)
    };
    let is_called_table = [".csv", ".tsv"].iter().any(|ending| text.name.to_lowercase().contains(ending));
    let are_alike = 2 * below.iter().filter(|cells| cells.len() == first.len()).count() > below.len();
    match first.len() {
        1 => is_called_table && is_name(&first[0]) && !below.is_empty(),
        // In a sentence, a space follows a comma or a semicolon.
        _ if is_called_table => are_alike || first.iter().all(is_name),
        _ if separator == b'\t' => are_alike,
        _ => are_alike && first.iter().all(|cell| is_name(cell) && !cell.starts_with(' ')),
    }
}

fn open(text: Text, options: &ReadOptions) -> Result<Opened> {
    let Text { mut input, name, sample } = text;
    let separator = separator(&sample, options);
    let quotes = allows_quotes(&sample, separator, options);
    if !quotes && options.quotes.is_none() {
        notice::tell(format!("{name}: its quotes are read as part of the text (quotes = false)"));
    }
    let top = first_rows(&sample, separator, options);
    let names = header(&top, options).or_else(|| top.iter().find(|cells| table::width(cells) > 1));
    let spaced: Vec<bool> = names.into_iter().flatten().map(|name| name.starts_with(' ')).collect();
    if spaced.contains(&true) {
        let unspaced = Unspaced::new(input, separator, quotes, spaced);
        input = Box::new(BufReader::new(unspaced));
    }
    let declarations = usize::from(declared(&sample).is_some());
    let rows = Rows::new(input, name.clone(), separator, quotes, options).skip(declarations);
    let mut opened = table::records(rows, name, options, false)?;
    opened.settings.quotes = (!quotes).then_some(false);
    Ok(opened)
}

/// Whether a record of several lines would be as many whole rows without its quotes.
fn joins_rows(record: &[u8], cells: usize) -> bool {
    let lines: Vec<&[u8]> =
        record.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).collect();
    let tabs = |line: &[u8]| line.iter().filter(|byte| **byte == b'\t').count();
    lines.len() > 1 && cells > 1 && lines.iter().all(|line| tabs(line) + 1 == cells)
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
    /// With tabs, nothing but the first rows has shown that quotes are more than text.
    doubts_quotes: bool,
    /// Offsets count the characters that are there, so an extractor's texts keep their line endings.
    plain_breaks: bool,
    count: LineCount,
    /// The line breaks within cells so far, which start no row.
    inner_breaks: usize,
}

impl Rows {
    fn new(input: Input, name: String, separator: u8, quotes: bool, options: &ReadOptions) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).quoting(quotes).has_headers(false).flexible(true);
        let reader = builder.from_reader(Tapped { input, kept: Vec::new() });
        Self {
            reader,
            name,
            separator,
            quotes,
            doubts_quotes: quotes && separator == b'\t' && options.quotes.is_none(),
            plain_breaks: !matches!(options.task_kind(), Some(Kind::Extract | Kind::Joint)),
            count: LineCount::START,
            inner_breaks: 0,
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
        let position = if self.inner_breaks == 0 {
            Position::Line(line)
        } else {
            Position::Row(line - self.inner_breaks)
        };
        self.count.pass_all(own);
        for cell in &cells {
            let mut within = LineCount::START;
            within.pass_all(cell);
            self.inner_breaks += within.line - 1;
        }
        if self.quotes && !quoting::is_sound(own, self.separator) {
            let help = format!("{QUOTING}; if this file's quotes are plain text, set quotes = false");
            return Err(bad_input(
                format!("{}: a quoted cell does not end where its quotes do", position.within(&self.name)),
                help,
            ));
        }
        if self.doubts_quotes && joins_rows(own, cells.len()) {
            return Err(bad_input(
                format!(
                    "{}: a quote opens a cell that would take in the rows below it",
                    position.within(&self.name)
                ),
                "if this file's quotes are plain text, set quotes = false or --quotes false; if not, set quotes = true",
            ));
        }
        let texts: Vec<String> = cells.iter().map(|cell| self.text(cell, line)).collect::<Result<_>>()?;
        Ok(Some((position, texts)))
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
