//! Rows to answer, for `predict`, `serve` and a teacher. Each is read alone, so a pipe is answered as it comes.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Line;
use toolkit_runtime::text::rule::TextRule;

use crate::formats::{self, Source};
use crate::options::ReadOptions;
use crate::record::{Position, Record};
use crate::{columns, entries, importers, text_columns};

/// A row to answer.
pub struct Unlabelled {
    pub place: String,
    pub line: Line,
    pub id: Option<Value>,
    pub text: Result<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the text is empty")]
struct EmptyText;

impl Unlabelled {
    /// Whether it has no text for a classifier to read.
    pub fn is_empty(&self) -> bool {
        self.text.as_ref().is_err_and(anyhow::Error::is::<EmptyText>)
    }
}

impl ReadOptions {
    /// Each row as soon as it is read. Any answers in the file are passed over.
    pub fn unlabelled(&self, path: &Path) -> Result<impl Iterator<Item = Unlabelled> + use<>> {
        let name = formats::name_of(path);
        Ok(self.unlabelled_with(path, |_| ())?.map(move |read| match read {
            Ok(((), row)) => row,
            Err(error) => Unlabelled {
                place: name.clone(),
                line: Line::InFile(name.clone()),
                id: None,
                text: Err(error),
            },
        }))
    }

    /// The same, with each row's cells as its file has them. An item is an error where those cannot be read.
    pub fn unlabelled_with_cells(
        &self,
        path: &Path,
    ) -> Result<impl Iterator<Item = Result<(Map<String, Value>, Unlabelled)>> + use<>> {
        self.unlabelled_with(path, Record::stored_cells)
    }

    fn unlabelled_with<T>(
        &self,
        path: &Path,
        keep: fn(&Record) -> T,
    ) -> Result<impl Iterator<Item = Result<(T, Unlabelled)>> + use<T>> {
        let options = Self { kind: None, ..self.clone() };
        options.stated_text()?;
        let Source { name, records, .. } = formats::open(path, &options)?;
        Ok(records.map(move |record| {
            let record = record?;
            let place = record.position.within(&name);
            Ok((keep(&record), options.row_to_answer(record, place)))
        }))
    }

    /// The texts of a file, without those that are empty.
    pub fn texts(&self, path: &Path) -> Result<Vec<String>> {
        self.unlabelled(path)?.filter(|row| !row.is_empty()).map(|row| row.text).collect()
    }

    /// One row of a request, counted from 1. A request has no flags, so one with a single text may give that any
    /// usual name.
    pub fn requested(&self, mut cells: Map<String, Value>, number: usize) -> Unlabelled {
        let mut strings = cells.iter().filter(|(name, cell)| *name != "id" && cell.is_string());
        if let (Some((name, text)), None) = (strings.next(), strings.next())
            && columns::first_of(&[name], columns::TEXT).is_some()
            && self.trained.as_ref().is_some_and(|trained| trained.texts.is_none())
        {
            cells.insert("text".into(), text.clone());
        }
        self.row_to_answer(Record::new(Position::Line(number), cells), format!("row {number}"))
    }

    fn row_to_answer(&self, record: Record, place: String) -> Unlabelled {
        let id = record.cells.get("id").cloned();
        let line = entries::line(&record.position, None);
        let text = self.text_of(record).map_err(|error| error.context(place.clone()));
        Unlabelled { place, line, id, text }
    }

    fn text_of(&self, mut record: Record) -> Result<String> {
        importers::detect(std::slice::from_ref(&record), self)?.convert(&mut record, self)?;
        let rule = text_columns::known(self)?.unwrap_or_else(|| TextRule::of_columns(vec!["text".into()]));
        let text = text_columns::read(&mut record, &rule, self)?.joined;
        // An extractor has a right answer for an empty text, but any label would be made up.
        if text.trim().is_empty() && self.task_kind() != Some(Kind::Extract) {
            return Err(bad_input("there is nothing to answer", "fill in the text, or remove the row")
                .context(EmptyText));
        }
        Ok(text)
    }
}
