//! The one reader, for `prepare`, `score` and `predict`.

use std::borrow::Cow;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::forms::{self, Records};
use super::{Answer, Line, Record, Row, SetAside, dialects};
use super::{Form, Kind, Offsets};
use crate::error::bad_input;

/// How files are to be read. All that is absent is found from their content.
#[derive(Clone, Default, Serialize, clap::Args)]
#[command(next_help_heading = "Reading the file")]
pub struct Reading {
    /// What answers are read, if any.
    #[arg(skip)]
    pub kind: Option<Kind>,
    /// The column of the text
    #[arg(long, value_name = "COLUMN")]
    pub text: Option<String>,
    /// The column of the answer
    #[arg(long, value_name = "COLUMN")]
    pub label: Option<String>,
    /// Columns that each hold one field
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    pub fields: Option<Vec<String>>,
    /// What parts several labels in one cell
    #[arg(long, value_name = "TEXT")]
    pub label_separator: Option<String>,
    /// The names of tags that are given as numbers
    #[arg(long, value_name = "TAG,...", value_delimiter = ',')]
    pub tags: Option<Vec<String>>,
    /// What spans' offsets count
    #[arg(long)]
    pub offsets: Option<Offsets>,
    /// The file's form, where its content misleads
    #[arg(long)]
    pub form: Option<Form>,
    /// The file's encoding, such as windows-1251
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// What parts a table's cells
    #[arg(long, value_name = "CHARACTER", value_parser = ascii)]
    pub separator: Option<char>,
    /// Whether a table's cells can be quoted
    #[arg(long, value_name = "BOOL")]
    pub quotes: Option<bool>,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// Tried before the usual names.
    #[arg(skip)]
    #[serde(skip)]
    pub trained: Option<Columns>,
}

fn ascii(text: &str) -> Result<char, &'static str> {
    text.parse().ok().filter(char::is_ascii).ok_or("give one ASCII character")
}

/// How a model's training rows were laid out.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Columns {
    pub kind: Kind,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_separator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Offsets>,
}

/// A split's rows.
#[derive(Default)]
pub struct Labelled {
    pub rows: Vec<Row>,
    pub set_aside: Vec<SetAside>,
    pub text_column: String,
    /// The rows come from a tool that writes a list of labels even where only one can be chosen.
    pub always_lists: bool,
}

/// A row to answer.
pub struct Unlabelled {
    pub place: String,
    pub id: Option<Value>,
    pub text: Result<String>,
}

impl Reading {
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

    /// The answer's column, if the user named one: now, or when the model was trained.
    pub(super) fn named_label(&self) -> Option<&str> {
        self.label.as_deref().or_else(|| self.trained.as_ref()?.label.as_deref())
    }

    pub(super) fn task_kind(&self) -> Option<Kind> {
        self.kind.or(self.trained.as_ref().map(|trained| trained.kind))
    }

    /// Standard input is `-`.
    pub fn records(&self, path: &Path) -> Result<(Records, String)> {
        if path == Path::new("-") {
            return Ok((
                forms::stream(Box::new(BufReader::new(std::io::stdin())), "stdin".into(), self)?,
                "stdin".into(),
            ));
        }
        Ok((forms::open(path, self)?, path.display().to_string()))
    }

    pub fn labelled(&self, paths: &[PathBuf]) -> Result<Labelled> {
        let mut split = Labelled::default();
        for path in paths {
            let ((records, name), before) = (self.records(path)?, split.rows.len());
            for record in records {
                let record = record?;
                let line = match paths.len() {
                    1 => Line::Number(record.line),
                    _ => Line::InFile(format!(
                        "{}:{}",
                        path.file_name().unwrap_or_default().display(),
                        record.line
                    )),
                };
                let number = record.line;
                self.add(record, line, &mut split)
                    .map_err(|error| error.context(format!("{name}:{number}")))?;
            }
            if split.rows.len() == before {
                let skipped = split
                    .set_aside
                    .last()
                    .map(|row| format!(" that can be used; on line {}, {}", row.line, row.reason));
                return Err(bad_input(
                    format!("{name} has no rows{}", skipped.unwrap_or_default()),
                    "give a file of labelled rows; docs/data.md lists the forms",
                ));
            }
        }
        Ok(split)
    }

    pub(super) fn add(&self, mut record: Record, line: Line, split: &mut Labelled) -> Result<()> {
        let remarks = dialects::to_plain(&mut record, self)?;
        if let Some(reason) = remarks.skipped {
            split.set_aside.push(SetAside { line, reason });
            return Ok(());
        }
        let (column, text) = self.text_of(&record)?;
        let answer = self.answer_of(&record, column, &text)?;
        match split.rows.first() {
            None => (split.text_column, split.always_lists) = (column.into(), remarks.always_lists),
            Some(first) if std::mem::discriminant(&first.answer) == std::mem::discriminant(&answer) => {}
            Some(first) => {
                let message =
                    format!("only one of this row and that on line {} has a list of labels", first.line);
                return Err(bad_input(message, "give a list in every row, or in none"));
            }
        }
        split.rows.push(Row { line, text: text.into_owned(), answer });
        Ok(())
    }

    pub fn row_to_answer(&self, mut record: Record, place: String) -> Unlabelled {
        let id = record.cells.get("id").cloned();
        let text = dialects::to_plain(&mut record, self)
            .and_then(|_| self.text_of(&record).map(|(_, text)| Cow::into_owned(text)));
        Unlabelled { text: text.map_err(|error| error.context(place.clone())), place, id }
    }

    /// Each row as soon as it is read. Any answers in the file are passed over.
    pub fn unlabelled(&self, path: &Path) -> Result<impl Iterator<Item = Unlabelled> + use<>> {
        let reading = Self { kind: None, ..self.clone() };
        let (records, name) = reading.records(path)?;
        Ok(records.map(move |record| match record {
            Ok(record) => {
                let place = format!("{name}:{}", record.line);
                reading.row_to_answer(record, place)
            }
            Err(error) => Unlabelled { place: name.clone(), id: None, text: Err(error) },
        }))
    }
}

impl Labelled {
    pub fn lists_at_most_one(&self) -> bool {
        self.rows.iter().all(|row| !matches!(&row.answer, Answer::Labels(labels) if labels.len() > 1))
    }

    /// Makes each list of one label that label. In a task of one label a row, an empty list was never annotated.
    pub fn take_single_labels(&mut self) {
        self.rows.retain_mut(|row| {
            let Answer::Labels(labels) = &mut row.answer else { return true };
            let label = labels.pop();
            self.set_aside.extend(
                label
                    .is_none()
                    .then(|| SetAside { line: row.line.clone(), reason: "no label was chosen".into() }),
            );
            label.map(|label| row.answer = Answer::Label(label)).is_some()
        });
    }
}
