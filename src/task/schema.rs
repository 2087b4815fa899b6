//! The answers that a task admits, learned from its training rows, and how an answer is spelled.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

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

    fn is_list(&self, field: &Field) -> bool {
        field.values.len() > 1 || self.rule(&field.name).is_some_and(|rule| rule.list == Listed::Always)
    }

    /// The answer as the model is taught to write it, in pieces that are tokenized one by one. Fields and
    /// values come in the order of the text, which a small model copies best.
    pub fn spell(&self, text: &str, answer: &Answer) -> Vec<String> {
        match answer {
            Answer::Label(label) => vec![label.clone()],
            Answer::Labels(labels) => {
                let items = labels.iter().enumerate().map(|(at, label)| list_item(label, at == 0));
                ["[".to_owned()].into_iter().chain(items).chain(["]".to_owned()]).collect()
            }
            Answer::Fields(fields) => {
                let position = |value: &str| locate(text, value).map_or(usize::MAX, |range| range.start);
                let mut fields = fields.clone();
                fields.iter_mut().for_each(|field| field.values.sort_by_key(|value| position(value)));
                fields.sort_by_key(|field| (position(&field.values[0]), field.name.clone()));
                let members = fields.iter().map(|field| {
                    let values =
                        field.values.iter().map(|value| quoted(value)).collect::<Vec<_>>().join(", ");
                    let values = if self.is_list(field) { format!("[{values}]") } else { values };
                    format!("{}: {values}", quoted(&field.name))
                });
                vec![format!("{{{}}}", members.collect::<Vec<_>>().join(", "))]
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
                    let field = Field { name, values, list: false };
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
                *values = (*values).max(match locate(&row.text, value) {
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

pub fn list_item(label: &str, first: bool) -> String {
    format!("{}{}", if first { "" } else { ", " }, quoted(label))
}

/// Where `value` stands in `text`, in bytes: as whole words, or failing that, anywhere.
pub fn occurrences(text: &str, value: &str) -> Vec<Range<usize>> {
    let starts = text.char_indices().map(|(at, _)| at).filter(|at| text[*at..].starts_with(value));
    let (whole, partial): (Vec<_>, Vec<_>) = starts
        .map(|at| at..at + value.len())
        .partition(|range| starts_word(text, range.start) && ends_word(text, range.end));
    if whole.is_empty() { partial } else { whole }
}

fn locate(text: &str, value: &str) -> Option<Range<usize>> {
    occurrences(text, value).into_iter().next()
}

pub fn starts_word(text: &str, at: usize) -> bool {
    text[at..].starts_with(|next: char| !next.is_whitespace()) && !inside_word(text, at)
}

pub fn ends_word(text: &str, at: usize) -> bool {
    text[..at].ends_with(|last: char| !last.is_whitespace()) && !inside_word(text, at)
}

/// A word is a run of letters or a run of digits. Scripts that write no spaces have an edge at every character.
fn inside_word(text: &str, at: usize) -> bool {
    let spaced_letter = |c: char| c.is_alphabetic() && !matches!(c, '\u{e00}'..='\u{109f}' | '\u{2e80}'..);
    let (Some(last), Some(next)) = (text[..at].chars().next_back(), text[at..].chars().next()) else {
        return false;
    };
    (spaced_letter(last) && spaced_letter(next)) || (last.is_numeric() && next.is_numeric())
}
