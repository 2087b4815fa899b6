//! The answers that a task admits, learned from its training rows, and how an answer is spelled.

mod field_rule;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::field_rule::{FieldRule, Listed, Values};
use crate::columns::Kind;
use crate::row::{Answer, Field, Row, folded};
use crate::text::offsets::{ValueSpan, in_other_case, value_offsets};
use crate::typed::FieldType;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "lowercase")]
pub enum Schema {
    Label { labels: Vec<String> },
    Labels { labels: Vec<String> },
    Fields { fields: Vec<FieldRule> },
    Record { labels: Vec<String>, fields: Vec<FieldRule> },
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
        Self::learn_typed(rows, &BTreeMap::new())
    }

    /// A field that `types` names is copied or chosen as its type says, whatever its values show.
    pub fn learn_typed(rows: &[Row], types: &BTreeMap<String, FieldType>) -> Self {
        let labels = || distinct_labels(rows);
        let fields = || FieldRule::learn_all(rows, types);
        match rows.first().map(|row| &row.answer) {
            Some(Answer::Label(_)) | None => Self::Label { labels: labels() },
            Some(Answer::Labels(_)) => Self::Labels { labels: labels() },
            Some(Answer::Fields(_)) => Self::Fields { fields: fields() },
            Some(Answer::Record { .. }) => Self::Record { labels: labels(), fields: fields() },
        }
    }

    /// Adds the labels, fields and choices that only `earlier` has, if its answers take the same form.
    pub fn include(&mut self, earlier: &Self) {
        if std::mem::discriminant(self) != std::mem::discriminant(earlier) {
            return;
        }
        if let Self::Label { labels } | Self::Labels { labels } | Self::Record { labels, .. } = self {
            labels.extend_from_slice(earlier.labels());
            labels.sort();
            labels.dedup();
        }
        if let Self::Fields { fields } | Self::Record { fields, .. } = self {
            for rule in fields.iter_mut().filter(|rule| rule.is_chosen()) {
                rule.choices.extend(earlier.rule(&rule.name).into_iter().flat_map(|old| old.choices.clone()));
                if rule.list == Listed::Never {
                    rule.list = earlier.rule(&rule.name).map_or(rule.list, |old| old.list);
                }
                rule.choices.sort_by_cached_key(|choice| folded(choice));
                rule.choices.dedup_by_key(|choice| folded(choice));
            }
            fields.extend_from_slice(earlier.rules());
            fields.sort_by(|a, b| a.name.cmp(&b.name));
            fields.dedup_by(|a, b| a.name == b.name);
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Label { .. } | Self::Labels { .. } => Kind::Classify,
            Self::Fields { .. } => Kind::Extract,
            Self::Record { .. } => Kind::Joint,
        }
    }

    pub fn labels(&self) -> &[String] {
        match self {
            Self::Label { labels } | Self::Labels { labels } | Self::Record { labels, .. } => labels,
            Self::Fields { .. } => &[],
        }
    }

    pub fn rules(&self) -> &[FieldRule] {
        match self {
            Self::Fields { fields } | Self::Record { fields, .. } => fields,
            Self::Label { .. } | Self::Labels { .. } => &[],
        }
    }

    /// The labels, and then the fields.
    pub fn names(&self) -> Vec<&str> {
        let fields = self.rules().iter().map(|rule| &rule.name);
        self.labels().iter().chain(fields).map(String::as_str).collect()
    }

    pub fn rule(&self, name: &str) -> Option<&FieldRule> {
        let fields = self.rules();
        // They are in order, unless a manifest has been written by another hand.
        let sorted = fields.binary_search_by_key(&name, |rule| &rule.name).ok().map(|at| &fields[at]);
        sorted.or_else(|| fields.iter().find(|rule| rule.name == name))
    }

    pub fn is_chosen(&self, field: &str) -> bool {
        self.rule(field).is_some_and(FieldRule::is_chosen)
    }

    /// The part of a row's answer that is copied: its fields but for those chosen from a list, in the text's own case.
    pub fn copied(&self, row: &Row) -> Answer {
        let fields = row.answer.fields().unwrap_or_default().iter();
        let mut fields: Vec<Field> = fields.filter(|field| !self.is_chosen(&field.name)).cloned().collect();
        let unplaced =
            fields.iter_mut().filter(|field| field.starts.is_empty()).flat_map(|field| &mut field.values);
        for value in unplaced.filter(|value| !row.text.contains(value.as_str())) {
            if let Some(spelled) = in_other_case(&row.text, value) {
                *value = spelled.into();
            }
        }
        Answer::Fields(fields)
    }

    /// Gives each chosen value the spelling of its list, where the two differ only in case or spacing.
    pub fn respell_choices(&self, rows: &mut [Row]) {
        let mut spellings = BTreeMap::new();
        for rule in self.rules() {
            spellings.extend(rule.choices.iter().map(|choice| ((rule.name.clone(), folded(choice)), choice)));
        }
        let fields = rows.iter_mut().filter_map(|row| row.answer.fields_mut()).flatten();
        for field in fields.filter(|field| self.is_chosen(&field.name)) {
            field.starts.clear();
            for value in &mut field.values {
                if let Some(choice) = spellings.get(&(field.name.clone(), folded(value))) {
                    value.clone_from(choice);
                }
            }
        }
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
            Self::Fields { .. } | Self::Record { .. } => {
                names.map(key).chain(["\",", "\"}", "\"],", "\"]}"].map(String::from)).collect()
            }
        }
    }

    /// The answer as the model is trained to write it.
    pub fn spell(&self, text: &str, answer: &Answer) -> Vec<Phrase> {
        match answer {
            Answer::Label(label) => vec![fixed(label)],
            Answer::Labels(labels) => spell_labels(labels),
            Answer::Fields(fields) | Answer::Record { fields, .. } => {
                self.spell_fields(text, fields.clone(), &value_offsets(text, answer))
            }
        }
    }

    /// Fields and values come in the order of the text, which a small model copies best.
    fn spell_fields(&self, text: &str, mut fields: Vec<Field>, spans: &[ValueSpan]) -> Vec<Phrase> {
        if fields.is_empty() {
            return vec![fixed("{"), fixed("}")];
        }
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
            Self::Record { .. } => None,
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
    let items = rows.iter().flat_map(|row| row.answer.items());
    let names: BTreeSet<&str> = items.filter(|(_, value)| value.is_empty()).map(|(name, _)| name).collect();
    names.into_iter().map(str::to_owned).collect()
}

pub fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}

pub fn key(name: &str) -> String {
    quoted(name) + ":"
}
