//! Asks a large model for one text's answer, and asks again if that does not hold.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Answer;
use toolkit_runtime::text::words::words;

use super::cache::Cache;
use super::endpoint::{Endpoint, Status, Usage};
use super::question::Question;

/// Of one text, with what was wrong with the answers before.
const MOST_ASKED: usize = 3;

pub struct Labeller {
    endpoint: Arc<Endpoint>,
    question: Question,
    model: String,
    cache: Option<Cache>,
    /// What every request has, with the instructions as its only message.
    template: Value,
    /// Of the requests that were sent.
    usage: Mutex<Usage>,
}

/// This text got no answer, though another may.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

impl Labeller {
    /// Each of `parameters` sets a key of the requests or, if it is null, takes one out.
    pub fn new(
        endpoint: Arc<Endpoint>,
        question: Question,
        model: &str,
        parameters: Map<String, Value>,
        cache: Option<Cache>,
    ) -> Self {
        let mut template = Map::new();
        template.insert("model".into(), model.into());
        template.insert("temperature".into(), 0.into());
        template.insert("response_format".into(), question.response_format());
        template.extend(parameters);
        template.retain(|_, value| !value.is_null());
        template.insert("messages".into(), json!([{"role": "system", "content": question.instructions()}]));
        Self {
            endpoint,
            question,
            model: model.into(),
            cache,
            template: template.into(),
            usage: Mutex::default(),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn answer(&self, text: &str) -> Result<Answer> {
        let mut request = self.first_request(text);
        let mut fault = String::new();
        for _ in 0..MOST_ASKED {
            let reply = self.reply(&request)?;
            let message = &reply["choices"][0]["message"];
            if let Some(refusal) = message["refusal"].as_str().filter(|refusal| !refusal.is_empty()) {
                return Err(Refused(format!("the model refused: {refusal}")).into());
            }
            let content = message["content"].as_str().unwrap_or_default();
            fault = match self.question.check(text, content) {
                Ok(answer) => return Ok(answer),
                Err(_) if reply["choices"][0]["finish_reason"] == "length" => {
                    return Err(
                        Refused("the answer was cut off at the model's limit of tokens".into()).into()
                    );
                }
                Err(fault) => fault,
            };
            add_message(&mut request, "assistant", content);
            add_message(&mut request, "user", &format!("That answer cannot be used: {fault}. Answer again."));
        }
        Err(Refused(format!("none of {MOST_ASKED} answers holds; in the last, {fault}")).into())
    }

    /// What the first request about a text would take, or `None` if its reply is in the cache.
    pub fn estimate(&self, text: &str) -> Option<Usage> {
        let request = self.first_request(text);
        if self.cached(&request).is_some() {
            return None;
        }
        // Each message has a few tokens around it, and each name in an answer a few of JSON.
        let messages = request["messages"].as_array().into_iter().flatten();
        let prompt_tokens =
            messages.map(|message| 5 + tokens(message["content"].as_str().unwrap_or_default())).sum();
        let names = self.question.schema.names();
        let all_names: u64 = names.iter().map(|name| tokens(name) + 4).sum();
        let is_extraction = names.first().is_some_and(|name| self.question.schema.rule(name).is_some());
        let completion_tokens = if is_extraction {
            all_names + tokens(text) / 4
        } else {
            3 + all_names / names.len().max(1) as u64
        };
        Some(Usage { requests: 1, prompt_tokens, completion_tokens })
    }

    fn first_request(&self, text: &str) -> Value {
        let mut request = self.template.clone();
        add_message(&mut request, "user", text);
        request
    }

    fn cached(&self, request: &Value) -> Option<Value> {
        self.cache.as_ref()?.get(&self.endpoint.url, request)
    }

    fn reply(&self, request: &Value) -> Result<Value> {
        if let Some(reply) = self.cached(request) {
            return Ok(reply);
        }
        let reply = self.endpoint.complete(request).map_err(|error| self.explain(error))?;
        if let Some(cache) = &self.cache {
            cache.put(&self.endpoint.url, request, &reply)?;
        }
        let mut usage = self.usage.lock().unwrap_or_else(PoisonError::into_inner);
        usage.requests += 1;
        usage.prompt_tokens += reply["usage"]["prompt_tokens"].as_u64().unwrap_or_default();
        usage.completion_tokens += reply["usage"]["completion_tokens"].as_u64().unwrap_or_default();
        Ok(reply)
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(Status { status, .. }) = error.downcast_ref() else { return error };
        let message = format!("{}: {error}", self.endpoint.url);
        match status {
            // Such as a text that is too long, or that a filter has stopped.
            400 | 413 | 422 => Refused(error.to_string()).into(),
            401 | 403 => bad_input(message, "put a key that may use this model in OPENAI_API_KEY"),
            404 => bad_input(
                message,
                format!("check that the address ends in /v1, and that it serves `{}`", self.model),
            ),
            _ => error.context(self.endpoint.url.clone()),
        }
    }
}

fn add_message(request: &mut Value, role: &str, content: &str) {
    if let Some(messages) = request["messages"].as_array_mut() {
        messages.push(json!({"role": role, "content": content}));
    }
}

/// Each model has a tokenizer of its own. Most take a token for a mark, and for each six bytes or so of a word.
fn tokens(text: &str) -> u64 {
    words(text).map(|word| word.len().div_ceil(6) as u64).sum()
}
