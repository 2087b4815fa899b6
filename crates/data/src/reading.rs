//! The one reader, for `prepare`, `score` and `predict`.

use std::mem::discriminant;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Line, Row, SetAside};

use crate::answers::answer_of;
use crate::options::ReadOptions;
use crate::record::Record;
use crate::{cells, columns, formats, importers};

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

impl ReadOptions {
    pub fn labelled(&self, paths: &[PathBuf]) -> Result<Labelled> {
        let mut split = Labelled::default();
        for path in paths {
            let (records, name) = formats::open(path, self)?;
            let rows_before = split.rows.len();
            for record in records {
                let record = record?;
                let number = record.line;
                let line = if paths.len() == 1 {
                    Line::Number(number)
                } else {
                    Line::InFile(format!("{}:{number}", path.file_name().unwrap_or_default().display()))
                };
                split.add(record, line, self).map_err(|error| error.context(format!("{name}:{number}")))?;
            }
            if split.rows.len() == rows_before {
                return Err(no_rows(&name, split.set_aside.last()));
            }
        }
        Ok(split)
    }

    /// Each row as soon as it is read. Any answers in the file are passed over.
    pub fn unlabelled(&self, path: &Path) -> Result<impl Iterator<Item = Unlabelled> + use<>> {
        let options = Self { kind: None, ..self.clone() };
        let (records, name) = formats::open(path, &options)?;
        Ok(records.map(move |record| match record {
            Ok(record) => {
                let place = format!("{name}:{}", record.line);
                options.row_to_answer(record, place)
            }
            Err(error) => Unlabelled { place: name.clone(), id: None, text: Err(error) },
        }))
    }

    pub fn row_to_answer(&self, record: Record, place: String) -> Unlabelled {
        let id = record.cells.get("id").cloned();
        let text = text_of(record, self).map_err(|error| error.context(place.clone()));
        Unlabelled { place, id, text }
    }
}

fn text_of(mut record: Record, options: &ReadOptions) -> Result<String> {
    importers::to_plain(&mut record, options)?;
    let column = columns::require_text(&record.names(), options)?;
    cells::text(&record, column)
}

fn no_rows(name: &str, last_set_aside: Option<&SetAside>) -> anyhow::Error {
    let message = match last_set_aside {
        Some(row) => format!("{name} has no rows that can be used; on line {}, {}", row.line, row.reason),
        None => format!("{name} has no rows"),
    };
    bad_input(message, "give a file of labelled rows; docs/data.md lists the forms")
}

impl Labelled {
    pub(crate) fn add(&mut self, mut record: Record, line: Line, options: &ReadOptions) -> Result<()> {
        let remarks = importers::to_plain(&mut record, options)?;
        if let Some(reason) = remarks.skipped {
            self.set_aside.push(SetAside { line, reason });
            return Ok(());
        }
        let text_column = columns::require_text(&record.names(), options)?;
        let text = cells::text(&record, text_column)?;
        let answer = answer_of(&record, text_column, &text, options)?;
        match self.rows.first() {
            None => {
                self.text_column = text_column.into();
                self.always_lists = remarks.always_lists;
            }
            Some(first) if discriminant(&first.answer) != discriminant(&answer) => {
                return Err(bad_input(
                    format!("only one of this row and that on line {} has a list of labels", first.line),
                    "give a list in every row, or in none",
                ));
            }
            Some(_) => {}
        }
        self.rows.push(Row { line, text, answer });
        Ok(())
    }

    pub fn lists_at_most_one(&self) -> bool {
        self.rows.iter().all(|row| !matches!(&row.answer, Answer::Labels(labels) if labels.len() > 1))
    }

    /// Makes each list of one label that label. In a task of one label a row, an empty list was never annotated.
    pub fn take_single_labels(&mut self) {
        for mut row in std::mem::take(&mut self.rows) {
            if let Answer::Labels(labels) = &mut row.answer {
                let Some(label) = labels.pop() else {
                    self.set_aside.push(SetAside { line: row.line, reason: "no label was chosen".into() });
                    continue;
                };
                row.answer = Answer::Label(label);
            }
            self.rows.push(row);
        }
    }
}
