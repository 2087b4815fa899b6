//! What the formats share: the stream that they read, how each declares itself, and their errors.

use std::fmt::Display;
use std::fs::File;
use std::io::BufRead;

use anyhow::Result;
use toolkit_runtime::error::bad_input;

use crate::encoding::NAME_THE_ENCODING;
use crate::file_format::FileFormat;
use crate::limits;
use crate::options::ReadOptions;
use crate::record::Records;

pub type Input = Box<dyn BufRead>;

/// A file's text, decoded to UTF-8.
pub struct Text {
    pub input: Input,
    /// The file's name in messages.
    pub name: String,
    /// A copy of the start of `input`.
    pub sample: String,
}

pub struct TextFormat {
    pub name: FileFormat,
    /// Whether a text that starts with this sample is in the format.
    pub fits: fn(&str, &ReadOptions) -> bool,
    pub records: fn(Text, &ReadOptions) -> Records,
}

/// Such a format keeps its index at the end, so it is read from a copy that can be sought in.
pub struct BinaryFormat {
    /// Whether a file that starts with these bytes is in the format.
    pub fits: fn(&[u8]) -> bool,
    /// Takes the copy, and the file's name in messages.
    pub records: fn(File, String, &ReadOptions) -> Result<Records>,
}

pub fn unreadable(name: &str, error: impl Display) -> anyhow::Error {
    bad_input(
        format!("cannot read {name}: {error}"),
        "check the path, and that the file is whole; docs/data.md lists the forms and limits",
    )
}

pub fn not_utf8(name: &str, line: usize) -> anyhow::Error {
    bad_input(
        format!("{name}:{line}: this line is not UTF-8, or not in the encoding of those before it"),
        NAME_THE_ENCODING,
    )
}

pub fn too_long(name: &str, line: usize) -> anyhow::Error {
    limits::long_row(&format!("{name}:{line}"))
}
