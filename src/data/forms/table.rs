//! Rows of cells, from CSV or a spreadsheet, to records: the header is found, and what stands above it passed over.

use anyhow::Result;
use serde_json::Value;

use super::{Record, Records};
use crate::data::Reading;
use crate::error::bad_input;
use crate::log;

/// The header is looked for among this many rows.
pub const TOP: usize = 20;
pub const QUOTING: &str = "put quotes around a cell that holds a separator, and double each quote inside it";

/// A row's line, and its cells.
pub type Cells = (usize, Vec<String>);

/// Up to the last cell that holds anything.
pub fn width(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
}

pub fn is_header(cells: &[String], reading: &Reading) -> bool {
    reading.finds_columns(&cells.iter().map(String::as_str).collect::<Vec<_>>())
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
    reading: &Reading,
    ragged: bool,
) -> Records {
    let (mut rows, mut top) =
        (rows.filter(|row| !row.as_ref().is_ok_and(|(_, cells)| width(cells) == 0)), Vec::new());
    let names_columns = |row: &Result<Cells>| row.as_ref().is_ok_and(|(_, cells)| is_header(cells, reading));
    while top.len() < TOP && !top.last().is_some_and(names_columns) {
        let Some(row) = rows.next() else { break };
        top.push(row);
    }
    let above = if top.last().is_some_and(names_columns) { top.len() - 1 } else { header_among(&top) };
    let mut rows = top.into_iter().skip(above).chain(rows);
    let header = match rows.next().map(|row| row.and_then(|row| names(row, &name, above))) {
        Some(Ok(header)) => header,
        fault => return Box::new(fault.into_iter().filter_map(|fault| Some(Err(fault.err()?)))),
    };
    Box::new(rows.filter_map(move |row| {
        let (line, mut cells) = match row {
            Ok(row) => row,
            Err(error) => return Some(Err(error)),
        };
        // Files that were joined repeat their header.
        if cells.iter().map(|cell| clean(cell)).eq(header.iter().map(String::as_str)) {
            return None;
        } else if !ragged && (cells.len() < header.len() || width(&cells) > header.len()) {
            let message = format!(
                "{name}:{line}: {} cells, but the header ({}) has {}",
                cells.len(),
                header.join(", "),
                header.len()
            );
            return Some(Err(bad_input(message, format!("{QUOTING}; or name the `separator`"))));
        }
        cells.resize(header.len(), String::new());
        Some(Ok(Record {
            line,
            cells: header.iter().cloned().zip(cells.into_iter().map(Value::from)).collect(),
            tabular: true,
        }))
    }))
}

fn clean(name: &str) -> &str {
    name.trim_start_matches('\u{feff}').trim()
}

fn names((line, cells): Cells, file: &str, above: usize) -> Result<Vec<String>> {
    let names: Vec<String> = cells[..width(&cells)].iter().map(|cell| clean(cell).to_owned()).collect();
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(name.as_str())) {
        return Err(bad_input(
            format!("{file}:{line}: the header names `{twice}` twice"),
            "give each column its own name",
        ));
    } else if above > 0 {
        log::info(format_args!("{file}: the header is on line {line}; what stands above it is passed over"));
    }
    Ok(names)
}
