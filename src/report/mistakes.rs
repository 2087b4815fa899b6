//! Tables of the rows that an artifact got wrong.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Value;

use super::grid::grid;
use crate::table;

const ROWS_SHOWN: usize = 10;
const CHARACTERS_SHOWN: usize = 400;

/// A field with one of its values, or a label, whose value is empty.
#[derive(PartialEq)]
struct Item<'a> {
    name: &'a str,
    value: &'a str,
}

/// `wrong` has the most confident mistakes first.
pub fn mistakes(artifact: &str, wrong: &[Value], private: bool) -> Markup {
    html! {
        @if !wrong.is_empty() {
            h3 { "Most confused by " (artifact) }
            (grid(&commonest_confusions(wrong)))
            @if !private {
                h3 { "Its most confident mistakes" }
                (grid(&most_confident(wrong)))
            }
        }
    }
}

fn commonest_confusions(wrong: &[Value]) -> Vec<Vec<String>> {
    let mut counts: BTreeMap<(String, String), usize> = BTreeMap::new();
    for row in wrong {
        let expected = items(&row["expected"]);
        let given = items(&row["given"]);
        let missed = names_only_in(&expected, &given);
        let spurious = names_only_in(&given, &expected);
        *counts.entry((missed, spurious)).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));

    let mut rows = vec![["expected", "given", "rows"].map(String::from).to_vec()];
    for ((missed, spurious), count) in counts.into_iter().take(ROWS_SHOWN) {
        rows.push(vec![missed, spurious, count.to_string()]);
    }
    rows
}

fn most_confident(wrong: &[Value]) -> Vec<Vec<String>> {
    let mut rows = vec![["line", "text", "expected", "given", "confidence"].map(String::from).to_vec()];
    for row in wrong.iter().take(ROWS_SHOWN) {
        let text = row["text"].as_str().unwrap_or_default();
        rows.push(vec![
            row["line"].to_string(),
            text.chars().take(CHARACTERS_SHOWN).collect(),
            describe(&row["expected"]),
            describe(&row["given"]),
            table::number(row["confidence"].as_f64(), 2),
        ]);
    }
    rows
}

fn names_only_in(own: &[Item], other: &[Item]) -> String {
    let names: Vec<&str> = own.iter().filter(|item| !other.contains(item)).map(|item| item.name).collect();
    if names.is_empty() { "(nothing)".into() } else { names.join(", ") }
}

/// An answer's items, one a line, or the error that stands in its place.
fn describe(answer: &Value) -> String {
    if let Some(error) = answer["error"].as_str() {
        return error.to_owned();
    }
    let mut lines = Vec::new();
    for Item { name, value } in items(answer) {
        lines.push(if value.is_empty() { name.to_owned() } else { format!("{name}: {value}") });
    }
    lines.join("\n")
}

fn items(answer: &Value) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for key in ["label", "labels"] {
        for name in strings(&answer[key]) {
            items.push(Item { name, value: "" });
        }
    }
    if let Some(fields) = answer["fields"].as_object() {
        for (name, values) in fields {
            for value in strings(values) {
                items.push(Item { name, value });
            }
        }
    }
    items
}

/// Of a string, or of a list of strings.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text.as_str()],
        Value::Array(values) => values.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}
