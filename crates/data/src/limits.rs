//! How large data may be. Past a limit comes a quick refusal, not a machine that has run out of memory.

use std::io::{self, BufRead, Read};

use flate2::bufread::MultiGzDecoder;
use toolkit_runtime::error::bad_input;

pub const ROW_BYTES: usize = 16 << 20;
/// A file that must be read whole, such as a data frame in one JSON object.
pub const DOCUMENT_BYTES: usize = 256 << 20;
pub const LABELS: usize = 50_000;
pub const SHEET_COLUMNS: usize = 1024;
/// Each row holds a copy of its columns' names.
pub const NAME_BYTES: usize = 1024;
const UNPACKED_BYTES: u64 = 8 << 30;
/// Beyond this many bytes, a file may unpack to no more than `RATIO` times its size.
const ANY_RATIO_BYTES: u64 = 64 << 20;
const RATIO: u64 = 500;

pub fn long_row(place: &str) -> anyhow::Error {
    let help =
        "split the text; or look for a quote or bracket that is never closed, or for missing line breaks";
    bad_input(format!("{place}: the row is longer than the limit of {} MiB", ROW_BYTES >> 20), help)
}

/// The most that a file of `packed` bytes may unpack to.
pub fn unpacked(packed: u64) -> u64 {
    packed.saturating_mul(RATIO).clamp(ANY_RATIO_BYTES, UNPACKED_BYTES)
}

pub fn unpacks_too_far() -> io::Error {
    io::Error::other(format!(
        "it unpacks to more than {} GiB, or to more than {RATIO} times its size",
        UNPACKED_BYTES >> 30
    ))
}

/// Unpacks gzip, and fails once it has unpacked too far.
pub struct Gunzip<R> {
    /// The limit of the `Take` counts down the packed bytes that are read.
    decoder: MultiGzDecoder<io::Take<R>>,
    unpacked_bytes: u64,
}

impl<R: BufRead> Gunzip<R> {
    pub fn new(packed: R) -> Self {
        Self { decoder: MultiGzDecoder::new(packed.take(u64::MAX)), unpacked_bytes: 0 }
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer)?;
        self.unpacked_bytes += count as u64;
        let packed_bytes = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked_bytes > unpacked(packed_bytes) {
            return Err(unpacks_too_far());
        }
        Ok(count)
    }
}
