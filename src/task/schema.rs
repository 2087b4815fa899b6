//! The answers that a task admits, learned from its training rows, and how an answer is spelled.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::places::{ends_word, occurrences, places, starts_word};
use crate::data::{Answer, Field, Row};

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
        let labels = || {
            let names: BTreeSet<&str> =
                rows.iter().flat_map(|row| row.answer.items()).map(|(name, _)| name).collect();
            names.into_iter().map(str::to_owned).collect()
        };
        match rows.first().map(|row| &row.answer) {
            Some(Answer::Label(_)) | None => Self::Label { labels: labels() },
            Some(Answer::Labels(_)) => Self::Labels { labels: labels() },
            Some(Answer::Fields(_)) => Self::Fields { fields: field_rules(rows) },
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
        fields.iter().find(|rule| rule.name == name)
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

    /// The answer as the model is taught to write it. Fields and values come in the order of the text, which a
    /// small model copies best.
    pub fn spell(&self, text: &str, answer: &Answer) -> Vec<Phrase> {
        let fixed = |text: &str| Phrase::Fixed(text.into());
        match answer {
            Answer::Label(label) => vec![fixed(label)],
            Answer::Labels(labels) => {
                let items = labels.iter().flat_map(|label| [fixed(","), fixed(&quoted(label))]).skip(1);
                [fixed("[")].into_iter().chain(items).chain([fixed("]")]).collect()
            }
            Answer::Fields(fields) if fields.is_empty() => vec![fixed("{"), fixed("}")],
            Answer::Fields(fields) => {
                let places = places(text, answer);
                let start = |name: &str, value: &str| {
                    let place = places.iter().find(|place| (place.0, place.1) == (name, value));
                    place.map_or(usize::MAX, |place| place.2.start)
                };
                let mut fields = fields.clone();
                fields
                    .iter_mut()
                    .for_each(|field| field.values.sort_by_key(|value| start(&field.name, value)));
                fields.sort_by_key(|field| (start(&field.name, &field.values[0]), field.name.clone()));
                let mut phrases = vec![fixed("{")];
                for (number, field) in (1..).zip(&fields) {
                    phrases.push(fixed(&key(&field.name)));
                    phrases.extend(self.is_list(field).then(|| fixed("[")));
                    for (at, value) in field.values.iter().enumerate() {
                        let spaced = text
                            .get(..start(&field.name, value))
                            .is_none_or(|before| before.is_empty() || before.ends_with(' '));
                        phrases.extend((at > 0).then(|| fixed("\",")));
                        phrases.push(Phrase::Value { text: value.clone(), spaced });
                    }
                    let bracket = if self.is_list(field) { "]" } else { "" };
                    phrases.push(fixed(&format!(
                        "\"{bracket}{}",
                        if number == fields.len() { '}' } else { ',' }
                    )));
                }
                phrases
            }
        }
    }

    /// `None` for a malformed reply: anything but a known label, or JSON of the known labels or fields.
    pub fn parse(&self, reply: &str) -> Option<Answer> {
        match self {
            Self::Label { labels } => labels.iter().find(|label| *label == reply).cloned().map(Answer::Label),
            Self::Labels { labels } => {
                let given: BTreeSet<String> = serde_json::from_str(reply).ok()?;
                given
                    .iter()
                    .all(|label| labels.contains(label))
                    .then(|| Answer::Labels(given.into_iter().collect()))
            }
            Self::Fields { .. } => {
                let mut fields = Vec::new();
                for (name, value) in serde_json::from_str::<serde_json::Map<String, Value>>(reply).ok()? {
                    self.rule(&name)?;
                    let values = if let Value::String(one) = value {
                        vec![one]
                    } else {
                        serde_json::from_value(value).ok()?
                    };
                    let field = Field { name, values, ..Field::default() };
                    fields.extend(
                        (!field.values.is_empty()).then(|| Field { list: self.is_list(&field), ..field }),
                    );
                }
                Some(Answer::Fields(fields))
            }
        }
    }
}

fn field_rules(rows: &[Row]) -> Vec<FieldRule> {
    // For each field: its values, whether any row has several, and whether every row has a list.
    let mut seen: BTreeMap<&str, (Values, bool, bool)> = BTreeMap::new();
    for row in rows {
        let Answer::Fields(fields) = &row.answer else { continue };
        for field in fields {
            let (values, several, always) = seen.entry(&field.name).or_insert((Values::Words, false, true));
            for value in &field.values {
                *values = (*values).max(match occurrences(&row.text, value).first() {
                    Some(range) if starts_word(&row.text, range.start) && ends_word(&row.text, range.end) => {
                        Values::Words
                    }
                    Some(_) => Values::Characters,
                    None => Values::Free,
                });
            }
            *several |= field.values.len() > 1;
            *always &= field.list;
        }
    }
    let rule = |(name, (values, several, always)): (&str, _)| {
        let list = match (always, several) {
            (true, _) => Listed::Always,
            (false, true) => Listed::Several,
            (false, false) => Listed::Never,
        };
        FieldRule { name: name.into(), values, list }
    };
    seen.into_iter().map(rule).collect()
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn key(name: &str) -> String {
    quoted(name) + ":"
}
