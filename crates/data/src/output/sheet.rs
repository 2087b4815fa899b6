//! Rows for a spreadsheet, in which a user's text never becomes a formula.

use std::io::{Seek, Write};

use anyhow::Result;
use rust_xlsxwriter::Workbook;
use serde_json::Value;
use toolkit_runtime::error::bad_input;

use super::table::{Cells, Header, text_of};
use crate::formula::as_text;

/// Excel's limits.
const MOST_ROWS: usize = 1_048_575;
const MOST_CHARACTERS: usize = 32_767;
const MOST_EXACT: f64 = 1e15;

pub fn write_csv(
    header: &Header,
    rows: impl Iterator<Item = Result<Cells>>,
    separator: u8,
    file: impl Write,
) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(file);
    writer.write_record(header.names().map(|name| as_text(name.into())))?;
    for row in rows {
        writer.write_record(header.arrange(&row?).map(|cell| as_text(text_of(cell))))?;
    }
    Ok(writer.flush()?)
}

/// `number` counts the rows from 1.
pub fn check_fits_xlsx(number: usize, cells: &Cells) -> Result<()> {
    let help = "write a .csv, .jsonl or .parquet file instead";
    if number > MOST_ROWS {
        return Err(bad_input(format!("a sheet holds only {MOST_ROWS} rows below its header"), help));
    }
    match cells.iter().find(|(_, cell)| text_of(cell).encode_utf16().count() > MOST_CHARACTERS) {
        Some((name, _)) => Err(bad_input(
            format!("`{name}` is longer than the {MOST_CHARACTERS} characters that a sheet's cell holds"),
            help,
        )),
        None => Ok(()),
    }
}

pub fn write_xlsx(
    header: &Header,
    rows: impl Iterator<Item = Result<Cells>>,
    file: impl Write + Seek + Send,
) -> Result<()> {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet_with_constant_memory()?;
    for (column, name) in header.names().enumerate() {
        sheet.write_string(0, column.try_into()?, name)?;
    }
    for (row, cells) in (1..).zip(rows) {
        for (column, cell) in (0..).zip(header.arrange(&cells?)) {
            match (cell, cell.as_f64()) {
                (Value::Null, _) => continue,
                (Value::Bool(truth), _) => sheet.write_boolean(row, column, *truth)?,
                (_, Some(number)) if cell.is_f64() || number.abs() < MOST_EXACT => {
                    sheet.write_number(row, column, number)?
                }
                _ => sheet.write_string(row, column, text_of(cell))?,
            };
        }
    }
    Ok(book.save_to_writer(file)?)
}
