//! Text to ids and back. Text never becomes a control token: those are placed by id.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, anyhow};

use super::vocab::{Scheme, Token, Vocab, byte_characters};
use crate::error::bad_input;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// What each id spells.
    bytes: Vec<Vec<u8>>,
    by_bytes: HashMap<Vec<u8>, u32>,
    control: Vec<u32>,
    longest: usize,
    /// The tokens around every text.
    pub before: Option<u32>,
    pub after: Option<u32>,
}

impl Tokenizer {
    pub fn new(vocab: &Vocab) -> Result<Self> {
        let control: Vec<u32> =
            (0..).zip(&vocab.tokens).filter(|(_, token)| token.is_control()).map(|(id, _)| id).collect();
        let mut json = vocab.to_json();
        if vocab.scheme == Scheme::Unigram {
            // Unigram would find `<s>` in a text as it finds any piece. No piece of a text starts with a space.
            control.iter().for_each(|id| json["model"]["vocab"][*id as usize][0] = format!(" {id}").into());
            json["added_tokens"]
                .as_array_mut()
                .into_iter()
                .for_each(|added| added.retain(|one| one["special"] != true));
        }
        let mut inner = tokenizers::Tokenizer::from_bytes(serde_json::to_vec(&json)?).map_err(|error| {
            bad_input(
                format!("tokenizer.json cannot be loaded: {error}"),
                "download or save the tokenizer again",
            )
        })?;
        inner.set_encode_special_tokens(true);
        let byte_of: HashMap<char, u8> = byte_characters().into_iter().zip(0..=255).collect();
        let spelling = |token: &Token| match (vocab.scheme, token.fallback_byte()) {
            (Scheme::CharacterBpe, Some(byte)) => vec![byte],
            _ if token.added.is_some() => token.text.as_bytes().to_vec(),
            (Scheme::ByteBpe, _) => token.text.chars().filter_map(|one| byte_of.get(&one).copied()).collect(),
            _ => token.text.replace('▁', " ").into_bytes(),
        };
        let bytes: Vec<Vec<u8>> = vocab.tokens.iter().map(spelling).collect();
        let id = |text: &Option<String>| Some(vocab.id(text.as_ref()?)? as u32);
        Ok(Self {
            inner,
            by_bytes: bytes
                .iter()
                .cloned()
                .zip(0..)
                .filter(|(_, id)| control.binary_search(id).is_err())
                .collect(),
            longest: bytes.iter().map(Vec::len).max().unwrap_or(1),
            bytes,
            control,
            before: id(&vocab.before),
            after: id(&vocab.after),
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, false).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// The ids, and the bytes of `text` that each came from.
    pub fn encode_with_places(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let encoding = self.inner.encode(text, false).map_err(|error| anyhow!(error))?;
        let place =
            |(start, end): &(usize, usize)| text.floor_char_boundary(*start)..text.ceil_char_boundary(*end);
        Ok((encoding.get_ids().to_vec(), encoding.get_offsets().iter().map(place).collect()))
    }

    /// With the tokens that go around every text.
    pub fn framed(&self, ids: &[u32]) -> Vec<u32> {
        self.before.iter().chain(ids).chain(&self.after).copied().collect()
    }

    /// The start of `text` that takes at most `limit` tokens.
    pub fn head<'a>(&self, text: &'a str, limit: usize) -> Result<&'a str> {
        if text.len() < limit {
            return Ok(text);
        }
        // No more than this can fit, so a huge text costs no more than a long one.
        let text = &text[..text.ceil_char_boundary(self.longest * (limit + 1))];
        Ok(self.encode_with_places(text)?.1.get(limit).map_or(text, |first_out| &text[..first_out.start]))
    }

    pub fn spelling(&self, id: u32) -> &[u8] {
        &self.bytes[id as usize]
    }

    /// The one token that spells `bytes`, if there is one.
    pub fn whole(&self, bytes: &[u8]) -> Option<u32> {
        self.by_bytes.get(bytes).copied()
    }

    /// A fixed part of an answer, as one token if it can be.
    pub fn phrase(&self, text: &str) -> Result<Vec<u32>> {
        self.whole(text.as_bytes()).map_or_else(|| self.encode(text), |id| Ok(vec![id]))
    }

    /// A control token's id.
    pub fn marker(&self, text: &str) -> Result<u32> {
        let id = self.control.iter().find(|id| self.spelling(**id) == text.as_bytes());
        id.copied().with_context(|| format!("the tokenizer lacks {text}"))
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
