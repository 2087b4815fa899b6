//! One JSON object that holds all rows: a data frame as pandas writes it, or a list of rows under a key.

use serde_json::{Map, Value};

use crate::columns::{self, TEXT};

type Object = Map<String, Value>;

const WRAPPERS: [&str; 7] =
    ["data", "rows", "records", "examples", "items", "common_examples", "rasa_nlu_data"];

/// The rows, or the object back if it is itself one.
pub fn unpack(object: Object) -> Result<Vec<Object>, Object> {
    annotated(&object)
        .or_else(|| split(&object))
        .or_else(|| wrapped(&object))
        .or_else(|| nested(&object))
        .or_else(|| lists(&object))
        .ok_or(object)
}

/// The NER Annotator's list of spaCy's pairs, with a null for each text that was skipped.
fn annotated(object: &Object) -> Option<Vec<Object>> {
    let pairs = object.get("classes").and(object.get("annotations"))?.as_array()?;
    let row = |pair: &Value| {
        Some(
            [("text".to_owned(), pair.get(0)?.clone())]
                .into_iter()
                .chain(pair[1].as_object()?.clone())
                .collect(),
        )
    };
    pairs.iter().filter(|pair| !pair.is_null()).map(row).collect()
}

/// `orient="split"`.
fn split(object: &Object) -> Option<Vec<Object>> {
    let names: Vec<String> =
        object.get("columns")?.as_array()?.iter().filter_map(crate::cells::scalar).collect();
    let row = |cells: &Value| {
        let cells = cells.as_array().filter(|cells| cells.len() == names.len())?;
        Some(names.iter().cloned().zip(cells.iter().cloned()).collect())
    };
    object.get("data")?.as_array()?.iter().map(row).collect()
}

/// `orient="table"`, and its like from other tools.
fn wrapped(object: &Object) -> Option<Vec<Object>> {
    let names: Vec<&str> = object.keys().map(String::as_str).collect();
    let inner = WRAPPERS
        .iter()
        .find_map(|key| object.get(*key))
        .filter(|_| columns::first_of(&names, TEXT).is_none())?;
    match inner {
        Value::Object(inner) if object.len() == 1 => wrapped(inner),
        Value::Array(rows) if !rows.is_empty() => rows.iter().map(|row| row.as_object().cloned()).collect(),
        _ => None,
    }
}

/// `orient="columns"`, an object for each column, and `orient="index"`, one for each row.
fn nested(object: &Object) -> Option<Vec<Object>> {
    let inner: Vec<&Object> = object.values().map(Value::as_object).collect::<Option<_>>()?;
    let first = inner.first().filter(|first| !first.is_empty())?;
    let is_index = |object: &Object| object.keys().all(|key| key.parse::<i64>().is_ok());
    let has_text = |object: &Object| {
        columns::first_of(&object.keys().map(String::as_str).collect::<Vec<_>>(), TEXT).is_some()
    };
    if object.contains_key("texts")
        || !inner
            .iter()
            .all(|other| other.len() == first.len() && first.keys().all(|key| other.contains_key(key)))
    {
        return None;
    }
    let holds_phrases = |column: &&Object| {
        column.values().all(|cell| cell.as_str().is_some_and(|text| crate::profile::words(text) > 2))
    };
    if is_index(first) && !is_index(object)
        || has_text(object)
        || (inner.len() > 1 && inner.iter().any(holds_phrases) && !is_index(object))
    {
        let row = |index: &String| {
            object.iter().map(|(name, column)| (name.clone(), column[index].clone())).collect()
        };
        return Some(first.keys().map(row).collect());
    }
    (is_index(object) || (has_text(first) && inner.len() > 1)).then(|| inner.into_iter().cloned().collect())
}

/// A list for each column, as `to_dict("list")` gives. A row of tokens and tags has no phrases.
fn lists(object: &Object) -> Option<Vec<Object>> {
    let columns: Vec<&Vec<Value>> = object.values().map(Value::as_array).collect::<Option<_>>()?;
    let rows = columns.first()?.len();
    let holds_phrases = |column: &&Vec<Value>| {
        2 * column
            .iter()
            .filter(|cell| cell.as_str().is_some_and(|text| crate::profile::words(text) > 1))
            .count()
            > rows
    };
    let is_frame = columns.iter().all(|column| column.len() == rows) && columns.iter().any(holds_phrases);
    let row =
        |at: usize| object.keys().cloned().zip(columns.iter().map(|column| column[at].clone())).collect();
    is_frame.then(|| (0..rows).map(row).collect())
}
