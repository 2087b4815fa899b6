//! What a user can say of how files are laid out.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::columns::{Columns, Kind, Offsets};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::text::rule::TextRule;
use toolkit_runtime::typed::{FieldType, Types};

use crate::file_format::FileFormat;
use crate::locale::locale;

/// As a `label_separator`, it keeps every cell whole.
pub const NO_SEPARATOR: &str = "none";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a column's name, or a list of them")]
pub enum ColumnNames {
    One(String),
    Several(Vec<String>),
}

/// How files are to be read. All that is absent is found from their content.
#[derive(Clone, Default, Serialize)]
pub struct ReadOptions {
    /// What answers are read, if any.
    pub kind: Option<Kind>,
    /// The column of the text, or several.
    pub text: Option<ColumnNames>,
    /// How the text is made of columns.
    pub template: Option<String>,
    /// The column of the answer, or several that each say whether one label applies.
    pub label: Option<ColumnNames>,
    /// Columns that each hold one field.
    pub fields: Option<Vec<String>>,
    /// In a joint task, the column of the spans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spans: Option<String>,
    /// How the texts write numbers and dates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locale: Option<String>,
    /// By field.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, FieldType>,
    /// What parts several labels in one cell.
    pub label_separator: Option<String>,
    /// The names of tags that are given as numbers, or of the places in a list of 0s and 1s.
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
    /// Whether a table starts with its columns' names. Without, they are 1, 2 and so on.
    pub header: Option<bool>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The columns whose values part the rows into slices. Training files need not have them.
    #[serde(skip)]
    pub slices: Vec<String>,
    /// The columns of the training rows, which are tried before the usual names.
    #[serde(skip)]
    pub trained: Option<Columns>,
    /// The labels of the trained model, whose spelling a file's numbers take.
    #[serde(skip)]
    pub known_labels: Vec<String>,
    /// Where several columns could be meant, take the likeliest and warn. `init` does, since its choice is written
    /// down where the user can change it.
    #[serde(skip)]
    pub may_guess: bool,
    /// Where one part of a joint task's answers is read: the columns that are known to hold the others.
    #[serde(skip)]
    pub other_parts: Option<Vec<String>>,
}

impl ColumnNames {
    pub fn of(mut names: Vec<String>) -> Option<Self> {
        if names.len() > 1 { Some(Self::Several(names)) } else { names.pop().map(Self::One) }
    }

    pub fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

impl ReadOptions {
    /// For other files of a trained model's task.
    pub fn like(self, trained: &Columns) -> Self {
        Self {
            label_separator: self.label_separator.or(trained.label_separator.clone()),
            tags: self.tags.or(trained.tags.clone()),
            offsets: self.offsets.or(trained.offsets),
            trained: Some(trained.clone()),
            ..self
        }
    }

    /// As [`Self::like`], for texts that no model has read yet: where the task's column is plain `text`, any usual name does.
    pub fn for_new_texts(self, columns: &Columns) -> Self {
        if columns.text == "text" && columns.texts.is_none() { self } else { self.like(columns) }
    }

    pub(crate) fn for_kind(&self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self.clone() }
    }

    /// The text that the user asked for, if any.
    pub fn stated_text(&self) -> Result<Option<TextRule>> {
        let columns = self.text.as_ref().map(ColumnNames::all);
        let Some(template) = &self.template else {
            return Ok(columns.map(|columns| TextRule::of_columns(columns.to_vec())));
        };
        let rule = TextRule::of_template(template)?;
        let differs = |columns: &[String]| {
            columns.len() != rule.columns.len() || !columns.iter().all(|column| rule.columns.contains(column))
        };
        if columns.is_some_and(differs) {
            let message =
                format!("`text` and `template` name other columns; the template has {:?}", rule.columns);
            return Err(bad_input(message, "remove `text`: a template names its own columns"));
        }
        Ok(Some(rule))
    }

    /// Those that are stated, or else those that the model was trained with.
    pub fn field_types(&self) -> Result<Types> {
        if let Some(trained) = self.trained.as_ref().filter(|_| self.types.is_empty()) {
            return Ok(trained.types.clone());
        }
        let needs_locale = self.types.iter().find(|(_, own)| own.needs_locale());
        if let (Some((field, _)), None) = (needs_locale, &self.locale) {
            let message = format!("how `{field}` is read depends on the locale, as 03/05/2026 and 1.200 do");
            return Err(bad_input(message, "state it, as in locale = \"en-US\" or --locale de-DE"));
        }
        let locale = self.locale.as_deref().map(locale).transpose()?;
        Ok(Types { fields: self.types.clone(), locale: locale.unwrap_or_default() })
    }

    /// The answer's column, if the user names exactly one.
    pub(crate) fn stated_label(&self) -> Option<&str> {
        match self.label.as_ref()?.all() {
            [only] => Some(only),
            _ => None,
        }
    }

    /// The answer's column, if the user named one: now, or when the model was trained.
    pub(crate) fn named_label(&self) -> Option<&str> {
        self.stated_label().or_else(|| self.trained.as_ref()?.label.as_deref())
    }

    pub(crate) fn task_kind(&self) -> Option<Kind> {
        self.kind.or(self.trained.as_ref().map(|trained| trained.kind))
    }
}
