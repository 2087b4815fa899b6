//! Bytes in any usual encoding to UTF-8, as a stream. What cannot be decoded is passed on as bytes that are not
//! UTF-8, so that the reader of the row can name its line.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::log;

const UNDECODABLE: u8 = 0xff;
pub const NAME_THE_ENCODING: &str = "save the file as UTF-8, or name its `encoding`, such as \"windows-1252\", \"windows-1251\" or \"shift_jis\"";

enum State {
    /// Nothing but ASCII so far.
    Open,
    Utf8,
    Western,
    Known(Decoder),
}

pub struct Utf8<R> {
    source: R,
    name: String,
    state: State,
    /// The bytes beyond ASCII since the last within it.
    run: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl<R: BufRead> Utf8<R> {
    pub fn new(mut source: R, name: &str, named: Option<&'static Encoding>) -> io::Result<Self> {
        let start = source.fill_buf()?;
        // Without a byte order mark, UTF-16 shows in the zero that is half of each ASCII character.
        let zeros =
            |parity: usize| start.iter().take(256).skip(parity).step_by(2).filter(|byte| **byte == 0).count();
        let unmarked = match (zeros(0), zeros(1)) {
            (even, odd) if odd > 4 * even + 2 => Some(UTF_16LE),
            (even, odd) if even > 4 * odd + 2 => Some(UTF_16BE),
            _ => None,
        };
        let known = Encoding::for_bom(start).map(|(marked, _)| marked).or(named).or(unmarked);
        let state =
            known.map_or(State::Open, |encoding| State::Known(encoding.new_decoder_with_bom_removal()));
        Ok(Self { source, name: name.into(), state, run: Vec::new(), ready: io::Cursor::default() })
    }

    /// Returns whether the source has ended.
    fn decode_more(&mut self) -> io::Result<bool> {
        let (bytes, mut out) = (self.source.fill_buf()?.to_vec(), Vec::new());
        self.source.consume(bytes.len());
        if let State::Known(decoder) = &mut self.state {
            let (mut rest, mut space) = (&bytes[..], vec![0; 3 * bytes.len() + 16]);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut space, bytes.is_empty());
                out.extend(&space[..written]);
                rest = &rest[read..];
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::Malformed(..) => out.push(UNDECODABLE),
                    DecoderResult::OutputFull => {}
                }
            }
        } else if matches!(self.state, State::Utf8) {
            out.clone_from(&bytes);
        } else {
            for piece in bytes.chunk_by(|a, b| a.is_ascii() == b.is_ascii()) {
                if piece[0].is_ascii() {
                    self.settle_run(&mut out);
                    out.extend(piece);
                } else {
                    self.run.extend(piece);
                }
            }
            if bytes.is_empty() || self.run.len() > 1 << 16 || matches!(self.state, State::Utf8) {
                self.settle_run(&mut out);
            }
        }
        if bytes.is_empty() {
            self.state = State::Utf8;
        }
        self.ready = io::Cursor::new(out);
        Ok(bytes.is_empty())
    }

    /// The first run decides. Western text has its accents a few at a time; longer runs are another script.
    fn settle_run(&mut self, out: &mut Vec<u8>) {
        let run = std::mem::take(&mut self.run);
        let (utf8, short) = (std::str::from_utf8(&run).is_ok(), run.len() <= 3);
        match self.state {
            _ if run.is_empty() => {}
            State::Western if utf8 || run.len() > 4 => out.push(UNDECODABLE),
            State::Open | State::Western if !utf8 && (short || matches!(self.state, State::Western)) => {
                if matches!(std::mem::replace(&mut self.state, State::Western), State::Open) {
                    log::warn(format_args!("{} is not UTF-8, and is read as Windows-1252", self.name));
                }
                out.extend(WINDOWS_1252.decode_without_bom_handling(&run).0.bytes());
            }
            _ => {
                self.state = State::Utf8;
                out.extend(run);
            }
        }
    }
}

impl<R: BufRead> Read for Utf8<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && !self.decode_more()? {}
        self.ready.read(buffer)
    }
}
