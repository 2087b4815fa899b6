//! Labelled files in, typed rows out. No type is guessed and no row is passed over in silence.

mod columns;
mod csv;
mod records;
mod split;
mod summary;

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use columns::{Columns, text_of};
pub use records::{Record, Records};
pub use split::split;
pub use summary::Summary;

use crate::error::bad_input;
use crate::recipe::TaskSettings;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Where the row starts in the user's file.
    pub line: usize,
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
    pub line: usize,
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

/// Reads every row of a labelled file, and names the columns that it was read from.
pub fn read(path: &Path, task: &TaskSettings) -> Result<(Vec<Row>, Columns)> {
    let mut columns = None;
    let mut rows = Vec::new();
    for record in Records::open(path)? {
        let record = record?;
        let place = |error: anyhow::Error| error.context(format!("{}:{}", path.display(), record.line));
        let columns = match &columns {
            Some(columns) => columns,
            None => columns.insert(Columns::find(&record, task).map_err(place)?),
        };
        rows.push(columns.row(&record).map_err(place)?);
    }
    let empty =
        || bad_input(format!("{} has no rows", path.display()), "give a jsonl or CSV file of labelled rows");
    Ok((rows, columns.ok_or_else(empty)?))
}

/// The texts of a file, labelled or not.
pub fn read_texts(path: &Path, column: &str) -> Result<Vec<String>> {
    let text = |record: Record| {
        text_of(&record, column)
            .map(str::to_owned)
            .map_err(|error| error.context(format!("{}:{}", path.display(), record.line)))
    };
    Records::open(path)?.map(|record| text(record?)).collect()
}
