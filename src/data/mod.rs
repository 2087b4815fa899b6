//! Labelled files in, typed rows out. No type is guessed and no row is passed over in silence.

mod columns;
mod csv;
mod records;
mod split;
mod summary;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// Never empty.
    pub values: Vec<String>,
    /// Written as a list, even when it has one value.
    pub list: bool,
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
        let mut items: Vec<(&str, &str)> = match self {
            Self::Label(label) => vec![(label, "")],
            Self::Labels(labels) => labels.iter().map(|label| (label.as_str(), "")).collect(),
            Self::Fields(fields) => (fields.iter())
                .flat_map(|field| field.values.iter().map(|value| (field.name.as_str(), value.as_str())))
                .collect(),
        };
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
