//! What a model made of one text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use web_time::Instant;

use crate::row::{Answer, Field};
use crate::text::offsets::{ValueSpan, occurrences};

/// What a model made of one text: its answer, how sure it is, and what the answer cost.
///
/// [`given`](Self::given) is the answer to act on, and [`to_json`](Self::to_json) is what `toolkit predict` prints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Prediction {
    /// The model's best answer, even where it `abstained`. Absent exactly when there is an `error`.
    pub answer: Option<Answer>,
    /// Why there is no answer, such as a generator's output that does not fit the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What a generator wrote. Empty for the other heads.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The probability of each label in the answer, or of a record's label. Empty for an answer of fields.
    pub scores: BTreeMap<String, f64>,
    /// Each value that an extractor found, with its score and its standard form. Those that it withheld are here too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Extracted>,
    /// How sure the model is of the least certain part of its answer, from 0 to 1.
    pub confidence: Option<f64>,
    /// How unlike the training rows the text is, from 0 to 1: the share of held-out rows that were more like them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub novelty: Option<f64>,
    /// The answer's score is too low, or its novelty too high, for it to be given.
    pub abstained: bool,
    /// The text was cut to `max_length`, or the answer was closed at `max_answer`.
    pub truncated: bool,
    /// The tokens that the model read: the text's, and those of the prompt around it.
    pub prompt_tokens: usize,
    /// The tokens that a generator wrote, without the one that ends the answer.
    pub output_tokens: usize,
    /// Tokens that the model chose, as against those that the constraint forced.
    pub chosen_tokens: usize,
    /// Milliseconds to the first token. For a head that answers in one pass, this is `latency_ms`.
    pub ttft_ms: Option<f64>,
    /// Milliseconds to the whole answer.
    pub latency_ms: f64,
    /// The raw logits of each choice among the task's classes, by the byte at which its word starts. Those of the whole
    /// text are at 0 for a label head, and at the text's end for a spans head.
    #[doc(hidden)]
    #[serde(skip)]
    pub logits: Vec<(usize, Vec<f32>)>,
}

/// One value of a field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extracted {
    /// The field's name.
    pub field: String,
    /// As the text has it, or as the field's list of choices does.
    pub text: String,
    /// The byte of the text at which it starts. Absent for a value that was chosen or generated.
    pub start: Option<usize>,
    /// The probability that it is right. A generator gives none.
    pub score: Option<f64>,
    /// For a typed or chosen field: the value in standard form, or why it cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standard: Option<Result<Value, String>>,
    /// Its score is too low, or the text's novelty too high, so the answer lacks it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
}

impl Extracted {
    /// The fields of those that are not withheld, in the order of their first values.
    pub(crate) fn gather(values: &[Self]) -> Vec<Field> {
        let mut fields: Vec<Field> = Vec::new();
        for value in values.iter().filter(|value| !value.withheld) {
            let at = fields.iter().position(|field| field.name == value.field).unwrap_or(fields.len());
            if at == fields.len() {
                fields.push(Field { name: value.field.clone(), ..Field::default() });
            }
            let field = &mut fields[at];
            field.values.push(value.text.clone());
            field.starts.extend(value.start);
            field.list = field.values.len() > 1;
        }
        fields
    }

    fn span(&self) -> Option<ValueSpan<'_>> {
        let start = self.start?;
        Some(ValueSpan { field: &self.field, value: &self.text, range: start..start + self.text.len() })
    }

    /// `None` for a field without a type.
    fn standard_json(&self, is_chosen: bool) -> Option<Value> {
        let mut json = match self.standard.as_ref()? {
            Ok(value) => json!({"value": value}),
            Err(reason) => json!({"value": null, "reason": reason}),
        };
        if !is_chosen {
            json["text"] = self.text.as_str().into();
        }
        if let Some(score) = self.score {
            json["score"] = score.into();
        }
        Some(json)
    }
}

pub fn elapsed_ms(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

impl Prediction {
    /// A prediction with no answer, and `error` as the reason.
    pub fn failed(error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::default() }
    }

    /// The answer to act on: none if there was an error, or if the model abstained.
    pub fn given(&self) -> Option<&Answer> {
        if self.abstained { None } else { self.answer.as_ref() }
    }

    /// Whether it abstains, on the whole answer or on a record's label.
    #[doc(hidden)]
    pub fn withholds_answer(&self) -> bool {
        self.abstained || matches!(self.answer, Some(Answer::Record { label: None, .. }))
    }

    /// Puts all that was withheld back in the answer.
    #[doc(hidden)]
    pub fn give_guesses(&mut self) {
        self.abstained = false;
        if let Some(Answer::Record { label, .. }) = &mut self.answer {
            *label = self.scores.keys().next().cloned();
        }
        if let Some(fields) =
            self.answer.as_mut().and_then(Answer::fields_mut).filter(|_| !self.values.is_empty())
        {
            self.values.iter_mut().for_each(|value| value.withheld = false);
            *fields = Extracted::gather(&self.values);
        }
    }

    /// As `toolkit predict` prints it. `text` must be the text that was predicted on.
    pub fn to_json(&self, text: &str) -> Value {
        let mut json = match &self.answer {
            None => return json!({"error": self.error}),
            Some(Answer::Label(_)) if self.abstained => self.guess_json(),
            Some(Answer::Label(label)) => json!({"label": label, "score": self.scores.get(label)}),
            Some(Answer::Labels(labels)) => json!({"labels": labels, "scores": self.scores}),
            Some(Answer::Fields(_)) if self.abstained => json!({"abstained": true}),
            Some(Answer::Fields(_)) => json!({}),
            Some(Answer::Record { label: Some(label), .. }) if !self.abstained => {
                json!({"label": label, "score": self.scores.get(label)})
            }
            Some(Answer::Record { .. }) => self.guess_json(),
        };
        if let Some(fields) = self.answer.as_ref().and_then(Answer::fields) {
            self.add_values(&mut json, text, if self.abstained { &[] } else { fields });
        }
        if let Some(novelty) = self.novelty {
            json["novelty"] = novelty.into();
        }
        if self.truncated {
            json["truncated"] = true.into();
        }
        json
    }

    fn guess_json(&self) -> Value {
        let (guess, score) = self.scores.first_key_value().unzip();
        json!({"label": null, "abstained": true, "guess": guess, "score": score})
    }

    fn add_values(&self, json: &mut Value, text: &str, fields: &[Field]) {
        json["fields"] = fields_json(fields).into();
        let (withheld, given): (Vec<&Extracted>, Vec<&Extracted>) =
            self.values.iter().partition(|value| value.withheld);
        if given.iter().any(|value| value.score.is_some()) {
            json["spans"] = scored_spans(text, &given).into();
        } else if let Some(spans) = unambiguous_spans(text, &Answer::Fields(fields.to_vec())) {
            json["spans"] = spans_json(text, &spans).into();
        }
        let mut standard: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
        for value in &given {
            let is_chosen = value.score.is_some() && value.start.is_none();
            if let Some(read) = value.standard_json(is_chosen) {
                standard.entry(&value.field).or_default().push(read);
            }
        }
        for field in fields {
            let Some(mut read) = standard.remove(field.name.as_str()) else { continue };
            json["values"][&field.name] = if field.list { read.into() } else { read.remove(0) };
        }
        if !withheld.is_empty() {
            let chosen = withheld.iter().filter(|value| value.start.is_none());
            let chosen =
                chosen.map(|value| json!({"label": value.field, "guess": value.text, "score": value.score}));
            json["withheld"] = scored_spans(text, &withheld).into_iter().chain(chosen).collect();
        }
    }

    /// Without its timings and logits, so that the same answers are stored as the same bytes.
    pub fn without_times(self) -> Self {
        Self { ttft_ms: None, latency_ms: 0.0, logits: Vec::new(), ..self }
    }

    /// A label or spans head's whole answer is its first token.
    pub(crate) fn answered_at_once(self, began: Instant) -> Self {
        let latency_ms = elapsed_ms(began);
        Self { ttft_ms: Some(latency_ms), latency_ms, ..self }
    }
}

impl Answer {
    /// As a labelled row has it: `label`, `labels`, and `fields` with `spans`, whose offsets count code points.
    /// `text` must be the text that this answers.
    ///
    /// A generated value has no offsets of its own, so there are `spans` only if each such value stands in the
    /// text exactly once.
    pub fn to_json(&self, text: &str) -> Value {
        let fields = match self {
            Self::Label(label) => return json!({"label": label}),
            Self::Labels(labels) => return json!({"labels": labels}),
            Self::Fields(fields) | Self::Record { fields, .. } => fields,
        };
        let mut json = json!({});
        if let Self::Record { label, .. } = self {
            json["label"] = json!(label);
        }
        json["fields"] = fields_json(fields).into();
        if let Some(spans) = unambiguous_spans(text, self) {
            json["spans"] = spans_json(text, &spans).into();
        }
        json
    }
}

fn fields_json(fields: &[Field]) -> Map<String, Value> {
    let mut json = Map::new();
    for field in fields {
        let value = if field.list { json!(field.values) } else { json!(field.values[0]) };
        json.insert(field.name.clone(), value);
    }
    json
}

/// Every value's span in the order of the text, unless the offsets of one are in doubt.
fn unambiguous_spans<'a>(text: &str, answer: &'a Answer) -> Option<Vec<ValueSpan<'a>>> {
    let mut spans = Vec::new();
    for (field, value, start) in
        answer.items_with_offsets().into_iter().filter(|(_, value, _)| !value.is_empty())
    {
        let start = start.or_else(|| only_occurrence(text, value))?;
        spans.push(ValueSpan { field, value, range: start..start + value.len() });
    }
    spans.sort_unstable_by_key(|span| (span.range.start, span.field, span.value));
    Some(spans)
}

/// Those of `values` that stand in the text. They are in its order.
fn scored_spans(text: &str, values: &[&Extracted]) -> Vec<Value> {
    let (spans, scores): (Vec<ValueSpan>, Vec<Option<f64>>) =
        values.iter().filter_map(|value| Some((value.span()?, value.score))).unzip();
    let mut json = spans_json(text, &spans);
    for (span, score) in json.iter_mut().zip(scores) {
        span["score"] = json!(score);
    }
    json
}

fn only_occurrence(text: &str, value: &str) -> Option<usize> {
    match occurrences(text, value).as_slice() {
        [only] => Some(only.start),
        _ => None,
    }
}

/// `spans` are in the order of the text, so its code points are counted once.
fn spans_json(text: &str, spans: &[ValueSpan]) -> Vec<Value> {
    let mut json = Vec::new();
    let mut counted_bytes = 0;
    let mut start = 0;
    for span in spans {
        start += text[counted_bytes..span.range.start].chars().count();
        counted_bytes = span.range.start;
        let end = start + span.value.chars().count();
        json.push(json!({"start": start, "end": end, "label": span.field}));
    }
    json
}

impl From<Option<Answer>> for Prediction {
    fn from(answer: Option<Answer>) -> Self {
        Self { answer, ..Self::default() }
    }
}
