//! A file's records, before anything is made of their columns. Content decides the format, not the name.
//! Text is read as a stream, so a pipe is answered as it comes and memory does not grow with the file.

mod conll;
mod csv;
mod fasttext;
mod folder;
mod frames;
mod input;
mod json;
mod lines;
mod ods_size;
mod parquet;
mod quoting;
mod rasa;
mod sheet;
mod table;
mod token_rows;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;

use anyhow::Result;

use self::input::{BinaryFormat, Input, Opened, SAMPLE_BYTES, Text, TextFormat, decode, unreadable};
use crate::file_format::FileFormat;
use crate::limits::Gunzip;
use crate::options::ReadOptions;
use crate::record::Records;

const BINARY_FORMATS: &[BinaryFormat] = &[sheet::FORMAT, parquet::FORMAT];
/// The first that fits is taken.
const TEXT_FORMATS: &[TextFormat] =
    &[json::FORMAT, fasttext::FORMAT, rasa::FORMAT, csv::FORMAT, conll::FORMAT, lines::FORMAT];

const GZIP_START: &[u8] = b"\x1f\x8b";

/// A file or a folder, opened.
pub struct Source {
    /// In messages.
    pub name: String,
    /// What its format is called.
    pub form: String,
    pub records: Records,
    /// The settings that the format has inferred.
    pub settings: ReadOptions,
}

/// In messages.
pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "stdin".into() } else { path.display().to_string() }
}

/// Standard input is `-`.
pub fn open(path: &Path, options: &ReadOptions) -> Result<Source> {
    let name = name_of(path);
    if path == Path::new("-") {
        return stream(Box::new(BufReader::new(io::stdin())), &name, options);
    }
    if path.is_dir() {
        let (records, form) = folder::open(path, options)?;
        return Ok(Source { name, form: form.into(), records, settings: ReadOptions::default() });
    }
    let file = File::open(path).map_err(|error| unreadable(&name, error))?;
    stream(Box::new(BufReader::with_capacity(SAMPLE_BYTES, file)), &name, options)
}

/// A file, a folder or a pipe, which is to be opened once or several times.
pub struct Openable<'a> {
    path: &'a Path,
    /// All that a pipe has given.
    copy: Option<File>,
}

impl<'a> Openable<'a> {
    pub fn once(path: &'a Path) -> Self {
        Self { path, copy: None }
    }

    pub fn repeatedly(path: &'a Path) -> Result<Self> {
        let failed = |error| unreadable(&name_of(path), error);
        let pipe: Input = match path {
            _ if path == Path::new("-") => Box::new(BufReader::new(io::stdin())),
            _ if path.is_file() || path.is_dir() => return Ok(Self::once(path)),
            _ => Box::new(BufReader::new(File::open(path).map_err(failed)?)),
        };
        Ok(Self { path, copy: Some(seekable_copy(pipe).map_err(failed)?) })
    }

    pub fn open(&self, options: &ReadOptions) -> Result<Source> {
        let Some(copy) = &self.copy else { return open(self.path, options) };
        let mut copy = copy.try_clone()?;
        copy.rewind()?;
        stream(Box::new(BufReader::with_capacity(SAMPLE_BYTES, copy)), &name_of(self.path), options)
    }
}

pub fn stream(mut input: Input, name: &str, options: &ReadOptions) -> Result<Source> {
    let failed = |error: io::Error| unreadable(name, error);
    if input.fill_buf().map_err(failed)?.starts_with(GZIP_START) {
        input = Box::new(BufReader::with_capacity(SAMPLE_BYTES, Gunzip::new(input)));
    }
    let start = input.fill_buf().map_err(failed)?;
    let (title, Opened { records, settings }) =
        match BINARY_FORMATS.iter().find(|format| (format.fits)(start)) {
            Some(format) => {
                (format.title, (format.open)(seekable_copy(input).map_err(failed)?, name.into(), options)?)
            }
            None => {
                let text = decode(input, name, options)?;
                let format = text_format(&text, options);
                (format.title, (format.open)(text, options)?)
            }
        };
    let (records, are_tokens) = token_rows::gather(records, name, options)?;
    let form = if are_tokens { format!("{title}, with a row for each token") } else { title.into() };
    Ok(Source { name: name.into(), form, records, settings })
}

fn seekable_copy(mut input: Input) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut input, &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// What fits no format is read as a table whose columns have unusual names.
fn text_format(text: &Text, options: &ReadOptions) -> &'static TextFormat {
    let sample = &text.sample;
    let found = match options.form {
        Some(named) => TEXT_FORMATS.iter().find(|format| format.name == named),
        None => TEXT_FORMATS.iter().find(|format| (format.fits)(sample, options)),
    };
    // A header that names no known column would otherwise be answered as a text, and shift every answer.
    let is_table = |format: &&TextFormat| {
        format.name == FileFormat::Lines && options.form.is_none() && csv::has_unknown_header(text, options)
    };
    found.filter(|format| !is_table(format)).unwrap_or(&csv::FORMAT)
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn every_format_that_can_be_named_has_a_reader() {
        for name in FileFormat::VARIANTS {
            let named: FileFormat = name.parse().unwrap();
            let options = ReadOptions { form: Some(named), ..ReadOptions::default() };
            let text = Text { input: Box::new(io::empty()), name: String::new(), sample: String::new() };
            assert_eq!(text_format(&text, &options).name, named);
        }
    }
}
