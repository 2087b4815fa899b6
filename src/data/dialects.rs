//! Rows as other tools write them, put into plain columns: chats, prompts and completions, Label Studio and Prodigy.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Kind;
use super::{Reading, Record};
use crate::error::bad_input;

/// What is known of a record beyond its columns.
#[derive(Default)]
pub struct Remarks {
    /// Why it has no answer that can be trusted.
    pub skipped: Option<String>,
    /// Its tool writes a list of labels even where only one can be chosen.
    pub always_lists: bool,
}

fn skipped(reason: impl Into<String>) -> Remarks {
    Remarks { skipped: Some(reason.into()), ..Remarks::default() }
}

pub fn to_plain(record: &mut Record, reading: &Reading) -> Result<Remarks> {
    let has_text = reading.text_among(&record.names()).is_some();
    let answers_by_completion = answers_by_completion(record, reading);
    let cells = &mut record.cells;
    if let Some(Value::Object(data)) = cells.get("data").filter(|_| !has_text).cloned() {
        return Ok(label_studio(cells, data, reading));
    } else if let Some(messages) = cells.get("messages").filter(|_| !has_text) {
        let messages = messages
            .as_str()
            .and_then(|spelled| serde_json::from_str(spelled).ok())
            .unwrap_or(messages.clone());
        let (text, answer) = chat(&messages)?;
        cells.insert("text".into(), text.into());
        put_completion(cells, answer, reading)?;
    } else if cells.contains_key("prompt") && reading.label.is_none() && answers_by_completion {
        let answer = cells.get("completion").and_then(Value::as_str).map(str::to_owned);
        put_completion(cells, answer, reading)?;
    } else if ["_input_hash", "_task_hash", "accept", "spans", "label"]
        .iter()
        .any(|key| cells.contains_key(*key))
        && reading.label.as_deref() != Some("answer")
        && let Some(verdict @ ("accept" | "reject" | "ignore")) = cells.get("answer").and_then(Value::as_str)
    {
        if verdict != "accept" {
            return Ok(skipped(format!("the annotator's answer was \"{verdict}\"")));
        } else if reading.kind == Some(Kind::Extract) {
            cells.entry("spans").or_insert(json!([]));
        } else if let Some(chosen) = cells.get("accept").cloned() {
            cells.insert("label".into(), chosen);
        }
    }
    // doccano's columns, and Prodigy's as renamed above.
    Ok(Remarks {
        skipped: None,
        always_lists: ["label", "cats"].iter().any(|key| cells.get(*key).is_some_and(Value::is_array)),
    })
}

/// Beside a completion, a column such as `topic` only describes the row.
fn answers_by_completion(record: &Record, reading: &Reading) -> bool {
    let own = if reading.kind == Some(Kind::Extract) { ["fields", "spans"] } else { ["label", "labels"] };
    record.cells.contains_key("completion") && !own.iter().any(|name| record.cells.contains_key(*name))
}

/// The user's message, and the assistant's if there is one.
fn chat(messages: &Value) -> Result<(String, Option<String>)> {
    let said = |role: &str| -> Vec<String> {
        let own = messages.as_array().into_iter().flatten().filter(|message| message["role"] == role);
        own.map(|message| message_text(&message["content"])).collect()
    };
    let (mut asked, mut answered) = (said("user"), said("assistant"));
    if asked.len() != 1 || answered.len() > 1 {
        let message =
            format!("`messages` has {} user and {} assistant messages", asked.len(), answered.len());
        return Err(bad_input(
            message,
            "give each exchange a row of its own: the text from the user, and the answer from the assistant",
        ));
    }
    Ok((asked.remove(0), answered.pop()))
}

/// A message's content is a string, or a list of parts.
pub fn message_text(content: &Value) -> String {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    content.as_str().map_or_else(|| parts.collect(), str::to_owned)
}

fn put_completion(
    cells: &mut Map<String, Value>,
    completion: Option<String>,
    reading: &Reading,
) -> Result<()> {
    let Some((completion, kind)) = completion.as_deref().map(str::trim).zip(reading.kind) else {
        return Ok(());
    };
    let (column, cell) = match (kind, serde_json::from_str::<Value>(completion)) {
        (Kind::Classify, Ok(list @ Value::Array(_))) => ("labels", list),
        (Kind::Classify, _) => ("label", completion.into()),
        (Kind::Extract, Ok(object @ Value::Object(_))) => ("fields", object),
        (Kind::Extract, _) => {
            return Err(bad_input(
                format!("the answer {completion:?} is not a JSON object"),
                "an extractor's answer is its fields, such as {\"city\": \"Oslo\"}",
            ));
        }
    };
    cells.insert(column.into(), cell);
    Ok(())
}

/// A task's `predictions` are a model's, and are never read.
fn label_studio(cells: &mut Map<String, Value>, data: Map<String, Value>, reading: &Reading) -> Remarks {
    let annotations =
        cells.get("annotations").or(cells.get("completions")).and_then(Value::as_array).cloned();
    let strings: Vec<&Value> = data.values().filter(|value| value.is_string()).collect();
    if let [only] = strings[..] {
        cells.insert("text".into(), only.clone());
    }
    cells.extend(data);
    let (Some(mut annotations), Some(kind)) = (annotations, reading.kind) else { return Remarks::default() };
    annotations.retain(|one| one["was_cancelled"] != true && one["skipped"] != true);
    if annotations.iter().any(|one| one["ground_truth"] == true) {
        annotations.retain(|one| one["ground_truth"] == true);
    }
    let answer = |annotation: &Value| {
        let results = annotation["result"].as_array().into_iter().flatten();
        let is_there =
            |name: &&str| reading.label.is_some() || results.clone().any(|one| one["from_name"] == *name);
        let control = reading.named_label().filter(is_there);
        let values = results
            .filter(|result| control.is_none_or(|name| result["from_name"] == name))
            .map(|result| &result["value"]);
        let mut items: Vec<Value> = match kind {
            Kind::Classify => values
                .filter(|value| value["start"].is_null())
                .filter_map(|value| value["choices"].as_array())
                .flatten()
                .cloned()
                .collect(),
            Kind::Extract => {
                let spans = values.filter(|value| value["labels"].is_array());
                spans.map(|span| json!({"start": span["start"], "end": span["end"], "labels": span["labels"], "text": span["text"]})).collect()
            }
        };
        items.sort_by_cached_key(Value::to_string);
        items
    };
    let mut answers: Vec<Vec<Value>> = annotations.iter().map(answer).collect();
    answers.dedup();
    if answers.len() != 1 {
        return skipped(if answers.is_empty() {
            "it was skipped or never annotated"
        } else {
            "its annotations disagree, and none is the ground truth"
        });
    }
    let usual = if kind == Kind::Classify { "label" } else { "fields" };
    cells.insert(reading.label.as_deref().unwrap_or(usual).into(), answers.remove(0).into());
    Remarks { skipped: None, always_lists: true }
}
