//! Labelled files in, typed rows out. No type is guessed and no row is passed over in silence.

mod columns;
mod dialects;
pub mod encoding;
mod forms;
pub mod limits;
mod reading;
mod spans;
mod split;
mod summary;
mod survey;
mod words;

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use dialects::message_text;
pub use forms::Record;
pub use reading::{Columns, Labelled, Reading, Unlabelled};
pub use split::split;
pub use summary::Summary;
pub use survey::survey;
pub(crate) use words::words;
pub use words::{Form, Kind, Offsets};

/// Where a row starts in the user's file.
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
            Self::InFile(place) => place.fmt(f),
        }
    }
}

/// The first few of some lines.
pub fn lines<'a>(lines: impl IntoIterator<Item = &'a Line>) -> String {
    let mut shown: Vec<String> = lines.into_iter().take(6).map(Line::to_string).collect();
    shown.iter_mut().skip(5).for_each(|last| *last = "...".into());
    format!("line{} {}", if shown.len() > 1 { "s" } else { "" }, shown.join(", "))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub line: Line,
    pub text: String,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Label(String),
    /// Sorted and distinct.
    Labels(Vec<String>),
    Fields(Vec<Field>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// Never empty.
    pub values: Vec<String>,
    /// Written as a list, even when it has one value.
    pub list: bool,
    /// The byte of the text at which each value starts, or none if that is not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub starts: Vec<usize>,
}

impl Field {
    /// Gathers spans of `text`, in bytes, by their labels.
    pub fn of_spans<S: AsRef<str>>(text: &str, mut spans: Vec<(S, Range<usize>)>) -> Vec<Self> {
        spans.sort_by(|a, b| (a.1.start, a.0.as_ref()).cmp(&(b.1.start, b.0.as_ref())));
        let mut fields: Vec<Self> = Vec::new();
        for (name, range) in spans {
            let at = fields.iter().position(|field| field.name == name.as_ref()).unwrap_or_else(|| {
                fields.push(Self { name: name.as_ref().into(), ..Self::default() });
                fields.len() - 1
            });
            fields[at].list = !fields[at].values.is_empty();
            fields[at].starts.push(range.start);
            fields[at].values.push(text[range].into());
        }
        fields
    }
}

/// A row that is read but not trained on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAside {
    pub line: Line,
    pub reason: String,
}

impl Answer {
    /// What is scored: (label, "") or (field, value), sorted.
    pub fn items(&self) -> Vec<(&str, &str)> {
        self.placed_items().into_iter().map(|(name, value, _)| (name, value)).collect()
    }

    /// The same, with the byte at which each value starts where that is known.
    pub fn placed_items(&self) -> Vec<(&str, &str, Option<usize>)> {
        let mut items = Vec::new();
        match self {
            Self::Label(label) => items.push((label.as_str(), "", None)),
            Self::Labels(labels) => items.extend(labels.iter().map(|label| (label.as_str(), "", None))),
            Self::Fields(fields) => {
                for Field { name, values, starts, .. } in fields {
                    items.extend(
                        values
                            .iter()
                            .enumerate()
                            .map(|(at, value)| (&**name, &**value, starts.get(at).copied())),
                    );
                }
            }
        }
        items.sort_unstable();
        items
    }
}

impl Row {
    /// The text with case and spacing folded, under which two rows count as the same.
    pub fn folded(&self) -> String {
        self.text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
    }
}

#[cfg(test)]
mod tests;
