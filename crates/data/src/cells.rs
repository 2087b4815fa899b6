//! One cell of a record as a text, a list of tokens, a JSON value or a label.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;

use crate::columns::is_named;
use crate::limits::{ROW_BYTES, long_row};
use crate::record::Record;

/// A list of tokens is joined by spaces.
pub fn text(record: &Record, column: &str) -> Result<String> {
    let text = match (tokens(record, column), &record.cells[column]) {
        (Some(tokens), _) => tokens.join(" "),
        (None, Value::String(text)) => text.clone(),
        (None, cell) => {
            return Err(bad_input(format!("`{column}` is {cell}, not a string"), "put the text in quotes"));
        }
    };
    if text.len() > ROW_BYTES {
        return Err(long_row(&format!("`{column}`")));
    }
    Ok(text)
}

/// In a table, only the column's name tells a list of tokens from a text that looks like one.
pub fn tokens(record: &Record, column: &str) -> Option<Vec<String>> {
    let is_list = record.cells.get(column)?.is_array();
    let spells_list = record.tabular && (is_named(column, "tokens") || is_named(column, "words"));
    if !is_list && !spells_list {
        return None;
    }
    let list = structured(record, column).ok()?;
    list.as_array()?.iter().map(|token| token.as_str().map(str::to_owned)).collect()
}

/// The cell, or in a table the JSON that it spells.
pub fn structured<'a>(record: &'a Record, column: &str) -> Result<Cow<'a, Value>> {
    match &record.cells[column] {
        Value::String(spelled) if record.tabular => {
            serde_json::from_str(spelled).map(Cow::Owned).map_err(|error| {
                bad_input(
                    format!("`{column}` is not JSON: {error}"),
                    "in a table, write a list or an object as JSON: [] or {}",
                )
            })
        }
        cell => Ok(Cow::Borrowed(cell)),
    }
}

/// A number or a boolean stands for its JSON spelling.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn label(value: &Value, column: &str) -> Result<String> {
    scalar(value).filter(|label| !label.trim().is_empty()).ok_or_else(|| {
        bad_input(
            format!("`{column}` is {value}, which is not a label"),
            "label the row or remove it; for several labels, give every row a list",
        )
    })
}

/// A list's items, or else the value alone.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
