//! One cell of a record as a text, a list of tokens, a JSON value or a label.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;

use crate::columns::is_named;
use crate::limits::{ROW_BYTES, long_row};
use crate::record::Record;
use crate::{literal, tokens};

/// A list of tokens is joined. A null is an empty text, as pandas and Parquet write one.
pub fn text(record: &Record, column: &str) -> Result<String> {
    let text = match (tokens(record, column), &record.cells[column]) {
        (Some(tokens), _) => tokens::join(&tokens),
        (None, Value::String(text)) => text.clone(),
        (None, Value::Null) => String::new(),
        (None, cell) => {
            return Err(bad_input(format!("`{column}` is {cell}, not a string"), "put the text in quotes"));
        }
    };
    if text.len() > ROW_BYTES {
        return Err(long_row(&format!("`{column}`")));
    }
    Ok(text)
}

/// In a table, a list of tokens is told from a text that looks like one by its column's name, or by a column of as
/// many tags.
pub fn tokens(record: &Record, column: &str) -> Option<Vec<String>> {
    let cell = record.cells.get(column)?;
    if !cell.is_array() && !record.tabular {
        return None;
    }
    let list = structured(cell);
    let tokens: Vec<String> =
        list.as_array()?.iter().map(|token| token.as_str().map(str::to_owned)).collect::<Option<_>>()?;
    let are_its_tags = |other: &Value| {
        other != cell
            && structured(other).as_array().is_some_and(|tags| tags.len() == tokens.len() && tags.len() > 1)
    };
    let are_tokens = cell.is_array()
        || is_named(column, "tokens")
        || is_named(column, "words")
        || record.cells.values().any(are_its_tags);
    are_tokens.then_some(tokens)
}

/// The list or object that a cell spells, or else the cell.
pub fn structured(cell: &Value) -> Cow<'_, Value> {
    cell.as_str().and_then(literal::parse).map_or(Cow::Borrowed(cell), Cow::Owned)
}

pub fn is_blank(cell: &Value) -> bool {
    cell.is_null() || cell.as_str().is_some_and(|text| text.trim().is_empty())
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
            format!("`{column}` holds {value}, which is not a label"),
            "give a label, or a list of labels",
        )
    })
}

/// Whether a cell says that its column's label applies: 1 or 0, or true or false.
pub fn mark(cell: &Value) -> Option<bool> {
    match scalar(cell)?.trim().to_lowercase().as_str() {
        "1" | "1.0" | "true" => Some(true),
        "0" | "0.0" | "false" => Some(false),
        _ => None,
    }
}

/// A list's items, or else the value alone.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
