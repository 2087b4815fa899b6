//! Rows of cells, from CSV or a spreadsheet, to records: the header is found, and what stands above it passed over.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Map;
use toolkit_runtime::error::bad_input;

use super::input::Opened;
use crate::options::ReadOptions;
use crate::record::{Position, Record};
use crate::{columns, formula, limits, notice};

/// The header is looked for among this many rows.
pub const TOP: usize = 20;
/// Whether a first row of unknown names is a header is told from this many.
const SAMPLE_ROWS: usize = 2000;
pub const QUOTING: &str = "put quotes around a cell that holds a separator, and double each quote inside it";

pub type Cells = (Position, Vec<String>);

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

/// A first row is no header if one of its cells is a value of its column: a label that returns, a number among
/// numbers, or a whole sentence. pandas' names 0, 1, 2 are a header.
fn is_data(first: &[String], below: &[Result<Cells>]) -> bool {
    let below: Vec<&Vec<String>> =
        below.iter().flatten().map(|(_, cells)| cells).filter(|cells| *cells != first).collect();
    let is_number = |cell: &String| cell.trim().parse::<f64>().is_ok_and(f64::is_finite);
    let is_value = |(column, name): (usize, &String)| {
        let mut cells = below.iter().filter_map(|cells| cells.get(column));
        !name.trim().is_empty()
            && if is_number(name) {
                2 * cells.filter(|cell| is_number(cell)).count() > below.len()
            } else {
                cells.any(|cell| cell == name)
            }
    };
    let is_sentence = |cell: &String| crate::profile::words(cell) > 2;
    // Beside a sentence, one such cell is enough. Among names, it may be a year or a label called like its column.
    let values = first.iter().enumerate().filter(|cell| is_value(*cell)).count();
    let mut numbers = first.iter().filter(|name| is_number(name)).zip(0..);
    let are_numbered =
        numbers.clone().count() > 1 && numbers.all(|(name, number): (_, usize)| name.parse() == Ok(number));
    let is_statement = |cell: &String| is_sentence(cell) && cell.trim_end().ends_with(['.', '!']);
    let has_value = values > 0 && (first.iter().any(is_sentence) || 2 * values >= first.len());
    !below.is_empty() && !are_numbered && (has_value || first.iter().any(is_statement))
}

/// In a `ragged` table, a row leaves out its last cells if they are empty.
pub fn records(
    rows: impl Iterator<Item = Result<Cells>> + 'static,
    name: String,
    options: &ReadOptions,
    ragged: bool,
) -> Result<Opened> {
    let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(|(_, cells)| width(cells) == 0));
    let names_columns = |row: &Result<Cells>| row.as_ref().is_ok_and(|(_, cells)| is_header(cells, options));
    let mut top = Vec::new();
    while top.len() < TOP && !top.last().is_some_and(names_columns) {
        let Some(row) = rows.next() else { break };
        top.push(row);
    }
    let is_named = top.last().is_some_and(names_columns);
    if !is_named && options.kind.is_some() {
        top.extend(rows.by_ref().take(SAMPLE_ROWS));
    }
    let mut above = if is_named { top.len() - 1 } else { header_among(&top[..top.len().min(TOP)]) };
    let was_numbered = options.trained.as_ref().is_some_and(|trained| trained.text.parse::<usize>().is_ok());
    let is_number = |name: &String| name.parse::<usize>().is_ok();
    let is_numbered = options.text.as_ref().is_some_and(|text| text.all().iter().all(is_number));
    let starts_with_data = |(_, first): &Cells| {
        is_data(first, &top[above + 1..]) || is_numbered || (was_numbered && options.kind.is_none())
    };
    let has_header = options.header.unwrap_or_else(|| {
        is_named || !top.get(above).is_some_and(|row| row.as_ref().is_ok_and(starts_with_data))
    });
    if options.header == Some(false) {
        above = 0;
    }
    let mut rows = top.into_iter().skip(above).chain(rows).peekable();
    let header = match rows.next_if(|row| has_header || row.is_err()).transpose()? {
        Some(row) => names(row, &name, above)?,
        None => (1..=rows.peek().into_iter().flatten().map(|(_, cells)| cells.len()).sum())
            .map(|number: usize| number.to_string())
            .collect(),
    };
    if !has_header && options.header.is_none() {
        notice::tell(format!(
            "{name}: its first row is read as a row, so the columns are named 1, 2 and so on; \
             header = true or --header true makes it the header"
        ));
    }
    if options.header.is_none()
        && !is_named
        && let Some(long) = header.iter().find(|name| crate::profile::words(name) > 3)
    {
        notice::warn(format!(
            "{name}: `{long}` could be a column's name or the first text, and is read as a name; \
             header = false or --header false reads it as a text"
        ));
    }
    let settings = ReadOptions { header: (!has_header).then_some(false), ..ReadOptions::default() };
    // A row that is answered is written out again whole. In training, a note beside the table is no column.
    let keeps_notes = options.trained.is_some();
    // The sheets of `suggest` and `audit` come back as training rows.
    let is_own = header.first().is_some_and(|first| first == "line") && header.contains(&"text".into());
    let records = Box::new(rows.filter_map(move |row| match row {
        // Files that were joined repeat their header.
        Ok((_, cells)) if repeats_header(&cells, &header) => None,
        Ok((position, mut cells)) => {
            if is_own {
                cells = cells.into_iter().map(formula::as_given).collect();
            }
            Some(record((position, cells), &header, &name, ragged, keeps_notes))
        }
        Err(error) => Some(Err(error)),
    }));
    Ok(Opened { records, settings })
}

fn repeats_header(cells: &[String], header: &[String]) -> bool {
    cells.iter().map(|cell| clean(cell)).eq(header.iter().map(String::as_str))
}

fn record(
    (position, mut cells): Cells,
    header: &[String],
    file: &str,
    ragged: bool,
    keeps_notes: bool,
) -> Result<Record> {
    if !ragged && (cells.len() < header.len() || width(&cells) > header.len()) {
        let message = format!(
            "{}: {} cells, but the header ({}) has {}",
            position.within(file),
            cells.len(),
            header.join(", "),
            header.len()
        );
        return Err(bad_input(message, format!("{QUOTING}; or name the `separator`")));
    }
    let kept = if keeps_notes { width(&cells) } else { 0 };
    cells.resize(header.len().max(kept), String::new());
    let mut named = Map::new();
    for (at, cell) in cells.into_iter().enumerate() {
        // Only unnamed columns can share a name. The others get what pandas calls them.
        let own = header.get(at).filter(|name| !named.contains_key(*name));
        named.insert(own.cloned().unwrap_or_else(|| format!("Unnamed: {at}")), cell.into());
    }
    Ok(Record { tabular: true, ..Record::new(position, named) })
}

fn clean(name: &str) -> &str {
    name.trim_start_matches('\u{feff}').trim()
}

fn names((position, cells): Cells, file: &str, above: usize) -> Result<Vec<String>> {
    let names: Vec<String> = cells[..width(&cells)].iter().map(|cell| clean(cell).to_owned()).collect();
    let mut seen = HashSet::new();
    for name in names.iter().filter(|name| !name.is_empty()) {
        if name.len() > limits::NAME_BYTES {
            return Err(bad_input(
                format!(
                    "{}: a column's name is longer than the limit of {} bytes",
                    position.within(file),
                    limits::NAME_BYTES
                ),
                "shorten it; if that row is no header, give header = false or --header false",
            ));
        }
        if !seen.insert(name) {
            return Err(bad_input(
                format!("{}: the header names `{name}` twice", position.within(file)),
                "give each column its own name",
            ));
        }
    }
    if above > 0 {
        notice::tell(format!("{file}: the header is in row {position}; what stands above it is passed over"));
    }
    Ok(names)
}
