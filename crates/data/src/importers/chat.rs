//! One exchange a row: OpenAI's `messages`, or ShareGPT's `conversations`.

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;

use super::interface::{Detected, Importer, detected, has_other_answer, has_text, put_completion};
use crate::cells;
use crate::options::ReadOptions;
use crate::record::Record;

struct Chat;

fn column(record: &Record, options: &ReadOptions) -> Option<&'static str> {
    let holds_turns =
        |name: &&str| record.cells.get(*name).is_some_and(|cell| cells::structured(cell)[0].is_object());
    ["messages", "conversations", "conversation"]
        .into_iter()
        .find(holds_turns)
        .filter(|_| !has_text(record, options))
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    detected(sample.iter().any(|record| column(record, options).is_some()), Chat)
}

/// A message's content is a string, or a list of parts.
pub fn message_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
        _ => String::new(),
    }
}

/// What was said or, where a function was called, its arguments.
fn said(turn: &Value) -> Result<String> {
    if turn["tool_calls"].get(1).is_some() {
        return Err(bad_input(
            "the assistant calls several functions",
            "give each row one call, whose arguments are the fields",
        ));
    }
    // ShareGPT spells a call in a turn of its own.
    let spelled = Some(cells::structured(&turn["value"])).filter(|_| turn["from"] == "function_call");
    let call = turn["tool_calls"][0]
        .get("function")
        .or(turn.get("function_call"))
        .or(spelled.as_deref())
        .filter(|call| !call.is_null());
    Ok(match call.map(|call| &call["arguments"]) {
        Some(Value::String(arguments)) => arguments.clone(),
        Some(arguments) => arguments.to_string(),
        None => message_text(turn.get("content").unwrap_or(&turn["value"])),
    })
}

impl Importer for Chat {
    fn tool(&self) -> &'static str {
        "chats"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        let Some(column) = column(record, options) else { return Ok(()) };
        let turns = cells::structured(&record.cells.shift_remove(column).unwrap_or_default()).into_owned();
        let said_by = |roles: &[&str]| -> Result<Vec<String>> {
            let is_own =
                |turn: &&Value| roles.iter().any(|role| turn["role"] == *role || turn["from"] == *role);
            cells::one_or_many(&turns).iter().filter(is_own).map(said).collect()
        };
        let user = said_by(&["user", "human"])?;
        // After a function's call, what is said only wraps its result.
        let mut assistant = said_by(&["function_call"])?;
        let calls = cells::one_or_many(&turns)
            .iter()
            .filter(|turn| turn["tool_calls"].is_array() || turn["function_call"].is_object());
        assistant.extend(calls.map(said).collect::<Result<Vec<_>>>()?);
        if assistant.is_empty() {
            assistant = said_by(&["assistant", "gpt", "model"])?;
        }
        let ([text], [] | [_]) = (&user[..], &assistant[..]) else {
            return Err(bad_input(
                format!("`{column}` has {} user and {} assistant messages", user.len(), assistant.len()),
                "give each exchange a row of its own: the text from the user, and the answer from the assistant",
            ));
        };
        record.set("text", text.as_str());
        let is_labelled_apart = options.label.is_some() && has_other_answer(record, "label", options);
        match assistant.first() {
            Some(completion) if !is_labelled_apart => put_completion(record, completion, options),
            _ => Ok(()),
        }
    }
}
