//! The answers that a task admits, learned from its training rows, and how an answer is spelled.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::row::{Answer, Field, Row};
use crate::text::offsets::{ValueSpan, ends_word, occurrences, starts_word, value_offsets};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
pub enum Schema {
    Label { labels: Vec<String> },
    Labels { labels: Vec<String> },
    Fields { fields: Vec<FieldRule> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldRule {
    pub name: String,
    pub values: Values,
    pub list: Listed,
}

/// The narrowest of these that every training value of the field fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    /// A stretch of the text that starts and ends at the edge of a word.
    Words,
    /// Any stretch of the text.
    Characters,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listed {
    Never,
    /// A list where there are several values, a string where there is one.
    Several,
    Always,
}

/// A stretch of an answer that is tokenized on its own.
pub enum Phrase {
    Fixed(String),
    /// An opening quote and a value. `spaced` unless, in the text, something other than a space precedes it.
    Value {
        text: String,
        spaced: bool,
    },
}

impl Schema {
    pub fn learn(rows: &[Row]) -> Self {
        match rows.first().map(|row| &row.answer) {
            Some(Answer::Label(_)) | None => Self::Label { labels: distinct_labels(rows) },
            Some(Answer::Labels(_)) => Self::Labels { labels: distinct_labels(rows) },
            Some(Answer::Fields(_)) => Self::Fields { fields: field_rules(rows) },
        }
    }

    /// Adds the labels or fields that only `earlier` has, if its answers take the same form.
    pub fn include(&mut self, earlier: &Self) {
        match (self, earlier) {
            (Self::Label { labels }, Self::Label { labels: more })
            | (Self::Labels { labels }, Self::Labels { labels: more }) => {
                labels.extend_from_slice(more);
                labels.sort();
                labels.dedup();
            }
            (Self::Fields { fields }, Self::Fields { fields: more }) => {
                fields.extend_from_slice(more);
                fields.sort_by(|a, b| a.name.cmp(&b.name));
                fields.dedup_by(|a, b| a.name == b.name);
            }
            _ => {}
        }
    }

    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Label { labels } | Self::Labels { labels } => labels.iter().map(String::as_str).collect(),
            Self::Fields { fields } => fields.iter().map(|rule| rule.name.as_str()).collect(),
        }
    }

    pub fn rule(&self, name: &str) -> Option<&FieldRule> {
        let Self::Fields { fields } = self else { return None };
        // They are in order, unless a manifest has been written by another hand.
        let sorted = fields.binary_search_by_key(&name, |rule| &rule.name).ok().map(|at| &fields[at]);
        sorted.or_else(|| fields.iter().find(|rule| rule.name == name))
    }

    pub fn is_list(&self, field: &Field) -> bool {
        field.values.len() > 1 || self.rule(&field.name).is_some_and(|rule| rule.list == Listed::Always)
    }

    /// Every fixed part that an answer can have, but for single characters.
    pub fn phrases(&self) -> Vec<String> {
        let names = self.names().into_iter();
        match self {
            Self::Label { labels } => labels.clone(),
            Self::Labels { .. } => names.map(quoted).collect(),
            Self::Fields { .. } => {
                names.map(key).chain(["\",", "\"}", "\"],", "\"]}"].map(String::from)).collect()
            }
        }
    }

    /// The answer as the model is trained to write it.
    pub fn spell(&self, text: &str, answer: &Answer) -> Vec<Phrase> {
        match answer {
            Answer::Label(label) => vec![fixed(label)],
            Answer::Labels(labels) => spell_labels(labels),
            Answer::Fields(fields) if fields.is_empty() => vec![fixed("{"), fixed("}")],
            Answer::Fields(fields) => self.spell_fields(text, fields.clone(), &value_offsets(text, answer)),
        }
    }

    /// Fields and values come in the order of the text, which a small model copies best.
    fn spell_fields(&self, text: &str, mut fields: Vec<Field>, spans: &[ValueSpan]) -> Vec<Phrase> {
        // A value that does not stand in the text comes last.
        let start = |name: &str, value: &str| {
            let span = spans.iter().find(|span| span.field == name && span.value == value);
            span.map_or(usize::MAX, |span| span.range.start)
        };
        for field in &mut fields {
            field.values.sort_by_key(|value| start(&field.name, value));
        }
        fields.sort_by_key(|field| (start(&field.name, &field.values[0]), field.name.clone()));

        let mut phrases = vec![fixed("{")];
        for (index, field) in fields.iter().enumerate() {
            let is_list = self.is_list(field);
            phrases.push(Phrase::Fixed(key(&field.name)));
            if is_list {
                phrases.push(fixed("["));
            }
            for (at, value) in field.values.iter().enumerate() {
                if at > 0 {
                    phrases.push(fixed("\","));
                }
                let before = text.get(..start(&field.name, value)).unwrap_or_default();
                let spaced = before.is_empty() || before.ends_with(' ');
                phrases.push(Phrase::Value { text: value.clone(), spaced });
            }
            let bracket = if is_list { "]" } else { "" };
            let separator = if index + 1 == fields.len() { '}' } else { ',' };
            phrases.push(Phrase::Fixed(format!("\"{bracket}{separator}")));
        }
        phrases
    }

    /// `None` for a malformed output: anything but a known label, or JSON of the known labels or fields.
    pub fn parse(&self, output: &str) -> Option<Answer> {
        match self {
            Self::Label { labels } => {
                labels.iter().find(|label| *label == output).cloned().map(Answer::Label)
            }
            Self::Labels { labels } => {
                let given: BTreeSet<String> = serde_json::from_str(output).ok()?;
                if !given.iter().all(|label| labels.contains(label)) {
                    return None;
                }
                Some(Answer::Labels(given.into_iter().collect()))
            }
            Self::Fields { .. } => self.parse_fields(output).map(Answer::Fields),
        }
    }

    fn parse_fields(&self, output: &str) -> Option<Vec<Field>> {
        let members: Map<String, Value> = serde_json::from_str(output).ok()?;
        let mut fields = Vec::new();
        for (name, value) in members {
            self.rule(&name)?;
            let values: Vec<String> = match value {
                Value::String(one) => vec![one],
                list => serde_json::from_value(list).ok()?,
            };
            if !values.is_empty() {
                let mut field = Field { name, values, ..Field::default() };
                field.list = self.is_list(&field);
                fields.push(field);
            }
        }
        Some(fields)
    }
}

fn fixed(text: &str) -> Phrase {
    Phrase::Fixed(text.into())
}

fn spell_labels(labels: &[String]) -> Vec<Phrase> {
    let mut phrases = vec![fixed("[")];
    for (at, label) in labels.iter().enumerate() {
        if at > 0 {
            phrases.push(fixed(","));
        }
        phrases.push(Phrase::Fixed(quoted(label)));
    }
    phrases.push(fixed("]"));
    phrases
}

fn distinct_labels(rows: &[Row]) -> Vec<String> {
    let names: BTreeSet<&str> =
        rows.iter().flat_map(|row| row.answer.items()).map(|(name, _)| name).collect();
    names.into_iter().map(str::to_owned).collect()
}

/// How the training rows use one field.
struct FieldUsage {
    values: Values,
    ever_several: bool,
    always_a_list: bool,
}

impl FieldUsage {
    const UNSEEN: Self = Self { values: Values::Words, ever_several: false, always_a_list: true };

    fn add(&mut self, text: &str, field: &Field) {
        for (at, value) in field.values.iter().enumerate() {
            let is_whole = |start: &usize| starts_word(text, *start) && ends_word(text, start + value.len());
            // Searching the text for each of its values is slow, and needed only where that could change the rule.
            let is_settled = match field.starts.get(at) {
                Some(start) => is_whole(start) || self.values >= Values::Characters,
                None => self.values == Values::Free,
            };
            if !is_settled {
                self.values = self.values.max(narrowest_fit(text, value));
            }
        }
        self.ever_several |= field.values.len() > 1;
        self.always_a_list &= field.list;
    }

    fn rule(&self, name: &str) -> FieldRule {
        let list = if self.always_a_list {
            Listed::Always
        } else if self.ever_several {
            Listed::Several
        } else {
            Listed::Never
        };
        FieldRule { name: name.into(), values: self.values, list }
    }
}

fn narrowest_fit(text: &str, value: &str) -> Values {
    match occurrences(text, value).first() {
        Some(range) if starts_word(text, range.start) && ends_word(text, range.end) => Values::Words,
        Some(_) => Values::Characters,
        None => Values::Free,
    }
}

fn field_rules(rows: &[Row]) -> Vec<FieldRule> {
    let mut usages: BTreeMap<&str, FieldUsage> = BTreeMap::new();
    for row in rows {
        let Answer::Fields(fields) = &row.answer else { continue };
        for field in fields {
            usages.entry(&field.name).or_insert(FieldUsage::UNSEEN).add(&row.text, field);
        }
    }
    usages.iter().map(|(name, usage)| usage.rule(name)).collect()
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn key(name: &str) -> String {
    quoted(name) + ":"
}
