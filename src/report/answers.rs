//! The answers in a wrong row, as they are counted and shown.

use std::fmt::{Display, Formatter};

use serde_json::Value;

/// A field with one of its values, or a label, whose value is empty.
#[derive(PartialEq)]
pub struct Item<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Display for Item<'_> {
    fn fmt(&self, formatter: &mut Formatter) -> std::fmt::Result {
        let Self { name, value } = self;
        if value.is_empty() { write!(formatter, "{name}") } else { write!(formatter, "{name}: {value}") }
    }
}

/// Of a row that abstained, the guess.
pub fn items(answer: &Value) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for key in ["label", "guess", "labels"] {
        items.extend(strings(&answer[key]).into_iter().map(|name| Item { name, value: "" }));
    }
    for (name, values) in answer["fields"].as_object().into_iter().flatten() {
        items.extend(strings(values).into_iter().map(|value| Item { name, value }));
    }
    items
}

/// Of a row that abstained, the guess.
pub fn label(answer: &Value) -> Option<&str> {
    answer["label"].as_str().or(answer["guess"].as_str())
}

/// Of a string, or of a list of strings.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text.as_str()],
        Value::Array(values) => values.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

/// An answer's items, one a line, or the error that stands in its place.
pub fn describe(answer: &Value) -> String {
    if let Some(error) = answer["error"].as_str() {
        return error.to_owned();
    }
    items(answer).iter().map(Item::to_string).collect::<Vec<_>>().join("\n")
}
