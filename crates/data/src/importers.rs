//! Rows as other tools write them, put into plain columns: chats, prompts and completions, Label Studio and Prodigy.

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use crate::columns;
use crate::options::ReadOptions;
use crate::record::Record;

type Cells = Map<String, Value>;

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

pub fn to_plain(record: &mut Record, options: &ReadOptions) -> Result<Remarks> {
    let has_text = columns::text_among(&record.names(), options).is_some();
    let cells = &mut record.cells;
    if !has_text && let Some(Value::Object(data)) = cells.get("data") {
        let data = data.clone();
        return Ok(label_studio(cells, data, options));
    }
    if !has_text && let Some(messages) = cells.get("messages") {
        let (text, completion) = chat(messages)?;
        cells.insert("text".into(), text.into());
        put_completion(cells, completion, options)?;
    } else if answers_by_completion(cells, options) {
        let completion = cells.get("completion").and_then(Value::as_str).map(str::to_owned);
        put_completion(cells, completion, options)?;
    } else if let Some(decision) = prodigy_decision(cells, options) {
        if decision != "accept" {
            return Ok(skipped(format!("the annotator's answer was \"{decision}\"")));
        }
        put_accepted(cells, options);
    }
    // doccano's columns, and Prodigy's as renamed above.
    let always_lists = ["label", "cats"].iter().any(|key| cells.get(*key).is_some_and(Value::is_array));
    Ok(Remarks { skipped: None, always_lists })
}

fn has_any(cells: &Cells, columns: &[&str]) -> bool {
    columns.iter().any(|column| cells.contains_key(*column))
}

/// Beside a completion, a column such as `topic` only describes the row.
fn answers_by_completion(cells: &Cells, options: &ReadOptions) -> bool {
    let answers = if options.kind == Some(Kind::Extract) { ["fields", "spans"] } else { ["label", "labels"] };
    let has_other_answer = options.label.is_some() || has_any(cells, &answers);
    cells.contains_key("prompt") && cells.contains_key("completion") && !has_other_answer
}

/// The user's message, and the assistant's if there is one. In a table, the messages are spelled as JSON.
fn chat(messages: &Value) -> Result<(String, Option<String>)> {
    let parsed: Option<Value> = messages.as_str().and_then(|spelled| serde_json::from_str(spelled).ok());
    let messages = parsed.as_ref().unwrap_or(messages);
    let said_by = |role: &str| -> Vec<String> {
        let own = messages.as_array().into_iter().flatten().filter(|message| message["role"] == role);
        own.map(|message| message_text(&message["content"])).collect()
    };
    let mut user = said_by("user");
    let mut assistant = said_by("assistant");
    if user.len() != 1 || assistant.len() > 1 {
        return Err(bad_input(
            format!("`messages` has {} user and {} assistant messages", user.len(), assistant.len()),
            "give each exchange a row of its own: the text from the user, and the answer from the assistant",
        ));
    }
    Ok((user.remove(0), assistant.pop()))
}

/// A message's content is a string, or a list of parts.
pub fn message_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

fn put_completion(cells: &mut Cells, completion: Option<String>, options: &ReadOptions) -> Result<()> {
    let Some(kind) = options.kind else { return Ok(()) };
    let Some(completion) = completion.as_deref().map(str::trim) else { return Ok(()) };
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

/// The annotator's `answer`, if the row is Prodigy's.
fn prodigy_decision<'a>(cells: &'a Cells, options: &ReadOptions) -> Option<&'a str> {
    let has_its_columns = has_any(cells, &["_input_hash", "_task_hash", "accept", "spans", "label"]);
    if !has_its_columns || options.label.as_deref() == Some("answer") {
        return None;
    }
    cells.get("answer")?.as_str().filter(|answer| matches!(*answer, "accept" | "reject" | "ignore"))
}

fn put_accepted(cells: &mut Cells, options: &ReadOptions) {
    if options.kind == Some(Kind::Extract) {
        cells.entry("spans").or_insert(json!([]));
    } else if let Some(chosen) = cells.get("accept").cloned() {
        cells.insert("label".into(), chosen);
    }
}

/// A task's `predictions` are a model's, and are never read.
fn label_studio(cells: &mut Cells, data: Cells, options: &ReadOptions) -> Remarks {
    let annotations =
        cells.get("annotations").or(cells.get("completions")).and_then(Value::as_array).cloned();
    let strings: Vec<&Value> = data.values().filter(|value| value.is_string()).collect();
    if let [only] = strings[..] {
        cells.insert("text".into(), only.clone());
    }
    cells.extend(data);
    let Some(mut annotations) = annotations else { return Remarks::default() };
    let Some(kind) = options.kind else { return Remarks::default() };
    annotations.retain(|annotation| annotation["was_cancelled"] != true && annotation["skipped"] != true);
    if annotations.iter().any(|annotation| annotation["ground_truth"] == true) {
        annotations.retain(|annotation| annotation["ground_truth"] == true);
    }
    let mut answers: Vec<Vec<Value>> =
        annotations.iter().map(|annotation| annotated(annotation, kind, options)).collect();
    answers.dedup();
    if answers.is_empty() {
        return skipped("it was skipped or never annotated");
    }
    if answers.len() > 1 {
        return skipped("its annotations disagree, and none is the ground truth");
    }
    let usual = if kind == Kind::Classify { "label" } else { "fields" };
    let column = options.label.as_deref().unwrap_or(usual);
    cells.insert(column.into(), answers.remove(0).into());
    Remarks { skipped: None, always_lists: true }
}

/// The labels or spans of one Label Studio annotation, sorted so that two can be compared.
fn annotated(annotation: &Value, kind: Kind, options: &ReadOptions) -> Vec<Value> {
    let mut results: Vec<&Value> = annotation["result"].as_array().into_iter().flatten().collect();
    if let Some(control) = options.named_label() {
        let is_present = results.iter().any(|result| result["from_name"] == control);
        if is_present || options.label.is_some() {
            results.retain(|result| result["from_name"] == control);
        }
    }
    let mut items = Vec::new();
    for result in results {
        let value = &result["value"];
        match kind {
            Kind::Classify if value["start"].is_null() => {
                items.extend(value["choices"].as_array().into_iter().flatten().cloned());
            }
            Kind::Extract if value["labels"].is_array() => items.push(json!({
                "start": value["start"],
                "end": value["end"],
                "labels": value["labels"],
                "text": value["text"],
            })),
            _ => {}
        }
    }
    items.sort_by_cached_key(Value::to_string);
    items
}
