//! What a model made of one text.

use std::collections::BTreeMap;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::places::occurrences;
use crate::data::{Answer, Field};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// Absent exactly when there is an `error`.
    pub answer: Option<Answer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What a generator wrote.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The probability of each label in the answer.
    pub scores: BTreeMap<String, f64>,
    /// How sure the model is of the least certain part of its answer.
    pub confidence: Option<f64>,
    /// The answer's score is too low for it to be given.
    pub abstained: bool,
    /// The text was cut to `max_length`, or the answer was closed at `max_answer`.
    pub truncated: bool,
    pub prompt_tokens: usize,
    pub output_tokens: usize,
    /// Tokens that the model chose, as against those that the constraint forced.
    pub chosen_tokens: usize,
    pub ttft_ms: Option<f64>,
    pub latency_ms: f64,
    /// For each choice among the task's classes: the byte of the text that it is about, and the raw logits.
    #[serde(skip)]
    pub logits: Vec<(usize, Vec<f32>)>,
}

pub fn elapsed_ms(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

impl Reply {
    pub fn failed(error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::default() }
    }

    /// The answer that the user gets.
    pub fn given(&self) -> Option<&Answer> {
        self.answer.as_ref().filter(|_| !self.abstained)
    }

    /// As `predict` prints it.
    pub fn to_json(&self, text: &str) -> Value {
        let mut json = match &self.answer {
            None => return json!({"error": self.error}),
            Some(Answer::Label(label)) if self.abstained => {
                json!({"label": null, "abstained": true, "guess": label, "score": self.scores.get(label)})
            }
            Some(Answer::Label(label)) => json!({"label": label, "score": self.scores.get(label)}),
            Some(Answer::Labels(labels)) => json!({"labels": labels, "scores": self.scores}),
            Some(fields) => fields.to_json(text),
        };
        if self.truncated {
            json["truncated"] = true.into();
        }
        json
    }

    /// For keeping: the same answers then give the same bytes.
    pub fn without_times(self) -> Self {
        Self { ttft_ms: None, latency_ms: 0.0, logits: Vec::new(), ..self }
    }

    /// A label or spans head's whole answer is its first token.
    pub(super) fn answered_at_once(self, began: Instant) -> Self {
        let latency_ms = elapsed_ms(began);
        Self { ttft_ms: Some(latency_ms), latency_ms, ..self }
    }
}

impl Answer {
    /// As a row has it. A generated value has no place of its own, so it gets offsets only if it stands once.
    pub fn to_json(&self, text: &str) -> Value {
        let fields = match self {
            Self::Label(label) => return json!({"label": label}),
            Self::Labels(labels) => return json!({"labels": labels}),
            Self::Fields(fields) => fields,
        };
        let value = |field: &Field| {
            (field.name.clone(), if field.list { json!(field.values) } else { json!(field.values[0]) })
        };
        let mut json = json!({"fields": fields.iter().map(value).collect::<Map<_, _>>()});
        let only = |value| <[_; 1]>::try_from(occurrences(text, value)).ok().map(|[place]| place.start);
        let placed = self
            .placed_items()
            .into_iter()
            .map(|(name, value, start)| Some((start.or_else(|| only(value))?, name, value)));
        if let Some(mut placed) = placed.collect::<Option<Vec<_>>>() {
            placed.sort_unstable();
            let (mut byte, mut start) = (0, 0);
            let span = |(at, label, value): (usize, &str, &str)| {
                start += text[std::mem::replace(&mut byte, at)..at].chars().count();
                json!({"start": start, "end": start + value.chars().count(), "label": label})
            };
            json["spans"] = placed.into_iter().map(span).collect();
        }
        json
    }
}

#[cfg(test)]
impl From<Option<Answer>> for Reply {
    fn from(answer: Option<Answer>) -> Self {
        Self { answer, ..Self::default() }
    }
}
