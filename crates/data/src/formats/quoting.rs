//! Where in a CSV cell a byte stands (RFC 4180), for what the `csv` crate does not check or skip.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::input::Input;
use crate::limits::ROW_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Plain,
    Quoted,
    AfterQuote,
}

impl State {
    /// `None` where a quoted cell goes on past its closing quote.
    fn after(self, byte: u8, separator: u8) -> Option<Self> {
        Some(match (self, byte) {
            (Self::Start | Self::AfterQuote, b'"') => Self::Quoted,
            (Self::Quoted, b'"') => Self::AfterQuote,
            (Self::Quoted, _) => Self::Quoted,
            (_, byte) if byte == separator || byte == b'\r' || byte == b'\n' => Self::Start,
            (Self::AfterQuote, _) => return None,
            _ => Self::Plain,
        })
    }
}

/// Whether every cell that opens with a quote closes with one.
pub fn is_sound(record: &[u8], separator: u8) -> bool {
    let end = record.iter().try_fold(State::Start, |state, byte| state.after(*byte, separator));
    end.is_some_and(|end| end != State::Quoted)
}

/// Whether the cell that `rest` opens with a quote is closed by one within this line.
fn closes(rest: &[u8], separator: u8) -> bool {
    let mut state = State::Start;
    for byte in rest {
        match state.after(*byte, separator) {
            None => return false,
            Some(State::Start) => return true,
            Some(next) => state = next,
        }
    }
    state == State::AfterQuote
}

/// Under a header such as `text, label`, the space is part of the separator, and would hide a cell's opening
/// quote. This drops it from the columns that are `spaced`. A quote that it uncovers stays text unless it `closes`.
pub struct Unspaced {
    input: Input,
    separator: u8,
    quotes: bool,
    spaced: Vec<bool>,
    state: State,
    column: usize,
    ready: VecDeque<u8>,
}

impl Unspaced {
    pub fn new(input: Input, separator: u8, quotes: bool, spaced: Vec<bool>) -> Self {
        Self { input, separator, quotes, spaced, state: State::Start, column: 0, ready: VecDeque::new() }
    }

    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        for byte in self.input.by_ref().bytes().take(ROW_BYTES) {
            line.push(byte?);
            if matches!(line.last(), Some(b'\r' | b'\n')) {
                break;
            }
        }
        Ok(line)
    }

    fn unspace(&mut self, mut line: &[u8]) {
        while let Some((&byte, rest)) = line.split_first() {
            line = rest;
            let opens_spaced_cell = self.state == State::Start && self.spaced.get(self.column) == Some(&true);
            if byte != b' ' || !opens_spaced_cell {
                self.put(byte);
            } else if self.quotes && line.starts_with(b"\"") && !closes(line, self.separator) {
                let end = line.iter().position(|byte| [self.separator, b'\r', b'\n'].contains(byte));
                let (cell, rest) = line.split_at(end.unwrap_or(line.len()));
                self.put_quoted(cell);
                line = rest;
            }
        }
    }

    fn put_quoted(&mut self, cell: &[u8]) {
        self.put(b'"');
        for &byte in cell {
            if byte == b'"' {
                self.put(byte);
            }
            self.put(byte);
        }
        self.put(b'"');
    }

    fn put(&mut self, byte: u8) {
        self.state = if byte == b'"' && !self.quotes {
            State::Plain
        } else {
            self.state.after(byte, self.separator).unwrap_or(State::Plain)
        };
        if self.state == State::Start {
            self.column = if byte == self.separator { self.column + 1 } else { 0 };
        }
        self.ready.push_back(byte);
    }
}

impl Read for Unspaced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.is_empty() {
            let line = self.line()?;
            if line.is_empty() {
                break;
            }
            self.unspace(&line);
        }
        self.ready.read(buffer)
    }
}
