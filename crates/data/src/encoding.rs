//! Bytes in any usual encoding to UTF-8, as a stream. What cannot be decoded is passed on as bytes that are not
//! UTF-8, so that the reader of the row can name its line.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use toolkit_store::log;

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
        let marked = Encoding::for_bom(start).map(|(encoding, _)| encoding);
        // A task's files share one `encoding`, and those that `annotate` and `suggest` add to them are UTF-8.
        let named = named.filter(|_| !is_utf8_beyond_ascii(start));
        let state = match marked.or(named).or(unmarked_utf16(start)) {
            Some(encoding) => State::Known(encoding.new_decoder_with_bom_removal()),
            None => State::Open,
        };
        Ok(Self { source, name: name.into(), state, run: Vec::new(), ready: io::Cursor::default() })
    }

    /// Returns whether the source has ended.
    fn decode_more(&mut self) -> io::Result<bool> {
        let bytes = self.source.fill_buf()?.to_vec();
        self.source.consume(bytes.len());
        let out = match &mut self.state {
            State::Known(decoder) => decode_known(decoder, &bytes),
            State::Utf8 => bytes.clone(),
            State::Open | State::Western => self.decode_unknown(&bytes),
        };
        if bytes.is_empty() {
            self.state = State::Utf8;
        }
        self.ready = io::Cursor::new(out);
        Ok(bytes.is_empty())
    }

    fn decode_unknown(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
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
        out
    }

    /// The first run decides. Western text has its accents a few at a time; longer runs are another script.
    fn settle_run(&mut self, out: &mut Vec<u8>) {
        let run = std::mem::take(&mut self.run);
        if run.is_empty() {
            return;
        }
        let is_utf8 = std::str::from_utf8(&run).is_ok();
        if matches!(self.state, State::Open) && !is_utf8 && run.len() <= 3 {
            log::warn(format_args!("{} is not UTF-8, and is read as Windows-1252", self.name));
            self.state = State::Western;
        }
        match self.state {
            State::Western if is_utf8 || run.len() > 4 => out.push(UNDECODABLE),
            State::Western => out.extend(WINDOWS_1252.decode_without_bom_handling(&run).0.bytes()),
            _ => {
                self.state = State::Utf8;
                out.extend(run);
            }
        }
    }
}

/// The last character may be cut.
fn is_utf8_beyond_ascii(start: &[u8]) -> bool {
    match std::str::from_utf8(start) {
        Ok(text) => !text.is_ascii(),
        Err(error) => error.error_len().is_none() && !start[..error.valid_up_to()].is_ascii(),
    }
}

/// Without a byte order mark, UTF-16 shows in the zero that is half of each ASCII character.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let zeros =
        |parity: usize| start.iter().take(256).skip(parity).step_by(2).filter(|byte| **byte == 0).count();
    let even = zeros(0);
    let odd = zeros(1);
    if odd > 4 * even + 2 {
        Some(UTF_16LE)
    } else if even > 4 * odd + 2 {
        Some(UTF_16BE)
    } else {
        None
    }
}

/// Empty `bytes` end the stream.
fn decode_known(decoder: &mut Decoder, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut space = vec![0; 3 * bytes.len() + 16];
    let mut rest = bytes;
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(rest, &mut space, bytes.is_empty());
        out.extend(&space[..written]);
        rest = &rest[read..];
        match result {
            DecoderResult::InputEmpty => return out,
            DecoderResult::Malformed(..) => out.push(UNDECODABLE),
            DecoderResult::OutputFull => {}
        }
    }
}

impl<R: BufRead> Read for Utf8<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && !self.decode_more()? {}
        self.ready.read(buffer)
    }
}
