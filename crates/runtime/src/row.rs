//! A labelled row, and the forms that an answer takes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::text::pieces;

/// Where a row starts in the user's file. In a table, it is the row as a spreadsheet counts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Line {
    Number(usize),
    /// `FILE:NUMBER`, where a split has several files.
    InFile(String),
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::InFile(location) => location.fmt(f),
        }
    }
}

/// The first few of some lines.
pub fn lines<'a>(lines: impl IntoIterator<Item = &'a Line>) -> String {
    numbered("line", lines)
}

/// The first few of some lines, or of a table's rows, as `noun` says.
pub fn numbered<'a>(noun: &str, lines: impl IntoIterator<Item = &'a Line>) -> String {
    const MOST_SHOWN: usize = 5;
    let mut shown: Vec<String> = lines.into_iter().take(MOST_SHOWN + 1).map(Line::to_string).collect();
    if let Some(one_too_many) = shown.get_mut(MOST_SHOWN) {
        *one_too_many = "...".into();
    }
    let plural = if shown.len() > 1 { "s" } else { "" };
    format!("{noun}{plural} {}", shown.join(", "))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub line: Line,
    pub text: String,
    pub answer: Answer,
    /// Its value in each of the task's `slices`. `Gold` keeps them by slice.
    #[serde(skip)]
    pub slices: Vec<String>,
}

impl Row {
    pub fn new(line: Line, text: String, answer: Answer) -> Self {
        Self { line, text, answer, slices: Vec::new() }
    }

    /// Without the marks between several texts.
    pub fn shown_text(&self) -> Cow<'_, str> {
        pieces::shown(&self.text)
    }

    pub fn folded(&self) -> String {
        folded(&self.text)
    }
}

/// A text with case and spacing folded, under which two rows count as the same.
pub fn folded(text: &str) -> String {
    pieces::shown(text).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

/// A row that is read but not trained on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAside {
    pub line: Line,
    pub reason: String,
}

/// What a text is labelled with, by a training row or by a model. All of a task's answers take the same form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Classification with one label a text.
    Label(String),
    /// Classification with any number of labels a text. They are sorted and distinct.
    Labels(Vec<String>),
    /// Extraction: the fields that have a value in this text, which may be none.
    Fields(Vec<Field>),
    /// A joint task's label and fields.
    Record {
        /// Absent only where a model has withheld it for its low score.
        label: Option<String>,
        /// Those that have a value in this text.
        fields: Vec<Field>,
    },
}

impl Answer {
    /// The label, where a text has one.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Label(label) => Some(label),
            Self::Record { label, .. } => label.as_deref(),
            Self::Labels(_) | Self::Fields(_) => None,
        }
    }

    /// The fields that have a value. `None` for a classifier's answer.
    pub fn fields(&self) -> Option<&[Field]> {
        match self {
            Self::Fields(fields) | Self::Record { fields, .. } => Some(fields),
            Self::Label(_) | Self::Labels(_) => None,
        }
    }

    #[doc(hidden)]
    pub fn fields_mut(&mut self) -> Option<&mut Vec<Field>> {
        match self {
            Self::Fields(fields) | Self::Record { fields, .. } => Some(fields),
            Self::Label(_) | Self::Labels(_) => None,
        }
    }

    /// What is scored: (label, "") or (field, value), sorted.
    pub fn items(&self) -> Vec<(&str, &str)> {
        self.items_with_offsets().into_iter().map(|(name, value, _)| (name, value)).collect()
    }

    /// Those of [`items`](Self::items) that cannot be copied from `text`: each label, and each value that is not in it.
    #[doc(hidden)]
    pub fn items_outside(&self, text: &str) -> Vec<(&str, &str)> {
        let is_outside = |(_, value, start): &(&str, &str, Option<usize>)| {
            value.is_empty() || (start.is_none() && !text.contains(value))
        };
        self.items_with_offsets()
            .into_iter()
            .filter(is_outside)
            .map(|(name, value, _)| (name, value))
            .collect()
    }

    /// As [`items`](Self::items), with the byte at which each value starts where that is known.
    pub fn items_with_offsets(&self) -> Vec<(&str, &str, Option<usize>)> {
        let mut items = Vec::from_iter(self.label().map(|label| (label, "", None)));
        if let Self::Labels(labels) = self {
            items.extend(labels.iter().map(|label| (label.as_str(), "", None)));
        }
        for field in self.fields().unwrap_or_default() {
            for (at, value) in field.values.iter().enumerate() {
                items.push((field.name.as_str(), value.as_str(), field.starts.get(at).copied()));
            }
        }
        items.sort_unstable();
        items
    }
}

/// One field of an extraction, with all of its values in one text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// As the training rows name it, such as `city`.
    pub name: String,
    /// What was extracted. Never empty.
    pub values: Vec<String>,
    /// JSON writes the values as a list, even when there is only one.
    pub list: bool,
    /// The byte of the text at which each value starts. Empty for values that were generated, or chosen from a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<usize>,
}

impl Field {
    /// Gathers labelled spans into a field for each label, in the order of the text.
    ///
    /// # Panics
    ///
    /// The ranges are bytes of `text`. One that lies outside it, or cuts a character, panics.
    pub fn of_spans<S: AsRef<str>>(text: &str, mut spans: Vec<(S, Range<usize>)>) -> Vec<Self> {
        spans.sort_by(|(a_name, a), (b_name, b)| (a.start, a_name.as_ref()).cmp(&(b.start, b_name.as_ref())));
        let mut fields: Vec<Self> = Vec::new();
        let mut places: HashMap<&str, usize> = HashMap::new();
        for (name, range) in &spans {
            let name = name.as_ref();
            let at = *places.entry(name).or_insert(fields.len());
            if at == fields.len() {
                fields.push(Self { name: name.into(), ..Self::default() });
            }
            let field = &mut fields[at];
            field.starts.push(range.start);
            field.values.push(text[range.clone()].into());
            field.list = field.values.len() > 1;
        }
        fields
    }
}
