//! The body of a completion request, checked and made into a job.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use toolkit_data::message_text;
use toolkit_runtime::choices::PromptFormat;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::decode::sampling::Sampling;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::text::prompt::Prompt;

use super::job::CompletionJob;
use crate::serve::error::HttpError;
use crate::serve::ranker::Ranker;

/// The limit of `n` and of `best_of`.
const MAX_CANDIDATES: u32 = 64;

#[derive(Deserialize)]
pub struct RequestBody {
    #[serde(default)]
    messages: Value,
    #[serde(default)]
    prompt: Value,
    #[serde(default)]
    stop: Value,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    #[serde(alias = "repeat_penalty")]
    repetition_penalty: Option<f32>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    n: Option<u32>,
    best_of: Option<u32>,
    seed: Option<i64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Keys that change the answer upstream and are not implemented, each with the values that ask for nothing.
fn unimplemented_keys(manifest: &Manifest) -> [(&'static str, Vec<Value>); 10] {
    let mut formats = vec![json!({"type": "text"})];
    if manifest.kind != Kind::Classify {
        formats.push(json!({"type": "json_object"}));
    }
    [
        ("logprobs", vec![json!(false)]),
        ("top_logprobs", vec![json!(0)]),
        ("response_format", formats),
        ("tools", vec![json!([])]),
        ("functions", vec![json!([])]),
        ("tool_choice", vec![json!("none"), json!("auto")]),
        ("function_call", vec![json!("none"), json!("auto")]),
        ("logit_bias", vec![json!({})]),
        ("echo", vec![json!(false)]),
        ("suffix", vec![json!("")]),
    ]
}

impl RequestBody {
    pub fn parse(json: Value) -> Result<Self, HttpError> {
        if !json.is_object() {
            return Err(HttpError::invalid("the body is not a JSON object"));
        }
        serde_path_to_error::deserialize(json).map_err(HttpError::invalid)
    }

    pub fn streams(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn streams_usage(&self) -> bool {
        self.stream_options["include_usage"] == true
    }

    pub fn to_job(
        &self,
        manifest: &Manifest,
        format: PromptFormat,
        ranker: Option<Arc<Ranker>>,
    ) -> Result<CompletionJob, HttpError> {
        for (key, harmless) in unimplemented_keys(manifest) {
            if self.others.get(key).is_some_and(|value| !value.is_null() && !harmless.contains(value)) {
                return Err(HttpError::invalid_key(key, "is not implemented; leave it out"));
            }
        }
        let sampling = self.sampling()?;
        let prompts = manifest.head.prompts();
        let prompt = Prompt::index_for(format, prompts);
        let texts = if format == PromptFormat::Chat {
            vec![self.last_user_message()?]
        } else {
            self.prompt_texts(prompts)?
        };
        let n = self.n.unwrap_or(1);
        let choices = count_within("n", n, 1, MAX_CANDIDATES)?;
        let usual = ranker.as_ref().map_or(n, |ranker| ranker.best_of.max(n));
        let candidates = count_within("best_of", self.best_of.unwrap_or(usual), n, MAX_CANDIDATES)?;
        Ok(CompletionJob {
            texts,
            options: DecodeOptions { prompt, ..manifest.decode_options() },
            sampling,
            varies: ranker.is_some() && self.temperature.is_none(),
            ranker,
            choices,
            candidates,
            seed: self.seed.map_or_else(rand::random, i64::cast_unsigned),
        })
    }

    fn sampling(&self) -> Result<Sampling, HttpError> {
        let max_tokens = self.max_completion_tokens.or(self.max_tokens).unwrap_or(1 << 30);
        Ok(Sampling {
            temperature: within("temperature", self.temperature.unwrap_or(0.0), 0.0, 100.0)?,
            top_k: self.top_k.unwrap_or(0).max(0) as usize,
            top_p: within("top_p", self.top_p.unwrap_or(1.0), 0.0, 1.0)?,
            min_p: within("min_p", self.min_p.unwrap_or(0.0), 0.0, 1.0)?,
            presence_penalty: within("presence_penalty", self.presence_penalty.unwrap_or(0.0), -2.0, 2.0)?,
            frequency_penalty: within("frequency_penalty", self.frequency_penalty.unwrap_or(0.0), -2.0, 2.0)?,
            repetition_penalty: within(
                "repetition_penalty",
                self.repetition_penalty.unwrap_or(1.0),
                0.01,
                100.0,
            )?,
            stop: strings("stop", &self.stop)?,
            max_tokens: count_within("max_tokens", max_tokens, 1, u32::MAX)?,
        })
    }

    fn last_user_message(&self) -> Result<String, HttpError> {
        let mut messages = self.messages.as_array().into_iter().flatten();
        match messages.rfind(|message| message["role"] == "user") {
            Some(message) => Ok(message_text(&message["content"])),
            None => Err(HttpError::invalid("`messages` has no user message")),
        }
    }

    fn prompt_texts(&self, prompts: &[Prompt]) -> Result<Vec<String>, HttpError> {
        let given = strings("prompt", &self.prompt)?;
        if given.is_empty() {
            return Err(HttpError::invalid("there is no `prompt`"));
        }
        Ok(given.iter().map(|text| without_template(text, prompts).to_owned()).collect())
    }
}

/// A client may have put the text into the model's prompt itself.
fn without_template<'a>(text: &'a str, prompts: &[Prompt]) -> &'a str {
    let inside = |prompt: &Prompt| {
        let (before, after) = prompt.template.split_once("{text}")?;
        text.strip_prefix(before)?.strip_suffix(after)
    };
    prompts.iter().find_map(inside).unwrap_or(text)
}

fn within(name: &'static str, value: f32, least: f32, most: f32) -> Result<f32, HttpError> {
    if !(least..=most).contains(&value) {
        return Err(HttpError::invalid_key(name, format!("must be from {least} to {most}")));
    }
    Ok(value)
}

fn count_within(name: &'static str, count: u32, least: u32, most: u32) -> Result<usize, HttpError> {
    within(name, count as f32, least as f32, most as f32)?;
    Ok(count as usize)
}

/// A string or a list of strings. Nulls are passed over.
fn strings(name: &'static str, value: &Value) -> Result<Vec<String>, HttpError> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    let mut strings = Vec::new();
    for item in items {
        match item {
            Value::String(string) => strings.push(string.clone()),
            Value::Null => {}
            _ => return Err(HttpError::invalid_key(name, "is not a string or a list of strings")),
        }
    }
    Ok(strings)
}
