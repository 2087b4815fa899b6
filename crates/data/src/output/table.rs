//! Rows that wait on disk, so that their columns are known before the first is written, in little memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub type Cells = Map<String, Value>;

pub struct Spool<T> {
    file: BufWriter<File>,
    pub length: usize,
    items: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn new() -> Result<Self> {
        Ok(Self { file: BufWriter::new(tempfile::tempfile()?), length: 0, items: PhantomData })
    }

    pub fn push(&mut self, item: &T) -> Result<()> {
        serde_json::to_writer(&mut self.file, item)?;
        self.length += 1;
        Ok(self.file.write_all(b"\n")?)
    }

    pub fn read(self) -> Result<impl Iterator<Item = Result<T>>> {
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        Ok(BufReader::new(file).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum CellType {
    Empty,
    Boolean,
    Integer,
    Number,
    Text,
}

impl CellType {
    fn of(cell: &Value) -> Self {
        match cell {
            Value::Null => Self::Empty,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::Number(number) if number.is_f64() => Self::Number,
            _ => Self::Text,
        }
    }

    fn holding_both(self, other: Self) -> Self {
        match (self, other) {
            (Self::Empty, one) | (one, Self::Empty) => one,
            (Self::Integer, Self::Number) | (Self::Number, Self::Integer) => Self::Number,
            _ if self == other => self,
            _ => Self::Text,
        }
    }
}

/// Those of all rows so far, in the order of their first use.
#[derive(Default)]
pub struct Header {
    pub columns: Vec<(String, CellType)>,
    places: HashMap<String, usize>,
}

impl Header {
    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn add(&mut self, name: &str, cell_type: CellType) {
        if let Some(place) = self.places.get(name) {
            let (_, known) = &mut self.columns[*place];
            *known = known.holding_both(cell_type);
        } else {
            self.places.insert(name.into(), self.columns.len());
            self.columns.push((name.into(), cell_type));
        }
    }

    pub fn include(&mut self, cells: &Cells) {
        for (name, cell) in cells {
            self.add(name, CellType::of(cell));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    /// A row's cells in order, with null for those that it lacks.
    pub fn arrange<'a>(&'a self, row: &'a Cells) -> impl Iterator<Item = &'a Value> {
        self.names().map(|name| row.get(name).unwrap_or(&Value::Null))
    }
}

/// A list or an object is spelled out as JSON.
pub fn text_of(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
