//! A row as its file has it, before anything is made of its columns.

use anyhow::Result;
use serde_json::{Map, Value};

pub struct Record {
    pub line: usize,
    pub cells: Map<String, Value>,
    /// From a table, where every cell is a string and a list or an object is spelled as JSON.
    pub tabular: bool,
}

/// An item is an error where one record is bad; the records after it still follow, if they can be found.
pub type Records = Box<dyn Iterator<Item = Result<Record>>>;

impl Record {
    pub fn names(&self) -> Vec<&str> {
        self.cells.keys().map(String::as_str).collect()
    }
}
