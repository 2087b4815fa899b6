//! One sheet of an xlsx workbook.

use std::fs::File;
use std::io::{self, BufReader, Read};

use anyhow::Result;
use calamine::{Data, Reader, SheetType, SheetVisible, Xlsx};

use super::table::{self, Cells, TOP};
use super::{Records, unreadable};
use crate::data::{Reading, limits};
use crate::error::{bad_input, suggest};

pub fn records(file: File, name: String, reading: &Reading) -> Result<Records> {
    check_size(&file).map_err(|error| unreadable(&name, error))?;
    let mut book = Xlsx::new(BufReader::new(file))
        .map_err(|error| unreadable(&name, format_args!("it is a zip file, but not xlsx: {error}")))?;
    let mut sheets: Vec<String> = book.sheet_names();
    match &reading.sheet {
        Some(named) if sheets.contains(named) => sheets = vec![named.clone()],
        Some(named) => {
            return Err(bad_input(format!("{name} has no sheet `{named}`"), suggest(named, sheets)));
        }
        None => sheets.retain(|sheet| {
            book.sheets_metadata().iter().any(|one| {
                one.name == *sheet && one.typ == SheetType::WorkSheet && one.visible == SheetVisible::Visible
            })
        }),
    }
    let mut read = Vec::new();
    for sheet in sheets {
        let rows = rows(&mut book, &sheet).map_err(|error| unreadable(&name, error))?;
        read.extend((!rows.is_empty()).then_some((sheet, rows)));
    }
    let names_columns =
        |rows: &[Cells]| rows.iter().take(TOP).any(|(_, cells)| table::is_header(cells, reading));
    if read.iter().any(|(_, rows)| names_columns(rows)) {
        read.retain(|(_, rows)| names_columns(rows));
    }
    if read.len() > 1 {
        let sheets: Vec<&String> = read.iter().map(|(sheet, _)| sheet).collect();
        return Err(bad_input(
            format!("{name} has rows on several sheets: {sheets:?}"),
            "name one with `sheet`",
        ));
    }
    Ok(table::records(read.into_iter().flat_map(|(_, rows)| rows).map(Ok), name, reading, true))
}

/// An entry's stated size can lie, so each is unpacked and counted.
fn check_size(file: &File) -> io::Result<()> {
    let (mut archive, mut left) =
        (zip::ZipArchive::new(BufReader::new(file))?, limits::unpacked(file.metadata()?.len()));
    for entry in 0..archive.len() {
        let size = io::copy(&mut archive.by_index(entry)?.take(left + 1), &mut io::sink())?;
        left = left.checked_sub(size).ok_or_else(limits::unpacks_too_far)?;
    }
    Ok(())
}

/// Cell by cell: as a dense range, one stray cell far off would take all memory.
fn rows(book: &mut Xlsx<BufReader<File>>, sheet: &str) -> Result<Vec<Cells>, calamine::XlsxError> {
    const COLUMNS: usize = 1024;
    let (mut reader, mut rows) = (book.worksheet_cells_reader(sheet)?, Vec::<Cells>::new());
    while let Some(cell) = reader.next_cell()? {
        let ((row, column), text) = (cell.get_position(), shown(cell.get_value().clone().into()));
        let (line, column) = (row as usize + 1, column as usize);
        if text.is_empty() || column >= COLUMNS {
            continue;
        } else if rows.last().is_none_or(|(last, _)| *last != line) {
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
