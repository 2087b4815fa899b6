//! Argilla's records: nested, as `to_json` writes them, or flat, as `to_datasets` does. Only responses that were
//! submitted count, and never a suggestion.

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_runtime::columns::Kind;

use super::interface::{Detected, Importer, choose_question, detected, put_agreed};
use crate::cells;
use crate::options::ReadOptions;
use crate::record::{Lists, Record};

struct Argilla {
    question: Option<String>,
}

fn is_nested(record: &Record) -> bool {
    record.cells.get("fields").is_some_and(Value::is_object) && record.has("responses")
}

/// For each question, its responses as objects with a `value` and perhaps a `status`. `None` for another tool's row.
fn responses(record: &Record) -> Option<Map<String, Value>> {
    if is_nested(record) {
        return Some(record.cells["responses"].as_object().cloned().unwrap_or_default());
    }
    let mut all = Map::new();
    for (name, cell) in &record.cells {
        if let Some(question) = name.strip_suffix(".suggestion") {
            all.entry(question).or_insert(json!([]));
        }
        let Some(question) = name.strip_suffix(".responses") else { continue };
        let statuses = record.cells.get(&format!("{name}.status")).map(cells::structured).unwrap_or_default();
        let values = cells::structured(cell);
        let listed = values.as_array().into_iter().flatten().enumerate();
        all.insert(
            question.into(),
            listed.map(|(at, value)| json!({"value": value, "status": statuses[at]})).collect(),
        );
    }
    Some(all).filter(|all| !all.is_empty())
}

fn submitted(responses: &Value) -> Vec<Value> {
    let counts = |response: &&Value| response["status"].is_null() || response["status"] == "submitted";
    let values =
        responses.as_array().into_iter().flatten().filter(counts).map(|response| response["value"].clone());
    values.filter(|value| !value.is_null()).collect()
}

/// The kind of task that a response answers. A remark in free text answers none.
fn kind_of(value: &Value) -> Option<Kind> {
    match cells::one_or_many(value).first()? {
        Value::Object(_) => Some(Kind::Extract),
        Value::String(text) if text.split_whitespace().count() > 5 => None,
        _ => Some(Kind::Classify),
    }
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    let all: Vec<Map<String, Value>> = sample.iter().filter_map(responses).collect();
    let suits =
        |(_, given): &(&String, &Value)| submitted(given).iter().any(|value| kind_of(value) == options.kind);
    let asked = all.iter().flatten().filter(suits).map(|(question, _)| question.clone());
    let question = if options.kind.is_some() { choose_question(asked.collect(), options)? } else { None };
    detected(!all.is_empty(), Argilla { question })
}

impl Importer for Argilla {
    fn tool(&self) -> &'static str {
        "Argilla"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        let Some(responses) = responses(record) else { return Ok(()) };
        let is_discarded = record.cells.get("status").is_some_and(|status| status == "discarded");
        if is_nested(record) {
            record.cells = record.cells["fields"].as_object().cloned().unwrap_or_default();
        } else {
            let is_own = |name: &str| {
                name.contains(".responses") || name.contains(".suggestion") || name.starts_with('_')
            };
            record.cells.retain(|name, _| !is_own(name) && !["id", "status"].contains(&name.as_str()));
        }
        let question = self.question.as_deref().unwrap_or("label");
        let answers = responses.get(question).filter(|_| !is_discarded).map(submitted).unwrap_or_default();
        put_agreed(record, options.stated_label().unwrap_or(question), answers);
        record.lists = Some(Lists::Marked);
        Ok(())
    }

    fn likely_answers(&self) -> Vec<String> {
        self.question.iter().cloned().collect()
    }
}
