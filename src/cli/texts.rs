//! A file of texts that are to be labelled for a task.

use std::path::Path;

use anyhow::Result;
use toolkit_data::ReadOptions;
use toolkit_data::output::Cells;
use toolkit_runtime::columns::Columns;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Line, lines};
use toolkit_runtime::text::pieces;
use toolkit_store::hub::DataFile;
use toolkit_store::log;

pub struct Text {
    pub line: Line,
    /// With the marks between several columns.
    pub joined: String,
    pub shown: String,
    /// What a labelled row repeats, so that the task can read it: its `id`, its `text` and the task's own columns.
    pub cells: Cells,
}

pub struct Texts {
    pub rows: Vec<Text>,
}

impl Texts {
    /// Rows without a text are told of, and left out.
    pub fn read(file: &Path, options: ReadOptions, columns: &Columns) -> Result<Self> {
        let mut rows = Vec::new();
        let mut empty = Vec::new();
        let rule = columns.text_rule()?;
        for read in
            options.clone().for_new_texts(columns).unlabelled_with_cells(&DataFile::fetch_if_named(file)?)?
        {
            let (own, row) = read?;
            if row.is_empty() {
                empty.push(row.line);
                continue;
            }
            let joined = row.text?;
            let shown = pieces::shown(&joined).into_owned();
            let mut cells: Cells = row.id.map(|id| ("id".into(), id)).into_iter().collect();
            cells.insert("text".into(), shown.as_str().into());
            if rule.is_plain() {
                cells.insert(columns.text.clone(), shown.as_str().into());
            } else {
                cells.extend(own);
            }
            rows.push(Text { line: row.line, joined, shown, cells });
        }
        if rows.is_empty() {
            return Err(bad_input(
                format!("{} has no text", file.display()),
                "give a file of rows, or of one text a line",
            ));
        }
        if !empty.is_empty() {
            log::warn(format_args!(
                "{}: {} rows have no text, on {}",
                file.display(),
                empty.len(),
                lines(&empty)
            ));
        }
        Ok(Self { rows })
    }
}
