//! One sheet of an xlsx workbook.

use std::fs::File;
use std::io::{self, BufReader, Read};

use anyhow::Result;
use calamine::{Data, Reader, SheetType, SheetVisible, Xlsx};
use toolkit_runtime::error::{bad_input, suggest};

use super::input::{BinaryFormat, unreadable};
use super::table::{self, Cells, TOP};
use crate::limits;
use crate::options::ReadOptions;
use crate::record::Records;

pub const FORMAT: BinaryFormat = BinaryFormat { fits, records };

type Workbook = Xlsx<BufReader<File>>;

/// A workbook is a zip file.
fn fits(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04")
}

fn records(file: File, name: String, options: &ReadOptions) -> Result<Records> {
    check_size(&file).map_err(|error| unreadable(&name, error))?;
    let mut book = Xlsx::new(BufReader::new(file))
        .map_err(|error| unreadable(&name, format_args!("it is a zip file, but not xlsx: {error}")))?;
    let mut filled = Vec::new();
    for sheet in sheets_to_read(&book, &name, options)? {
        let rows = rows(&mut book, &sheet).map_err(|error| unreadable(&name, error))?;
        if !rows.is_empty() {
            filled.push((sheet, rows));
        }
    }
    let names_columns =
        |rows: &[Cells]| rows.iter().take(TOP).any(|(_, cells)| table::is_header(cells, options));
    if filled.iter().any(|(_, rows)| names_columns(rows)) {
        filled.retain(|(_, rows)| names_columns(rows));
    }
    if filled.len() > 1 {
        let sheets: Vec<&String> = filled.iter().map(|(sheet, _)| sheet).collect();
        return Err(bad_input(
            format!("{name} has rows on several sheets: {sheets:?}"),
            "name one with `sheet`",
        ));
    }
    let rows = filled.into_iter().flat_map(|(_, rows)| rows);
    Ok(table::records(rows.map(Ok), name, options, true))
}

/// The sheet that is named, or else the visible worksheets.
fn sheets_to_read(book: &Workbook, name: &str, options: &ReadOptions) -> Result<Vec<String>> {
    if let Some(named) = &options.sheet {
        let sheets = book.sheet_names();
        if !sheets.contains(named) {
            return Err(bad_input(format!("{name} has no sheet `{named}`"), suggest(named, sheets)));
        }
        return Ok(vec![named.clone()]);
    }
    let sheets = book.sheets_metadata().iter();
    let visible =
        sheets.filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    Ok(visible.map(|sheet| sheet.name.clone()).collect())
}

/// An entry's stated size can lie, so each is unpacked and counted.
fn check_size(file: &File) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    let mut bytes_left = limits::unpacked(file.metadata()?.len());
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?.take(bytes_left + 1);
        let size = io::copy(&mut entry, &mut io::sink())?;
        bytes_left = bytes_left.checked_sub(size).ok_or_else(limits::unpacks_too_far)?;
    }
    Ok(())
}

/// Cell by cell: as a dense range, one stray cell far off would take all memory.
fn rows(book: &mut Workbook, sheet: &str) -> Result<Vec<Cells>, calamine::XlsxError> {
    const COLUMNS: usize = 1024;
    let mut reader = book.worksheet_cells_reader(sheet)?;
    let mut rows: Vec<Cells> = Vec::new();
    while let Some(cell) = reader.next_cell()? {
        let (row, column) = cell.get_position();
        let line = row as usize + 1;
        let column = column as usize;
        let text = shown(cell.get_value().clone().into());
        if text.is_empty() || column >= COLUMNS {
            continue;
        }
        if rows.last().is_none_or(|(last, _)| *last != line) {
            rows.push((line, Vec::new()));
        }
        if let Some((_, cells)) = rows.last_mut() {
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = text;
        }
    }
    Ok(rows)
}

fn shown(cell: Data) -> String {
    match cell {
        Data::Bool(truth) => truth.to_string().to_uppercase(),
        Data::DateTime(when) if !when.is_duration() => match when.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        other => other.to_string(),
    }
}
