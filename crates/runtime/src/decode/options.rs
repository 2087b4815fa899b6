//! How a generator is asked.

use serde::{Deserialize, Serialize};

use crate::choices::Decoding;

/// Heads that do not generate ignore these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecodeOptions {
    /// Indexes the prompts.
    pub prompt: usize,
    pub decoding: Decoding,
}

impl DecodeOptions {
    pub const FIRST: Self = Self { prompt: 0, decoding: Decoding::Constrained };
}
