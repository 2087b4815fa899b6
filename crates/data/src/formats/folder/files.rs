//! A folder's files, and the text of each.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use toolkit_store::files_below;

use crate::formats::input::{decode, not_utf8, unreadable};
use crate::limits::{ROW_BYTES, long_row};
use crate::options::ReadOptions;

pub struct Folder {
    pub path: PathBuf,
    /// Sorted paths within it, but for hidden ones.
    pub files: Vec<String>,
    options: ReadOptions,
}

impl Folder {
    pub fn list(path: &Path, options: &ReadOptions) -> Result<Self> {
        let mut files = files_below(path).map_err(|error| unreadable(&path.display().to_string(), error))?;
        let is_hidden =
            |part: &str| part.starts_with('.') || ["__MACOSX", "Thumbs.db", "desktop.ini"].contains(&part);
        files.retain(|file| !file.split('/').any(is_hidden));
        Ok(Self { path: path.into(), files, options: options.clone() })
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.binary_search_by(|other| other.as_str().cmp(file)).is_ok()
    }

    /// For a message.
    pub fn name(&self, file: &str) -> String {
        self.path.join(file).display().to_string()
    }

    /// A file of at most `most_bytes`.
    pub fn read(&self, file: &str, most_bytes: usize) -> Result<String> {
        let name = self.name(file);
        let opened = File::open(self.path.join(file)).map_err(|error| unreadable(&name, error))?;
        let text = decode(Box::new(BufReader::new(opened)), &name, &self.options)?;
        let mut bytes = Vec::new();
        text.input
            .take(most_bytes as u64)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(&name, error))?;
        if bytes.len() == most_bytes {
            return Err(long_row(&name));
        }
        String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            not_utf8(&name, 1 + before.iter().filter(|byte| **byte == b'\n').count())
        })
    }

    /// A file that is one text, without its last line end.
    pub fn text(&self, file: &str) -> Result<String> {
        let text = self.read(file, ROW_BYTES + 1)?;
        let text = text.strip_suffix('\n').unwrap_or(&text);
        Ok(text.strip_suffix('\r').unwrap_or(text).into())
    }
}

pub fn plain_breaks(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
