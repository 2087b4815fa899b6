//! What an ods sheet takes in memory. The crate expands each repeated cell and row before it gives any.

use std::io::BufRead;

use anyhow::Result;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

/// Of a cell in the crate's dense range.
const CELL_BYTES: u64 = 32;

fn count(element: &BytesStart, key: &str) -> u64 {
    let value = element.try_get_attribute(key).ok().flatten();
    value.and_then(|found| found.value.trim().parse().ok()).unwrap_or(1)
}

#[derive(Default)]
struct Tally {
    bytes: u64,
    /// Of the sheet, up to the last cell that holds anything.
    rows: u64,
    columns: u64,
    /// Where the row and the cell that are open end, and how often each is repeated.
    row_end: u64,
    row_repeats: u64,
    cell_end: u64,
    cell_repeats: u64,
}

impl Tally {
    fn open(&mut self, element: &BytesStart) {
        match element.name().as_ref() {
            "table:table" => *self = Self { bytes: self.total(), ..Self::default() },
            "table:table-row" => {
                self.row_repeats = count(element, "table:number-rows-repeated");
                self.row_end = self.row_end.saturating_add(self.row_repeats);
                self.cell_end = 0;
            }
            "table:table-cell" | "table:covered-table-cell" => {
                self.cell_repeats = count(element, "table:number-columns-repeated");
                self.cell_end = self.cell_end.saturating_add(self.cell_repeats);
                if element.try_get_attribute("office:value-type").is_ok_and(|kind| kind.is_some()) {
                    self.fill(element.len() as u64);
                }
            }
            "text:s" => self.fill(count(element, "text:c")),
            _ => {}
        }
    }

    fn fill(&mut self, bytes: u64) {
        self.bytes = self
            .bytes
            .saturating_add(bytes.saturating_mul(self.cell_repeats).saturating_mul(self.row_repeats));
        self.rows = self.row_end;
        self.columns = self.columns.max(self.cell_end);
    }

    fn total(&self) -> u64 {
        self.bytes.saturating_add(self.rows.saturating_mul(self.columns).saturating_mul(CELL_BYTES))
    }
}

/// `content` is the file's `content.xml`.
pub fn expanded_bytes(content: impl BufRead) -> Result<u64> {
    let mut reader = Reader::from_reader(content);
    let mut buffer = Vec::new();
    let mut tally = Tally::default();
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(element) | Event::Empty(element) => tally.open(&element),
            Event::Text(text) if !text.trim().is_empty() => tally.fill(text.len() as u64),
            Event::Eof => return Ok(tally.total()),
            _ => {}
        }
        buffer.clear();
    }
}
