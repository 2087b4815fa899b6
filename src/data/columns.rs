//! Which columns hold the text and the answer, and how their cells become a typed row.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;

use super::{Answer, Field, Record, Row};
use crate::error::{bad_input, suggest};
use crate::recipe::{Kind, TaskSettings};

const TEXT: &[&str] =
    &["text", "sentence", "utterance", "query", "input", "message", "content", "body", "review"];
const LABEL: &[&str] =
    &["label", "labels", "category", "intent", "class", "target", "sentiment", "topic", "tags"];
const EXTRACTED: &[&str] = &["fields", "spans", "entities", "slots"];

pub struct Columns {
    pub text: String,
    answer: AnswerColumns,
}

enum AnswerColumns {
    Label(String),
    Labels(String),
    /// An object of fields or a list of spans, in the named column or else in any of the usual ones.
    Extracted(Option<String>),
    OneEach(Vec<String>),
}

impl Columns {
    pub fn find(first: &Record, task: &TaskSettings) -> Result<Self> {
        let text = column(first, task.text.as_deref(), TEXT, "text")?.to_owned();
        let answer = match (task.kind, &task.fields) {
            (Kind::Extract, Some(names)) => AnswerColumns::OneEach(names.clone()),
            (Kind::Extract, None) => AnswerColumns::Extracted(task.label.clone()),
            (Kind::Classify, _) => {
                let name = column(first, task.label.as_deref(), LABEL, "label")?;
                let spelled_as_list =
                    first.tabular && structured(first, name).is_ok_and(|cell| cell.is_array());
                if first.cells[name].is_array() || (spelled_as_list && name.eq_ignore_ascii_case("labels")) {
                    AnswerColumns::Labels(name.into())
                } else {
                    AnswerColumns::Label(name.into())
                }
            }
        };
        if matches!(&answer, AnswerColumns::Label(name) if *name == text) {
            return Err(bad_input(
                format!("`{text}` is both the text and the label"),
                "set `text` and `label` in the task",
            ));
        }
        Ok(Self { text, answer })
    }

    pub fn row(&self, record: &Record) -> Result<Row> {
        let text = string_cell(record, column(record, Some(&self.text), &[], "text")?)?;
        let named = |name| column(record, Some(name), &[], "label");
        let answer = match &self.answer {
            AnswerColumns::Label(name) => Answer::Label(label(&record.cells[named(name)?], name)?),
            AnswerColumns::Labels(name) => {
                let cell = structured(record, named(name)?)?;
                let help = "this file's first row has a list of labels, so every row needs one";
                let list =
                    cell.as_array().ok_or_else(|| bad_input(format!("`{name}` is not a list"), help))?;
                let mut labels = list.iter().map(|value| label(value, name)).collect::<Result<Vec<_>>>()?;
                labels.sort();
                labels.dedup();
                Answer::Labels(labels)
            }
            AnswerColumns::Extracted(name) => {
                let name = column(record, name.as_deref(), EXTRACTED, "label")?;
                Answer::Fields(match &*structured(record, name)? {
                    Value::Object(object) => {
                        fields(object.iter().map(|(name, value)| (name.as_str(), value)))?
                    }
                    Value::Array(list) => spans(list, text)?,
                    other => {
                        let help =
                            "give an object of fields or a list of spans; {} and [] mean that there are none";
                        return Err(bad_input(format!("`{name}` is {other}"), help));
                    }
                })
            }
            AnswerColumns::OneEach(names) => {
                let cell = |name| column(record, Some(name), &[], "fields").map(|name| &record.cells[name]);
                let cells =
                    names.iter().map(|name| Ok((name.as_str(), cell(name)?))).collect::<Result<Vec<_>>>()?;
                Answer::Fields(fields(cells.into_iter())?)
            }
        };
        Ok(Row { line: record.line, text: text.to_owned(), answer })
    }
}

/// The text of an unlabelled record: in the column that training used, or else in a usual one.
pub fn text_of<'a>(record: &'a Record, trained_on: &str) -> Result<&'a str> {
    let name = column(record, None, &[&[trained_on], TEXT].concat(), "text").map_err(|_| {
        bad_input(
            format!("the row has no `{trained_on}`"),
            format!("give rows such as {{\"{trained_on}\": \"...\"}}"),
        )
    })?;
    string_cell(record, name)
}

/// The record's own spelling of the chosen column, or of the first usual one that it has.
fn column<'a>(record: &'a Record, chosen: Option<&str>, usual: &[&str], setting: &str) -> Result<&'a str> {
    let names = || record.cells.keys().map(String::as_str);
    let find = |wanted: &str| {
        names()
            .find(|name| *name == wanted)
            .or_else(|| names().find(|name| name.trim().eq_ignore_ascii_case(wanted)))
    };
    match chosen {
        Some(chosen) => find(chosen).ok_or_else(|| bad_input(format!("the row has no `{chosen}`"), suggest(chosen, names()))),
        None => usual.iter().find_map(|name| find(name)).ok_or_else(|| {
            let found = names().collect::<Vec<_>>().join(", ");
            let or_fields = if usual == EXTRACTED { ", or one column a field with `fields = [...]`" } else { "" };
            bad_input(
                format!("the row has none of the usual columns ({}); it has: {found}", usual.join(", ")),
                format!("name the column in the task with `{setting} = \"...\"`{or_fields}; a CSV file starts with its header"),
            )
        }),
    }
}

fn string_cell<'a>(record: &'a Record, name: &str) -> Result<&'a str> {
    let cell = &record.cells[name];
    cell.as_str()
        .ok_or_else(|| bad_input(format!("`{name}` is {cell}, not a string"), "put the text in quotes"))
}

fn structured<'a>(record: &'a Record, name: &str) -> Result<Cow<'a, Value>> {
    match &record.cells[name] {
        Value::String(spelled) if record.tabular => {
            serde_json::from_str(spelled).map(Cow::Owned).map_err(|error| {
                bad_input(
                    format!("`{name}` is not JSON: {error}"),
                    "in CSV, write a list or an object as JSON: [] or {}",
                )
            })
        }
        cell => Ok(Cow::Borrowed(cell)),
    }
}

/// A number or a boolean stands for its JSON spelling.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn label(value: &Value, column: &str) -> Result<String> {
    scalar(value).filter(|label| !label.trim().is_empty()).ok_or_else(|| {
        let help = "label the row or remove it; for several labels, give every row a list";
        bad_input(format!("`{column}` is {value}, which is not a label"), help)
    })
}

/// `null`, `""` and `[]` each say that a field has no value in this row.
fn fields<'a>(cells: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for (name, cell) in cells {
        let given = cell.as_array().map_or(std::slice::from_ref(cell), Vec::as_slice);
        let values = given.iter().filter(|value| !value.is_null() && *value != "").map(|value| {
            let help = "a value is a string or a list of strings; flatten nested objects";
            scalar(value).ok_or_else(|| bad_input(format!("the field `{name}` holds {value}"), help))
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        if !values.is_empty() {
            fields.push(Field { name: name.to_owned(), values, list: cell.is_array(), starts: Vec::new() });
        }
    }
    Ok(fields)
}

fn spans(list: &[Value], text: &str) -> Result<Vec<Field>> {
    let bytes: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let counting = "offsets count code points from 0, and `end` is the first one past the span";
    let mut spans = Vec::new();
    for span in list {
        let offset = |key| span.get(key).and_then(Value::as_u64).map(|offset| offset as usize);
        let (Some(start), Some(end), Some(name)) = (offset("start"), offset("end"), span.get("label")) else {
            return Err(bad_input(
                format!("{span} is not a span"),
                r#"write {"start": 8, "end": 12, "label": "city"}"#,
            ));
        };
        if start >= end {
            return Err(bad_input(format!("span {start}..{end} is empty or runs backwards"), counting));
        } else if end >= bytes.len() {
            let message = format!("span {start}..{end} ends past the text ({} characters)", bytes.len() - 1);
            return Err(bad_input(message, counting));
        }
        let value = &text[bytes[start]..bytes[end]];
        if let Some(quoted) = span.get("text").and_then(Value::as_str).filter(|quoted| *quoted != value) {
            return Err(bad_input(
                format!("span {start}..{end} covers {value:?}, but says {quoted:?}"),
                counting,
            ));
        }
        spans.push((label(name, "label")?, bytes[start]..bytes[end]));
    }
    Ok(Field::of_spans(text, spans))
}
