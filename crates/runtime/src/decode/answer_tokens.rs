//! The tokens that a generator writes its answers in.
//!
//! Two kinds are added to a byte-level vocabulary. No merge leads to them, and any stock runtime decodes
//! them. Each label and each key is one token, which makes a label cost one pass.
//! And each word `␣Oslo` gets a twin `"Oslo`, whose row is the word's plus one learned vector. A value is then
//! written in the text's own tokens, and can be copied, where `"` + `Os` + `lo` would have to be spelled out.

use std::collections::HashSet;

use anyhow::Result;

use crate::row::Row;
use crate::schema::{Phrase, Schema, key, quoted};
use crate::text::tokenizer::Tokenizer;
use crate::text::vocab::{SPACE, Scheme, TURN_END, Token, Vocab, byte_characters};

impl Vocab {
    /// Returns, for each of the twins, which are now the last tokens, the id of its word.
    pub fn add_answer_tokens(&mut self, schema: &Schema) -> Result<Vec<usize>> {
        if self.scheme != Scheme::ByteBpe {
            return Ok(Vec::new());
        }
        let tokenizer = Tokenizer::new(self)?;
        let mut known: HashSet<String> = self.tokens.iter().map(|token| token.text.clone()).collect();
        self.add_phrases(schema, &tokenizer, &mut known)?;
        match schema {
            Schema::Fields { .. } | Schema::Record { .. } => Ok(self.add_twins(&tokenizer, &mut known)),
            Schema::Label { .. } | Schema::Labels { .. } => Ok(Vec::new()),
        }
    }

    /// A phrase's row starts from the rows of its words.
    fn add_phrases(
        &mut self,
        schema: &Schema,
        tokenizer: &Tokenizer,
        known: &mut HashSet<String>,
    ) -> Result<()> {
        let characters = byte_characters();
        for phrase in schema.phrases() {
            // llama.cpp takes some tokens that start so for control tokens, by their names alone.
            if phrase.starts_with(['<', '[']) {
                continue;
            }
            let text: String = phrase.bytes().map(|byte| characters[usize::from(byte)]).collect();
            if known.insert(text.clone()) {
                let words = phrase.replace(['_', '"', ':'], " ");
                let pieces = tokenizer.encode(&format!(" {}", words.trim()))?;
                let sources =
                    pieces.iter().flat_map(|id| &self.tokens[*id as usize].sources).copied().collect();
                self.tokens.push(Token { text, sources, ..Token::default() });
            }
        }
        Ok(())
    }

    /// Returns the ids of the words that got a twin.
    fn add_twins(&mut self, tokenizer: &Tokenizer, known: &mut HashSet<String>) -> Vec<usize> {
        let mut opened = Vec::new();
        for id in 0..tokenizer.size() {
            let [b' ', word @ ..] = tokenizer.spelling(id as u32) else { continue };
            let plain =
                !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii());
            if !plain || self.tokens[id].added.is_some() {
                continue;
            }
            let text = self.tokens[id].text.replacen(SPACE, "\"", 1);
            if known.insert(text.clone()) {
                self.tokens.push(Token { text, ..self.tokens[id].clone() });
                opened.push(id);
            }
        }
        opened
    }
}

/// The answer as a training target, with the EOS that ends it.
pub fn answer_ids(schema: &Schema, tokenizer: &Tokenizer, row: &Row) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for phrase in schema.spell(&row.text, &row.answer) {
        match phrase {
            Phrase::Fixed(text) => ids.extend(tokenizer.phrase(&text)?),
            Phrase::Value { text, spaced } => ids.extend(value_ids(tokenizer, &text, spaced)?),
        }
    }
    ids.push(tokenizer.marker(TURN_END)?);
    Ok(ids)
}

/// The opening quote and the value.
fn value_ids(tokenizer: &Tokenizer, value: &str, spaced: bool) -> Result<Vec<u32>> {
    let spelled = quoted(value);
    let escaped = &spelled[1..spelled.len() - 1];
    if spaced {
        let mut ids = tokenizer.encode(&format!(" {escaped}"))?;
        if let Some([b' ', word @ ..]) = ids.first().map(|id| tokenizer.spelling(*id))
            && let Some(twin) = tokenizer.whole(&[b"\"", word].concat())
        {
            ids[0] = twin;
            return Ok(ids);
        }
    }
    Ok([tokenizer.phrase("\"")?, tokenizer.encode(escaped)?].concat())
}

/// The fixed parts of answers, in the tokens that the model is trained on.
#[derive(Clone, Debug, Default)]
pub struct AnswerTokens {
    pub eos: u32,
    /// Each label where it starts an answer and, in a list, where it follows another.
    pub first: Vec<Vec<u32>>,
    pub further: Vec<Vec<u32>>,
    pub open: Vec<u32>,
    pub close: Vec<u32>,
    /// Each field's name, in quotes and with its colon.
    pub keys: Vec<Vec<u32>>,
}

impl AnswerTokens {
    pub fn new(schema: &Schema, tokenizer: &Tokenizer) -> Result<Self> {
        let eos = tokenizer.marker(TURN_END)?;
        let each = |before: &[u32], spell: fn(&str) -> String, after: &[u32]| -> Result<Vec<Vec<u32>>> {
            let mut spelled = Vec::new();
            for name in schema.names() {
                let ids = tokenizer.phrase(&spell(name))?;
                spelled.push([before, ids.as_slice(), after].concat());
            }
            Ok(spelled)
        };
        Ok(match schema {
            Schema::Label { .. } => Self { eos, first: each(&[], str::to_owned, &[eos])?, ..Self::default() },
            Schema::Labels { .. } => Self {
                eos,
                first: each(&[], quoted, &[])?,
                further: each(&tokenizer.phrase(",")?, quoted, &[])?,
                open: tokenizer.phrase("[")?,
                close: [tokenizer.phrase("]")?, vec![eos]].concat(),
                keys: Vec::new(),
            },
            Schema::Fields { .. } | Schema::Record { .. } => {
                Self { eos, open: tokenizer.phrase("{")?, keys: each(&[], key, &[])?, ..Self::default() }
            }
        })
    }
}
