//! Where in a CSV cell a byte stands (RFC 4180), for what the `csv` crate does not check or skip.

use std::io::{self, Read};

use super::Input;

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

/// Under a header such as `text, label`, the space is part of the separator, and would hide a cell's opening
/// quote. This drops it from the columns that are `spaced`.
pub struct Unspaced {
    input: Input,
    separator: u8,
    quotes: bool,
    spaced: Vec<bool>,
    state: State,
    column: usize,
}

impl Unspaced {
    pub fn new(input: Input, separator: u8, quotes: bool, spaced: Vec<bool>) -> Self {
        Self { input, separator, quotes, spaced, state: State::Start, column: 0 }
    }

    fn keeps(&mut self, byte: u8) -> bool {
        if byte == b' ' && self.state == State::Start && self.spaced.get(self.column) == Some(&true) {
            return false;
        }
        let next = self.state.after(byte, self.separator).filter(|_| self.quotes || byte != b'"');
        self.state = next.unwrap_or(State::Plain);
        if self.state == State::Start {
            self.column = if byte == self.separator { self.column + 1 } else { 0 };
        }
        true
    }
}

impl Read for Unspaced {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (count, mut kept) = (self.input.read(buffer)?, 0);
            for at in 0..count {
                buffer[kept] = buffer[at];
                kept += usize::from(self.keeps(buffer[at]));
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}
