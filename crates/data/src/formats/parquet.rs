//! Parquet. A row's number stands for its line.

use std::fs::File;

use anyhow::Result;
use parquet::column::reader::ColumnReader;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Row;
use parquet::record::reader::RowIter;
use serde_json::{Map, Value};
use toolkit_runtime::error::contain_panic;

use super::input::{BinaryFormat, Opened, unreadable};
use crate::limits;
use crate::options::ReadOptions;
use crate::record::{Position, Record};

pub const FORMAT: BinaryFormat = BinaryFormat { title: "Parquet", fits, open };

/// The control byte tells it from a text that starts with the same letters.
fn fits(start: &[u8]) -> bool {
    matches!(start, [b'P', b'A', b'R', b'1', 0..0x20, ..])
}

fn open(file: File, name: String, _: &ReadOptions) -> Result<Opened> {
    let most_bytes = limits::unpacked(file.metadata()?.len());
    let reader =
        contain_panic(|| Ok(SerializedFileReader::new(file)?)).map_err(|error| unreadable(&name, error))?;
    let groups = reader.metadata().row_groups();
    let unpacked_bytes: u128 = groups.iter().map(|group| group.total_byte_size() as u128).sum();
    if unpacked_bytes > u128::from(most_bytes) {
        return Err(unreadable(&name, limits::unpacks_too_far()));
    }
    contain_panic(|| check_expanded(&reader, most_bytes)).map_err(|error| unreadable(&name, error))?;
    let classes = class_names(&reader);
    Ok(Opened::of(Rows { rest: Some(reader.into_iter()), name, classes, line: 0 }))
}

/// A dictionary stores a repeated string once, and a run of equal values takes a few bytes, so the sizes that a file
/// states say little of its rows'. Strings are measured as slices of their page, before any is copied.
fn check_expanded(reader: &SerializedFileReader<File>, most_bytes: u64) -> Result<()> {
    const VALUE_BYTES: u64 = 8;
    const BATCH: usize = 16;
    let mut left = most_bytes;
    let mut spend =
        |bytes: u64| left.checked_sub(bytes).map(|rest| left = rest).ok_or_else(limits::unpacks_too_far);
    for number in 0..reader.num_row_groups() {
        let group = reader.get_row_group(number)?;
        for (column, chunk) in group.metadata().columns().iter().enumerate() {
            let width = VALUE_BYTES.max(chunk.column_descr().type_length().max(0) as u64);
            spend((chunk.num_values() as u64).saturating_mul(width))?;
            let ColumnReader::ByteArrayColumnReader(mut strings) = group.get_column_reader(column)? else {
                continue;
            };
            loop {
                let mut values = Vec::new();
                let (_, _, levels) =
                    strings.read_records(BATCH, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?;
                if levels == 0 {
                    break;
                }
                spend(values.iter().map(|value| value.len() as u64).sum())?;
            }
        }
    }
    Ok(())
}

struct Rows {
    /// `None` after the end, or an error.
    rest: Option<RowIter<'static>>,
    name: String,
    classes: Value,
    line: usize,
}

impl Rows {
    fn record(&self, row: &Row) -> Record {
        let mut cells = Map::new();
        for (column, cell) in row.get_column_iter() {
            cells.insert(column.clone(), named(cell.to_json_value(), &self.classes[column]));
        }
        Record::new(Position::Line(self.line), cells)
    }
}

impl Iterator for Rows {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.rest.take()?;
        // The crate panics on some damaged pages, and on types that it cannot give as rows.
        let row = match contain_panic(|| Ok(rest.next().transpose()?)) {
            Ok(row) => row?,
            Err(error) => return Some(Err(unreadable(&self.name, error))),
        };
        self.rest = Some(rest);
        self.line += 1;
        Some(Ok(self.record(&row)))
    }
}

/// Hugging Face's `datasets` stores a class as a number, and its name in the file's metadata.
fn class_names(reader: &SerializedFileReader<File>) -> Value {
    let entries = reader.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let mut notes = entries
        .filter(|entry| entry.key == "huggingface")
        .filter_map(|entry| serde_json::from_str::<Value>(entry.value.as_ref()?).ok());
    notes.find_map(|notes| notes.pointer("/info/features").cloned()).unwrap_or_default()
}

/// A class that has no name, such as the -1 of an unlabelled row, becomes null.
fn named(cell: Value, feature: &Value) -> Value {
    match cell {
        Value::Number(class) if feature["names"].is_array() => {
            class.as_u64().map_or(Value::Null, |class| feature["names"][class as usize].clone())
        }
        Value::Array(cells) => {
            let inner = feature.get("feature").or(feature.get(0)).unwrap_or(feature);
            cells.into_iter().map(|cell| named(cell, inner)).collect()
        }
        Value::Object(cells) => {
            let inner = feature.get("feature").unwrap_or(feature);
            cells.into_iter().map(|(key, cell)| (key.clone(), named(cell, &inner[&key]))).collect()
        }
        other => other,
    }
}
