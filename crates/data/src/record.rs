//! A row as its file has it, before anything is made of its columns.

use std::fmt;

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::columns::Offsets;

/// Where a record stands in its file or folder.
#[derive(Clone, Debug, PartialEq)]
pub enum Position {
    Line(usize),
    /// As a spreadsheet counts, where that is not the line.
    Row(usize),
    /// A file of the folder, and a line of it if it holds several records.
    File(String),
}

/// What a list of labels means in the tool that wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lists {
    /// The tool writes one even where only one label can be chosen, and an empty one where none was.
    Chosen,
    /// Every label is marked as applying or not, so a row with none is an answer.
    Marked,
    /// The user wrote a list.
    #[default]
    Written,
}

pub struct Record {
    pub position: Position,
    pub cells: Map<String, Value>,
    /// From a table, where every cell is a string and a list or an object is spelled out.
    pub tabular: bool,
    /// The places among `cells` of those that a sheet holds as numbers or truth values.
    pub typed: Vec<usize>,
    /// Why it has no answer that can be trusted.
    pub skipped: Option<String>,
    /// `None` leaves it to the column.
    pub lists: Option<Lists>,
    /// Whether an absent answer is an empty one, rather than a row that was never labelled.
    pub is_annotated: bool,
    /// Records of the same task are several annotations of one text.
    pub task: Option<String>,
    /// What its spans count, where its format settles that.
    pub offsets: Option<Offsets>,
}

/// An item is an error where one record is bad; the records after it still follow, if they can be found.
pub type Records = Box<dyn Iterator<Item = Result<Record>>>;

impl Position {
    /// For a message.
    pub fn within(&self, name: &str) -> String {
        match self {
            Self::Line(line) => format!("{name}:{line}"),
            Self::Row(row) => format!("{name}: row {row}"),
            Self::File(file) => format!("{}/{file}", name.trim_end_matches('/')),
        }
    }

    pub fn number(&self) -> Option<usize> {
        match self {
            Self::Line(number) | Self::Row(number) => Some(*number),
            Self::File(_) => None,
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) | Self::Row(number) => number.fmt(f),
            Self::File(file) => file.fmt(f),
        }
    }
}

impl Record {
    pub fn new(position: Position, cells: Map<String, Value>) -> Self {
        Self {
            position,
            cells,
            tabular: false,
            typed: Vec::new(),
            skipped: None,
            lists: None,
            is_annotated: false,
            task: None,
            offsets: None,
        }
    }

    pub fn of<const N: usize>(position: Position, cells: [(&str, Value); N]) -> Self {
        Self::new(position, cells.into_iter().map(|(name, cell)| (name.to_owned(), cell)).collect())
    }

    /// With the types that its file gives them.
    pub fn stored_cells(&self) -> Map<String, Value> {
        let mut cells = self.cells.clone();
        for (_, cell) in cells.values_mut().enumerate().filter(|(place, _)| self.typed.contains(place)) {
            if let Some(value) = cell.as_str().and_then(|text| text.to_lowercase().parse().ok()) {
                *cell = value;
            }
        }
        cells
    }

    pub fn names(&self) -> Vec<&str> {
        self.cells.keys().map(String::as_str).collect()
    }

    pub fn has(&self, column: &str) -> bool {
        self.cells.contains_key(column)
    }

    pub fn set(&mut self, column: &str, cell: impl Into<Value>) {
        self.cells.insert(column.into(), cell.into());
    }

    pub fn skip(&mut self, reason: impl Into<String>) {
        self.skipped = Some(reason.into());
    }
}
