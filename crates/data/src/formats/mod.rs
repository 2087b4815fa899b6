//! A file's records, before anything is made of their columns. Content decides the format, not the name.
//! Text is read as a stream, so a pipe is answered as it comes and memory does not grow with the file.

mod conll;
mod csv;
mod input;
mod json;
mod lines;
mod parquet;
mod quoting;
mod sheet;
mod table;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::Result;
use encoding_rs::Encoding;
use toolkit_runtime::error::bad_input;

use self::input::{BinaryFormat, Input, Text, TextFormat, unreadable};
use crate::encoding::{NAME_THE_ENCODING, Utf8};
use crate::limits::Gunzip;
use crate::options::ReadOptions;
use crate::record::Records;

const BINARY_FORMATS: &[BinaryFormat] = &[sheet::FORMAT, parquet::FORMAT];
/// The first that fits is taken.
const TEXT_FORMATS: &[TextFormat] = &[json::FORMAT, csv::FORMAT, conll::FORMAT, lines::FORMAT];

/// How much of a text's start is looked at to tell its format.
const SAMPLE_BYTES: usize = 1 << 16;
const GZIP_START: &[u8] = b"\x1f\x8b";
const OLD_EXCEL_START: &[u8] = b"\xd0\xcf\x11\xe0";

/// The records, and the file's name in messages. Standard input is `-`.
pub fn open(path: &Path, options: &ReadOptions) -> Result<(Records, String)> {
    if path == Path::new("-") {
        let records = stream(Box::new(BufReader::new(io::stdin())), "stdin", options)?;
        return Ok((records, "stdin".into()));
    }
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| unreadable(&name, error))?;
    let records = stream(Box::new(BufReader::with_capacity(SAMPLE_BYTES, file)), &name, options)?;
    Ok((records, name))
}

pub fn stream(mut input: Input, name: &str, options: &ReadOptions) -> Result<Records> {
    let failed = |error: io::Error| unreadable(name, error);
    if input.fill_buf().map_err(failed)?.starts_with(GZIP_START) {
        input = Box::new(BufReader::with_capacity(SAMPLE_BYTES, Gunzip::new(input)));
    }
    let start = input.fill_buf().map_err(failed)?;
    if start.starts_with(OLD_EXCEL_START) {
        return Err(bad_input(
            format!("{name} is an old Excel file, or one with a password"),
            "save it as xlsx or CSV",
        ));
    }
    let binary_format = BINARY_FORMATS.iter().find(|format| (format.fits)(start));
    if let Some(format) = binary_format {
        let file = seekable_copy(input).map_err(failed)?;
        return (format.records)(file, name.into(), options);
    }
    let text = decode(input, name, options)?;
    let format = text_format(&text.sample, options);
    Ok((format.records)(text, options))
}

fn seekable_copy(mut input: Input) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut input, &mut file)?;
    file.rewind()?;
    Ok(file)
}

fn decode(input: Input, name: &str, options: &ReadOptions) -> Result<Text> {
    let failed = |error: io::Error| unreadable(name, error);
    let encoding = options.encoding.as_deref().map(encoding_named).transpose()?;
    let utf8 = Utf8::new(input, name, encoding).map_err(failed)?;
    let mut rest = BufReader::with_capacity(SAMPLE_BYTES, utf8);
    let start = first_lines(&mut rest).map_err(failed)?;
    let sample = String::from_utf8_lossy(&start).into_owned();
    if looks_binary(&sample) {
        return Err(bad_input(
            format!("{name} is not text"),
            "give jsonl, JSON, CSV, xlsx, Parquet or CoNLL, plain or in gzip",
        ));
    }
    Ok(Text { input: Box::new(io::Cursor::new(start).chain(rest)), name: name.into(), sample })
}

fn encoding_named(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes())
        .ok_or_else(|| bad_input(format!("`{label}` is not an encoding"), NAME_THE_ENCODING))
}

/// What has come so far, and at least one whole line that is not blank.
fn first_lines(text: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < SAMPLE_BYTES && !start.trim_ascii_start().iter().any(|byte| b"\r\n".contains(byte)) {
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

/// What fits no format is read as a table whose columns have unusual names.
fn text_format(sample: &str, options: &ReadOptions) -> &'static TextFormat {
    let found = match options.form {
        Some(named) => TEXT_FORMATS.iter().find(|format| format.name == named),
        None => TEXT_FORMATS.iter().find(|format| (format.fits)(sample, options)),
    };
    found.unwrap_or(&csv::FORMAT)
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;
    use crate::file_format::FileFormat;

    #[test]
    fn every_format_that_can_be_named_has_a_reader() {
        for name in FileFormat::VARIANTS {
            let named: FileFormat = name.parse().unwrap();
            let options = ReadOptions { form: Some(named), ..ReadOptions::default() };
            assert_eq!(text_format("", &options).name, named);
        }
    }
}
