//! Text to ids and back. Text never becomes a control token: those are placed by id.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};

use super::bpe::{Bpe, byte_characters};
use super::prompt::{TURN_END, TURN_START};
use crate::error::bad_input;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What each id spells.
    bytes: Vec<Vec<u8>>,
    control: Vec<u32>,
    pub bos: Option<u32>,
    pub turn_start: u32,
    /// Ends the user's turn, and ends every answer.
    pub eos: u32,
}

impl Tokenizer {
    pub fn new(bpe: &Bpe) -> Result<Self> {
        let mut inner =
            tokenizers::Tokenizer::from_bytes(serde_json::to_vec(&bpe.to_json())?).map_err(|error| {
                bad_input(
                    format!("tokenizer.json cannot be loaded: {error}"),
                    "download or save the tokenizer again",
                )
            })?;
        inner.set_encode_special_tokens(true);
        let byte_of: HashMap<char, u8> = byte_characters().into_iter().zip(0..=255).collect();
        let bytes = bpe.tokens.iter().map(|token| match token.added {
            Some(_) => token.text.as_bytes().to_vec(),
            None => token.text.chars().filter_map(|character| byte_of.get(&character).copied()).collect(),
        });
        let id = |text: &str| inner.token_to_id(text).with_context(|| format!("the tokenizer lacks {text}"));
        Ok(Self {
            bytes: bytes.collect(),
            control: (0..)
                .zip(&bpe.tokens)
                .filter(|(_, token)| token.is_control())
                .map(|(id, _)| id)
                .collect(),
            bos: bpe.bos.as_deref().map(id).transpose()?,
            turn_start: id(TURN_START)?,
            eos: id(TURN_END)?,
            inner,
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// The start of `text` that takes at most `limit` tokens.
    pub fn head<'a>(&self, text: &'a str, limit: usize) -> Result<&'a str> {
        if text.len() <= limit {
            return Ok(text);
        }
        // No more than this can fit, so a huge text costs no more than a long one.
        let longest = self.bytes.iter().map(Vec::len).max().unwrap_or(1);
        let text = &text[..text.ceil_char_boundary(longest * (limit + 1))];
        let encoding = self.inner.encode(text, false).map_err(|error| anyhow!(error))?;
        Ok(encoding
            .get_offsets()
            .get(limit)
            .map_or(text, |(start, _)| &text[..text.floor_char_boundary(*start)]))
    }

    pub fn spelling(&self, id: u32) -> &[u8] {
        &self.bytes[id as usize]
    }

    #[cfg(test)]
    pub fn decode(&self, ids: &[u32]) -> Vec<u8> {
        ids.iter().flat_map(|id| self.spelling(*id)).copied().collect()
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.control.binary_search(&id).is_ok()
    }

    pub fn spells_control(&self, text: &str) -> bool {
        self.control.iter().any(|id| text.contains(&*String::from_utf8_lossy(self.spelling(*id))))
    }
}
