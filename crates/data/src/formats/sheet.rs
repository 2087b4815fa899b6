//! One sheet of a workbook: xlsx, xlsb, xls or ods.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use anyhow::{Context, Result};
use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx};
use toolkit_runtime::error::{bad_input, contain_panic, suggest};

use super::input::{BinaryFormat, Opened, unreadable};
use super::table::{self, Cells, TOP};
use crate::limits;
use crate::options::ReadOptions;
use crate::record::Position;

pub const FORMAT: BinaryFormat = BinaryFormat { title: "a workbook", fits, open };

const ZIP_START: &[u8] = b"PK\x03\x04";
const OLD_EXCEL_START: &[u8] = b"\xd0\xcf\x11\xe0";

type Workbook = Sheets<BufReader<File>>;

fn fits(start: &[u8]) -> bool {
    start.starts_with(ZIP_START) || start.starts_with(OLD_EXCEL_START)
}

fn workbook(mut file: File) -> Result<Workbook> {
    let mut start = [0; 4];
    file.read_exact(&mut start)?;
    file.rewind()?;
    if start == OLD_EXCEL_START {
        return Ok(Sheets::Xls(
            Xls::new(BufReader::new(file)).context("it is no xls file, or it has a password")?,
        ));
    }
    let entries = checked_entries(&file)?;
    file.rewind()?;
    let has = |entry: &str| entries.iter().any(|name| name == entry);
    let file = BufReader::new(file);
    Ok(if has("content.xml") {
        Sheets::Ods(Ods::new(file)?)
    } else if has("xl/workbook.bin") {
        Sheets::Xlsb(Xlsb::new(file)?)
    } else {
        Sheets::Xlsx(Xlsx::new(file).context("it is a zip file, but no workbook")?)
    })
}

fn open(file: File, name: String, options: &ReadOptions) -> Result<Opened> {
    // The crate panics on some damaged files.
    let failed = |error: anyhow::Error| unreadable(&name, format_args!("{error:#}"));
    let mut book = contain_panic(|| workbook(file)).map_err(failed)?;
    let mut filled = Vec::new();
    for sheet in sheets_to_read(&book, &name, options)? {
        let rows = contain_panic(|| rows(&mut book, &sheet)).map_err(failed)?;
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
    table::records(rows.map(Ok), name, options, true)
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

/// The names of a zip file's entries. An entry's stated size can lie, so each is unpacked and counted.
fn checked_entries(file: &File) -> io::Result<Vec<String>> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    let mut bytes_left = limits::unpacked(file.metadata()?.len());
    let mut names = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        names.push(String::from_utf8_lossy(entry.name_raw()).into_owned());
        let mut entry = entry.take(bytes_left + 1);
        let size = io::copy(&mut entry, &mut io::sink())?;
        bytes_left = bytes_left.checked_sub(size).ok_or_else(limits::unpacks_too_far)?;
    }
    Ok(names)
}

fn rows(book: &mut Workbook, sheet: &str) -> Result<Vec<Cells>> {
    let mut rows = Vec::new();
    // Cell by cell where the crate can: as a dense range, one stray cell far off takes much memory.
    if let Sheets::Xlsx(book) = book {
        let mut reader = book.worksheet_cells_reader(sheet)?;
        while let Some(cell) = reader.next_cell()? {
            let (row, column) = cell.get_position();
            put(&mut rows, row as usize, column as usize, cell.get_value().clone().into());
        }
        return Ok(rows);
    }
    let range = book.worksheet_range(sheet)?;
    let (top, left) = range.start().unwrap_or_default();
    for (row, column, cell) in range.used_cells() {
        put(&mut rows, top as usize + row, left as usize + column, cell.clone());
    }
    Ok(rows)
}

/// Cells come row by row, counted from 0.
fn put(rows: &mut Vec<Cells>, row: usize, column: usize, cell: Data) {
    const COLUMNS: usize = 1024;
    let position = Position::Line(row + 1);
    let text = shown(cell);
    if text.is_empty() || column >= COLUMNS {
        return;
    }
    if rows.last().is_none_or(|(last, _)| *last != position) {
        rows.push((position, Vec::new()));
    }
    if let Some((_, cells)) = rows.last_mut() {
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = text;
    }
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
