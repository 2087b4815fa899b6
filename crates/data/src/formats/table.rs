//! Rows of cells, from CSV or a spreadsheet, to records: the header is found, and what stands above it passed over.

use std::collections::HashSet;
use std::iter;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_store::log;

use crate::columns;
use crate::options::ReadOptions;
use crate::record::{Record, Records};

/// The header is looked for among this many rows.
pub const TOP: usize = 20;
pub const QUOTING: &str = "put quotes around a cell that holds a separator, and double each quote inside it";

/// A row's line, and its cells.
pub type Cells = (usize, Vec<String>);

/// Up to the last cell that holds anything.
pub fn width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

pub fn is_header(cells: &[String], options: &ReadOptions) -> bool {
    let names: Vec<&str> = cells.iter().map(String::as_str).collect();
    columns::are_enough(&names, options)
}

/// Where the names are unknown, a title is told by having fewer cells than the rows below it.
fn header_among(top: &[Result<Cells>]) -> usize {
    let filled = |row: &Result<Cells>| {
        row.as_ref().map_or(0, |(_, cells)| cells.iter().filter(|cell| !cell.trim().is_empty()).count())
    };
    let most = top.iter().map(filled).max().unwrap_or(0);
    top.iter().position(|row| row.is_err() || filled(row) >= most.min(2)).unwrap_or(0)
}

/// In a `ragged` table, a row leaves out its last cells if they are empty.
pub fn records(
    rows: impl Iterator<Item = Result<Cells>> + 'static,
    name: String,
    options: &ReadOptions,
    ragged: bool,
) -> Records {
    let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(|(_, cells)| width(cells) == 0));
    let names_columns = |row: &Result<Cells>| row.as_ref().is_ok_and(|(_, cells)| is_header(cells, options));
    let mut top = Vec::new();
    while top.len() < TOP && !top.last().is_some_and(names_columns) {
        let Some(row) = rows.next() else { break };
        top.push(row);
    }
    let above = if top.last().is_some_and(names_columns) { top.len() - 1 } else { header_among(&top) };
    let mut rows = top.into_iter().skip(above).chain(rows);
    let Some(first) = rows.next() else { return Box::new(iter::empty()) };
    let header = match first.and_then(|row| names(row, &name, above)) {
        Ok(header) => header,
        Err(error) => return Box::new(iter::once(Err(error))),
    };
    Box::new(rows.filter_map(move |row| match row {
        // Files that were joined repeat their header.
        Ok((_, cells)) if repeats_header(&cells, &header) => None,
        Ok(row) => Some(record(row, &header, &name, ragged)),
        Err(error) => Some(Err(error)),
    }))
}

fn repeats_header(cells: &[String], header: &[String]) -> bool {
    cells.iter().map(|cell| clean(cell)).eq(header.iter().map(String::as_str))
}

fn record((line, mut cells): Cells, header: &[String], file: &str, ragged: bool) -> Result<Record> {
    if !ragged && (cells.len() < header.len() || width(&cells) > header.len()) {
        let message = format!(
            "{file}:{line}: {} cells, but the header ({}) has {}",
            cells.len(),
            header.join(", "),
            header.len()
        );
        return Err(bad_input(message, format!("{QUOTING}; or name the `separator`")));
    }
    cells.resize(header.len(), String::new());
    let values = cells.into_iter().map(Value::from);
    Ok(Record { line, cells: header.iter().cloned().zip(values).collect(), tabular: true })
}

fn clean(name: &str) -> &str {
    name.trim_start_matches('\u{feff}').trim()
}

fn names((line, cells): Cells, file: &str, above: usize) -> Result<Vec<String>> {
    let names: Vec<String> = cells[..width(&cells)].iter().map(|cell| clean(cell).to_owned()).collect();
    let mut seen = HashSet::new();
    for name in names.iter().filter(|name| !name.is_empty()) {
        if !seen.insert(name) {
            return Err(bad_input(
                format!("{file}:{line}: the header names `{name}` twice"),
                "give each column its own name",
            ));
        }
    }
    if above > 0 {
        log::info(format_args!("{file}: the header is on line {line}; what stands above it is passed over"));
    }
    Ok(names)
}
