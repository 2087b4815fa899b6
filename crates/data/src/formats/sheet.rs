//! One sheet of a workbook: xlsx, xlsb, xls or ods.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use anyhow::{Context, Result};
use calamine::{Data, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx};
use toolkit_runtime::error::{bad_input, contain_panic, suggest};

use super::input::{BinaryFormat, Opened, unreadable};
use super::ods_size::expanded_bytes;
use super::table::{self, Cells, TOP};
use crate::options::ReadOptions;
use crate::record::{Position, Record};
use crate::{limits, notice};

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
        check_ods(file.get_ref())?;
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
    let mut bytes_left = limits::unpacked(file.metadata()?.len());
    let mut book = contain_panic(|| workbook(file)).map_err(failed)?;
    let mut filled = Vec::new();
    for sheet in sheets_to_read(&book, &name, options)? {
        let mut grid = Grid { bytes_left, ..Grid::default() };
        contain_panic(|| grid.fill(&mut book, &sheet)).map_err(failed)?;
        bytes_left = grid.bytes_left;
        if !grid.rows.is_empty() || grid.past_limit.is_some() {
            filled.push((sheet, grid));
        }
    }
    let names_columns =
        |rows: &[Cells]| rows.iter().take(TOP).any(|(_, cells)| table::is_header(cells, options));
    if filled.iter().any(|(_, grid)| names_columns(&grid.rows)) {
        filled.retain(|(_, grid)| names_columns(&grid.rows));
    }
    if filled.len() > 1 {
        let sheets: Vec<&String> = filled.iter().map(|(sheet, ..)| sheet).collect();
        return Err(bad_input(
            format!("{name} has rows on several sheets: {sheets:?}"),
            "name one with `sheet`",
        ));
    }
    let (_, Grid { rows, mut typed, past_limit, .. }) = filled.pop().unwrap_or_default();
    if let Some((row, column)) = past_limit {
        let limit = limits::SHEET_COLUMNS;
        let message =
            format!("{name}: row {row} has a cell in column {column}, past the limit of {limit} columns");
        // Below the header, such a cell belongs to no column that could be asked for.
        let header = rows.iter().take(TOP).find(|(_, cells)| table::is_header(cells, options));
        if header.is_none_or(|(position, _)| position.number() >= Some(row)) {
            return Err(bad_input(
                message,
                "move the columns that you need to the left, or remove the others",
            ));
        }
        notice::warn(format!("{message}; such cells are passed over"));
    }
    let Opened { records, settings } = table::records(rows.into_iter().map(Ok), name, options, true)?;
    let mut with_types = move |record: Record| Record {
        typed: record.position.number().and_then(|row| typed.remove(&row)).unwrap_or_default(),
        ..record
    };
    Ok(Opened { records: Box::new(records.map(move |record| record.map(&mut with_types))), settings })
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

fn check_ods(mut file: &File) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    if expanded_bytes(BufReader::new(archive.by_name("content.xml")?))?
        > limits::unpacked(file.metadata()?.len())
    {
        return Err(limits::unpacks_too_far().into());
    }
    Ok(file.rewind()?)
}

/// A sheet's cells as they are read. A workbook stores a repeated string once and an empty cell not at all, so what
/// they take here counts towards the limit on unpacking.
#[derive(Default)]
struct Grid {
    rows: Vec<Cells>,
    /// By a row's number, its [`Record::typed`].
    typed: HashMap<usize, Vec<usize>>,
    bytes_left: u64,
    /// The row and the column, from 1, of the first cell that lies too far to the right.
    past_limit: Option<(usize, usize)>,
}

impl Grid {
    /// Cell by cell where the crate can: as a dense range, one stray cell far off takes much memory.
    fn fill(&mut self, book: &mut Workbook, sheet: &str) -> Result<()> {
        match book {
            Sheets::Xlsx(book) => {
                let mut reader = book.worksheet_cells_reader(sheet)?;
                while let Some(cell) = reader.next_cell()? {
                    self.put(cell.get_position(), cell.get_value().clone().into())?;
                }
            }
            Sheets::Xlsb(book) => {
                let mut reader = book.worksheet_cells_reader(sheet)?;
                while let Some(cell) = reader.next_cell()? {
                    self.put(cell.get_position(), cell.get_value().clone().into())?;
                }
            }
            other => {
                let range = other.worksheet_range(sheet)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, cell) in range.used_cells() {
                    self.put((top + row as u32, left + column as u32), cell.clone())?;
                }
            }
        }
        Ok(())
    }

    /// Cells come row by row, counted from 0.
    fn put(&mut self, (row, column): (u32, u32), cell: Data) -> Result<()> {
        let (row, column) = (row as usize, column as usize);
        let is_typed = matches!(cell, Data::Int(_) | Data::Float(_) | Data::Bool(_));
        let text = shown(cell);
        self.spend(text.len())?;
        if text.is_empty() {
            return Ok(());
        }
        if column >= limits::SHEET_COLUMNS {
            self.past_limit.get_or_insert((row + 1, column + 1));
            return Ok(());
        }
        if is_typed {
            self.typed.entry(row + 1).or_default().push(column);
        }
        let position = Position::Line(row + 1);
        let mut cells =
            self.rows.pop_if(|(last, _)| *last == position).map(|(_, cells)| cells).unwrap_or_default();
        let width = cells.len().max(column + 1);
        self.spend((width - cells.len()) * size_of::<String>())?;
        cells.resize(width, String::new());
        cells[column] = text;
        self.rows.push((position, cells));
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes as u64).ok_or_else(limits::unpacks_too_far)?;
        Ok(())
    }
}

fn shown(cell: Data) -> String {
    match cell {
        Data::Bool(truth) => truth.to_string().to_uppercase(),
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => hours(time),
        Data::DateTime(when) => match when.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, _) => {
                format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
        },
        other => other.to_string(),
    }
}

/// A time of day or a duration, which a sheet holds as a number of days.
fn hours(time: ExcelDateTime) -> String {
    let sign = if time.as_f64() < 0.0 { "-" } else { "" };
    let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
    format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
