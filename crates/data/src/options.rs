//! What a user can say of how files are laid out.

use serde::Serialize;
use toolkit_runtime::columns::{Columns, Kind, Offsets};

use crate::file_format::FileFormat;

/// How files are to be read. All that is absent is found from their content.
#[derive(Clone, Default, Serialize)]
pub struct ReadOptions {
    /// What answers are read, if any.
    pub kind: Option<Kind>,
    /// The column of the text.
    pub text: Option<String>,
    /// The column of the answer.
    pub label: Option<String>,
    /// Columns that each hold one field.
    pub fields: Option<Vec<String>>,
    /// What parts several labels in one cell.
    pub label_separator: Option<String>,
    /// The names of tags that are given as numbers.
    pub tags: Option<Vec<String>>,
    /// What spans' offsets count.
    pub offsets: Option<Offsets>,
    /// The file's format, where its content misleads.
    pub form: Option<FileFormat>,
    /// The file's encoding, such as windows-1251.
    pub encoding: Option<String>,
    /// What parts a table's cells. It must be ASCII.
    pub separator: Option<char>,
    /// Whether a table's cells can be quoted.
    pub quotes: Option<bool>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// Tried before the usual names.
    #[serde(skip)]
    pub trained: Option<Columns>,
}

impl ReadOptions {
    /// For other files of a trained model's task.
    pub fn like(self, trained: &Columns) -> Self {
        Self {
            fields: self.fields.or(trained.fields.clone()),
            label_separator: self.label_separator.or(trained.label_separator.clone()),
            tags: self.tags.or(trained.tags.clone()),
            offsets: self.offsets.or(trained.offsets),
            trained: Some(trained.clone()),
            ..self
        }
    }

    pub(crate) fn for_kind(&self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self.clone() }
    }

    /// The answer's column, if the user named one: now, or when the model was trained.
    pub(crate) fn named_label(&self) -> Option<&str> {
        self.label.as_deref().or_else(|| self.trained.as_ref()?.label.as_deref())
    }

    pub(crate) fn task_kind(&self) -> Option<Kind> {
        self.kind.or(self.trained.as_ref().map(|trained| trained.kind))
    }

    pub(crate) fn allows_quotes(&self) -> bool {
        self.quotes != Some(false)
    }
}
