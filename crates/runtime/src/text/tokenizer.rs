//! Text to ids and back. Text never becomes a control token: those are placed by id.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper};

use super::ascii_words::AsciiWords;
use super::pieces::{self, MARKS, PAIR};
use super::vocab::{Scheme, Token, Vocab, byte_characters};
use crate::error::bad_input;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    ascii_words: Option<AsciiWords>,
    /// What each id spells.
    bytes: Vec<Vec<u8>>,
    /// Only a generator needs it.
    by_bytes: OnceLock<HashMap<Vec<u8>, u32>>,
    /// In ascending order.
    control: Vec<u32>,
    /// The most bytes that one token spells.
    longest: usize,
    /// The tokens around every text.
    pub before: Option<u32>,
    pub after: Option<u32>,
    /// The tokens between the texts of a pair. A base that has none reads each on a line.
    between: Vec<u32>,
}

impl Tokenizer {
    pub fn new(vocab: &Vocab) -> Result<Self> {
        let control: Vec<u32> =
            (0..).zip(&vocab.tokens).filter(|(_, token)| token.is_control()).map(|(id, _)| id).collect();
        let inner = load(vocab, &control)?;
        let bytes = spellings(vocab);
        let longest = bytes.iter().map(Vec::len).max().unwrap_or(1);
        let id_of = |text: &str| vocab.id(text).map(|id| id as u32);
        let before = vocab.before.as_deref().and_then(id_of);
        let after = vocab.after.as_deref().and_then(id_of);
        let between = vocab.between().into_iter().filter_map(id_of).collect();
        Ok(Self {
            inner,
            ascii_words: AsciiWords::of(vocab),
            bytes,
            by_bytes: OnceLock::new(),
            control,
            longest,
            before,
            after,
            between,
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        match text.split_once(PAIR) {
            Some((first, second)) => {
                Ok([self.encode_one(first)?, self.between.clone(), self.encode_one(second)?].concat())
            }
            None => self.encode_one(text),
        }
    }

    fn encode_one(&self, text: &str) -> Result<Vec<u32>> {
        if let Some(words) = self.ascii_words.filter(|_| AsciiWords::can_read(text)) {
            return words.encode(self.inner.get_model(), text);
        }
        let encoding = self.inner.encode_fast(text, false).map_err(|error| anyhow!(error))?;
        Ok(encoding.get_ids().to_vec())
    }

    /// The ids, and the bytes of `text` that each came from.
    pub fn encode_with_offsets(&self, text: &str) -> Result<(Vec<u32>, Vec<Range<usize>>)> {
        let encoding = self.inner.encode(text, false).map_err(|error| anyhow!(error))?;
        let whole_characters =
            |(start, end): &(usize, usize)| text.floor_char_boundary(*start)..text.ceil_char_boundary(*end);
        let offsets = encoding.get_offsets().iter().map(whole_characters).collect();
        Ok((encoding.get_ids().to_vec(), offsets))
    }

    /// With the tokens that go around every text.
    pub fn framed(&self, ids: &[u32]) -> Vec<u32> {
        self.before.iter().chain(ids).chain(&self.after).copied().collect()
    }

    /// As much of `text` as takes `limit` tokens: its start, or that of each of its pieces. The only mark that is
    /// left is a pair's, if the base reads pairs.
    pub fn truncate<'a>(&self, text: &'a str, limit: usize) -> Result<Cow<'a, str>> {
        self.shorten(text, limit, |piece, limit| Ok(self.start_of(piece, limit)?.into()))
    }

    /// As [`Self::truncate`], but what is cut keeps its end too.
    pub fn truncate_middle<'a>(&self, text: &'a str, limit: usize) -> Result<Cow<'a, str>> {
        self.shorten(text, limit, |piece, limit| self.ends_of(piece, limit))
    }

    /// `cut` takes one piece to a number of tokens.
    fn shorten<'a>(
        &self,
        text: &'a str,
        limit: usize,
        cut: impl Fn(&'a str, usize) -> Result<Cow<'a, str>>,
    ) -> Result<Cow<'a, str>> {
        if !text.contains(MARKS) {
            return cut(text, limit);
        }
        let all: Vec<&str> = text.split(MARKS).collect();
        let is_pair = all.len() == 2 && text.contains(PAIR) && !self.between.is_empty();
        let marks = text.matches(MARKS).map(|mark| if is_pair { mark.into() } else { pieces::shown(mark) });
        let marks: Vec<Cow<str>> = marks.collect();
        let room = limit.saturating_sub(self.encode(&marks.concat())?.len());
        // Twice the limit tells which of two long pieces is the longer, in all but huge ones.
        let length = |piece: &&str| Ok(self.encode(self.start_of(piece, 2 * limit)?)?.len());
        let lengths: Vec<usize> = all.iter().map(length).collect::<Result<_>>()?;
        let mut read = String::new();
        for (number, share) in pieces::shares(&lengths, room).into_iter().enumerate() {
            let piece = all[number];
            if share < lengths[number] {
                read += cut(piece, share)?.trim_end();
            } else {
                read += piece;
            }
            read += marks.get(number).map_or("", |mark| mark);
        }
        Ok(if is_pair { read.into() } else { self.start_of(&read, limit)?.to_owned().into() })
    }

    fn start_of<'a>(&self, text: &'a str, limit: usize) -> Result<&'a str> {
        if text.len() < limit {
            return Ok(text);
        }
        // No more than this can fit, so a huge text costs no more than a long one.
        let text = &text[..text.ceil_char_boundary(self.longest * (limit + 1))];
        let (_, offsets) = self.encode_with_offsets(text)?;
        Ok(offsets.get(limit).map_or(text, |first_out| &text[..first_out.start]))
    }

    fn ends_of<'a>(&self, text: &'a str, limit: usize) -> Result<Cow<'a, str>> {
        let whole = self.start_of(text, limit)?;
        let from_end = limit / 4;
        if whole.len() == text.len() || from_end == 0 {
            return Ok(whole.into());
        }
        let start = self.start_of(text, limit - from_end)?;
        let rest = text[start.len()..].trim_end();
        let rest = &rest[rest.ceil_char_boundary(rest.len().saturating_sub(self.longest * from_end))..];
        let (_, offsets) = self.encode_with_offsets(rest)?;
        let kept = &offsets[offsets.len().saturating_sub(from_end)..];
        // The rest of a word would take other tokens than it did within the word.
        let follows_space =
            |at: usize| rest[..at].ends_with(char::is_whitespace) || rest[at..].starts_with(' ');
        let first = kept.iter().find(|token| follows_space(token.start)).or(kept.first());
        let end = first.map_or("", |token| &rest[token.start..]);
        Ok(format!("{} {}", start.trim_end(), end.trim_start()).into())
    }

    pub fn spelling(&self, id: u32) -> &[u8] {
        &self.bytes[id as usize]
    }

    /// The one token that spells `bytes`, if there is one.
    pub fn whole(&self, bytes: &[u8]) -> Option<u32> {
        let by_bytes = self.by_bytes.get_or_init(|| {
            self.bytes.iter().cloned().zip(0..).filter(|(_, id)| !self.is_control(*id)).collect()
        });
        by_bytes.get(bytes).copied()
    }

    /// A fixed part of an answer, as one token if it can be.
    pub fn phrase(&self, text: &str) -> Result<Vec<u32>> {
        match self.whole(text.as_bytes()) {
            Some(id) => Ok(vec![id]),
            None => self.encode(text),
        }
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

/// A tokenizer that reads the names of the `control` tokens as plain text.
fn load(vocab: &Vocab, control: &[u32]) -> Result<tokenizers::Tokenizer> {
    let loaded =
        if vocab.scheme == Scheme::WordPiece { build_word_piece(vocab) } else { parse(vocab, control) };
    let mut tokenizer = loaded.map_err(|error| {
        bad_input(format!("tokenizer.json cannot be loaded: {error}"), "download or save the tokenizer again")
    })?;
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

/// Going through JSON would take most of a small encoder's cold start.
fn build_word_piece(vocab: &Vocab) -> tokenizers::Result<tokenizers::Tokenizer> {
    let ids: tokenizers::models::bpe::Vocab =
        vocab.tokens.iter().map(|token| token.text.clone()).zip(0..).collect();
    let model = WordPiece::builder()
        .vocab(ids)
        .unk_token(vocab.unknown.clone().ok_or("it has no unk_token")?)
        .max_input_chars_per_word(usize::deserialize(&vocab.json["model"]["max_input_chars_per_word"])?);
    let mut tokenizer = tokenizers::Tokenizer::new(model.build()?);
    tokenizer.with_normalizer(Option::<NormalizerWrapper>::deserialize(&vocab.json["normalizer"])?)?;
    tokenizer.with_pre_tokenizer(Option::<PreTokenizerWrapper>::deserialize(&vocab.json["pre_tokenizer"])?);
    let added = vocab.tokens.iter().filter_map(|token| token.added.as_ref()).map(AddedToken::deserialize);
    tokenizer.add_tokens(added.collect::<Result<Vec<_>, _>>()?)?;
    Ok(tokenizer)
}

fn parse(vocab: &Vocab, control: &[u32]) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut json = vocab.to_json();
    if vocab.scheme == Scheme::Unigram {
        // Unigram would find `<s>` in a text as it finds any piece. No piece of a text starts with a space.
        for &id in control {
            json["model"]["vocab"][id as usize][0] = format!(" {id}").into();
        }
        if let Some(added) = json["added_tokens"].as_array_mut() {
            added.retain(|entry| entry["special"] != true);
        }
    }
    tokenizers::Tokenizer::from_bytes(serde_json::to_vec(&json)?)
}

/// The bytes that each token spells.
fn spellings(vocab: &Vocab) -> Vec<Vec<u8>> {
    let byte_of: HashMap<char, u8> = byte_characters().into_iter().zip(0..=255).collect();
    let spelling = |token: &Token| match (vocab.scheme, token.fallback_byte()) {
        (Scheme::CharacterBpe, Some(byte)) => vec![byte],
        _ if token.added.is_some() => token.text.as_bytes().to_vec(),
        (Scheme::ByteBpe, _) => token.text.chars().filter_map(|one| byte_of.get(&one).copied()).collect(),
        _ => token.text.replace('▁', " ").into_bytes(),
    };
    vocab.tokens.iter().map(spelling).collect()
}
