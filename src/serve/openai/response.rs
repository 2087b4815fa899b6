//! The JSON of a response, whole or in chunks.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use toolkit_runtime::choices::PromptFormat;
use toolkit_runtime::decode::completion::Completion;

use crate::serve::served::Served;
use crate::serve::verdict::AnsweredBy;

pub struct ResponseWriter {
    format: PromptFormat,
    streams: bool,
    /// The keys that every chunk repeats.
    envelope: Value,
    prompt_tokens: usize,
    completion_tokens: usize,
    /// The choices that have had their role. A client joins a stream's deltas, so it must come once.
    introduced: HashSet<usize>,
}

impl ResponseWriter {
    pub fn new(served: &Served, format: PromptFormat, streams: bool) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let created = jiff::Timestamp::now().as_second();
        let object = match format {
            PromptFormat::Chat if streams => "chat.completion.chunk",
            PromptFormat::Chat => "chat.completion",
            PromptFormat::Raw | PromptFormat::Template(_) => "text_completion",
        };
        let envelope = json!({
            "id": format!("cmpl-{created}-{}", NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            "object": object,
            "created": created,
            "model": served.name(),
            "system_fingerprint": served.digest(),
        });
        Self { format, streams, envelope, prompt_tokens: 0, completion_tokens: 0, introduced: HashSet::new() }
    }

    pub fn partial_choice(&mut self, index: usize, text: &str) -> Value {
        self.choice(index, text, None)
    }

    /// Adds the completion to the usage. In a stream, its text has already been sent.
    pub fn finished_choice(
        &mut self,
        index: usize,
        completion: &Completion,
        answered_by: Option<AnsweredBy>,
    ) -> Value {
        self.prompt_tokens += completion.prompt_tokens;
        self.completion_tokens += completion.tokens;
        let text = if self.streams { "" } else { completion.text.as_str() };
        let finish_reason = if completion.cut { "length" } else { "stop" };
        let mut choice = self.choice(index, text, Some(finish_reason));
        if completion.truncated {
            choice["truncated"] = true.into();
        }
        if let Some(by) = answered_by {
            choice["answered_by"] = by.name().into();
        }
        choice
    }

    fn choice(&mut self, index: usize, text: &str, finish_reason: Option<&str>) -> Value {
        let mut choice = json!({"index": index});
        match self.format {
            PromptFormat::Chat => {
                let key = if self.streams { "delta" } else { "message" };
                choice[key] = if self.introduced.insert(index) {
                    json!({"role": "assistant", "content": text})
                } else {
                    json!({"content": text})
                };
            }
            PromptFormat::Raw | PromptFormat::Template(_) => choice["text"] = json!(text),
        }
        choice["logprobs"] = Value::Null;
        choice["finish_reason"] = json!(finish_reason);
        choice
    }

    pub fn body(&self, choices: Vec<Value>) -> Value {
        let mut body = self.envelope.clone();
        body["choices"] = choices.into();
        body
    }

    pub fn body_with_usage(&self, choices: Vec<Value>) -> Value {
        let mut body = self.body(choices);
        body["usage"] = json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        });
        body
    }
}
