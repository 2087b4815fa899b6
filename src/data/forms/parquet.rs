//! Parquet. A row's number stands for its line.

use std::fs::File;

use anyhow::Result;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::{Record, Records, unreadable};
use crate::data::limits;
use crate::error::contain_panic;

pub fn records(file: File, name: String) -> Result<Records> {
    let most = limits::unpacked(file.metadata()?.len());
    let reader =
        contain_panic(|| Ok(SerializedFileReader::new(file)?)).map_err(|error| unreadable(&name, error))?;
    if reader.metadata().row_groups().iter().map(|group| group.total_byte_size() as u128).sum::<u128>()
        > most.into()
    {
        return Err(unreadable(&name, limits::unpacks_too_far()));
    }
    let (classes, mut rows) = (class_names(&reader), Some(reader.into_iter()));
    Ok(Box::new((1..).map_while(move |line| {
        let mut left = rows.take()?;
        // The crate panics on some damaged pages, and on types that it cannot give as rows.
        let row = contain_panic(|| Ok(left.next().transpose()?))
            .map_err(|error| unreadable(&name, error))
            .transpose()?;
        Some(row.map(|row| {
            rows = Some(left);
            let cells = row
                .get_column_iter()
                .map(|(column, cell)| (column.clone(), named(cell.to_json_value(), &classes[column])));
            Record { line, cells: cells.collect(), tabular: false }
        }))
    })))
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
            cells.into_iter().map(|cell| named(cell, feature.get("feature").unwrap_or(&feature[0]))).collect()
        }
        other => other,
    }
}
