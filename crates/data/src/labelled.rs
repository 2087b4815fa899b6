//! A split's rows, and those that are set aside.

use std::collections::BTreeMap;

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Field, Row, SetAside, numbered};
use toolkit_runtime::typed::Types;

use crate::entries::Entry;
use crate::options::ReadOptions;
use crate::{labels, standard_forms};

const NO_ANSWER: &str = "it has no answer: its cell is blank or null, or the -1 of a hidden class";

/// A split's rows.
#[derive(Default)]
pub struct Labelled {
    pub rows: Vec<Row>,
    /// Each row's text columns, where there are several.
    pub texts: Vec<Vec<String>>,
    pub set_aside: Vec<SetAside>,
    /// How many rows each model has labelled, where the files say so.
    pub model_labelled: BTreeMap<String, usize>,
    /// Whether its rows are a table's, which are numbered as a spreadsheet does.
    pub is_table: bool,
}

pub fn no_rows(name: &str, set_aside: Option<&SetAside>) -> anyhow::Error {
    let message = match set_aside {
        Some(row) => format!("{name} has no rows that can be used; on line {}, {}", row.line, row.reason),
        None => format!("{name} has no rows"),
    };
    bad_input(message, "give a file of labelled rows; docs/data.md lists the forms")
}

/// A joint task's answer, or why its row is set aside.
fn record(
    file: &str,
    label: Result<Answer, String>,
    fields: Option<Vec<Field>>,
) -> Result<Result<Answer, String>> {
    Ok(match (label, fields) {
        (Ok(Answer::Label(label)), Some(fields)) => Ok(Answer::Record { label: Some(label), fields }),
        (Ok(Answer::Label(_)), None) => {
            Err("its spans or fields are blank; [] says that there are none".into())
        }
        (Ok(_), _) => {
            let help = "list that column among the `fields`, which may have several values; or set label_separator = \"none\"";
            return Err(bad_input(
                format!("{file} has lists of labels, and a joint task has one label a row"),
                help,
            ));
        }
        (Err(reason), _) => Err(reason),
    })
}

impl Labelled {
    pub(crate) fn add(
        &mut self,
        name: &str,
        entries: Vec<Entry>,
        options: &ReadOptions,
        types: &Types,
    ) -> Result<()> {
        let rows_before = self.rows.len();
        for Entry { line, text, texts, slices, given, fields } in entries {
            let mut answer = given.and_then(|given| given.into_answer().ok_or_else(|| NO_ANSWER.into()));
            if options.kind == Some(Kind::Joint) {
                answer = record(name, answer, fields)?;
            }
            if let Ok(Some(fields)) = answer.as_mut().map(Answer::fields_mut)
                && let Err(reason) = standard_forms::align(types, &text, fields)
            {
                answer = Err(reason);
            }
            match answer {
                Ok(answer) => {
                    self.rows.push(Row { line, text, answer, slices });
                    if !texts.is_empty() {
                        self.texts.resize(self.rows.len() - 1, Vec::new());
                        self.texts.push(texts);
                    }
                }
                Err(reason) => self.set_aside.push(SetAside { line, reason }),
            }
        }
        let added = &self.rows[rows_before..];
        if added.is_empty() {
            return Err(no_rows(name, self.set_aside.last()));
        }
        standard_forms::warn_of_unfound(name, types, added);
        let is_hidden = |row: &Row| row.answer.label().is_some_and(labels::is_hidden);
        let is_known = options.known_labels.iter().any(|label| labels::is_hidden(label))
            || self.rows[..rows_before].iter().any(is_hidden);
        if !is_known && added.len() > 1 && added.iter().all(is_hidden) {
            let message = format!("{name} has no answers: every label is -1, which stands for a hidden one");
            return Err(bad_input(message, "take a split whose labels are given, such as validation"));
        }
        Ok(())
    }

    /// What its rows' numbers count.
    pub fn noun(&self) -> &'static str {
        if self.is_table { "row" } else { "line" }
    }

    pub fn describe_set_aside(&self) -> Option<String> {
        let first = &self.set_aside.first()?.reason;
        let lines = numbered(self.noun(), self.set_aside.iter().map(|row| &row.line));
        Some(format!("{} rows set aside, on {lines}; the first because {first}", self.set_aside.len()))
    }

    /// There is nothing to learn from those. A held-out one stays, and counts as wrong.
    pub fn set_aside_empty_texts(&mut self) {
        let is_empty = |row: &Row| row.text.trim().is_empty();
        let mut rows = self.rows.iter();
        self.texts.retain(|_| !rows.next().is_some_and(is_empty));
        let empty = self.rows.extract_if(.., |row| is_empty(row));
        self.set_aside
            .extend(empty.map(|row| SetAside { line: row.line, reason: "the text is empty".into() }));
    }

    /// For a model that gives one label a row. An empty list was then never annotated.
    pub fn take_single_labels(&mut self) {
        if self.rows.iter().any(|row| matches!(&row.answer, Answer::Labels(labels) if labels.len() > 1)) {
            return;
        }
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
