//! BERT's normalizer and pre-tokenizer on plain ASCII. The general ones track each character's place, which takes longer
//! than a small model's whole pass.

use anyhow::{Result, anyhow};
use tokenizers::{Model, ModelWrapper};

use super::vocab::{Scheme, Vocab};

#[derive(Clone, Copy)]
pub struct AsciiWords {
    lowercase: bool,
}

impl AsciiWords {
    /// `None` if the tokenizer does anything else to such a text.
    pub fn of(vocab: &Vocab) -> Option<Self> {
        let normalizer = &vocab.json["normalizer"];
        let is_bert = vocab.scheme == Scheme::WordPiece
            && normalizer["type"] == "BertNormalizer"
            && vocab.json["pre_tokenizer"]["type"] == "BertPreTokenizer"
            && vocab.tokens.iter().all(|token| token.added.is_none() || token.is_control());
        Some(Self { lowercase: normalizer["lowercase"].as_bool().filter(|_| is_bert)? })
    }

    pub fn can_read(text: &str) -> bool {
        text.bytes().all(|byte| byte.is_ascii_graphic() || b" \t\n\r".contains(&byte))
    }

    pub fn encode(self, model: &ModelWrapper, text: &str) -> Result<Vec<u32>> {
        let text = if self.lowercase { text.to_ascii_lowercase() } else { text.to_owned() };
        let mut ids = Vec::new();
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            // A punctuation mark is a word by itself.
            let letters = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
            let (word, later) = rest.split_at(letters.max(1));
            ids.extend(model.tokenize(word).map_err(|error| anyhow!(error))?.iter().map(|token| token.id));
            rest = later.trim_start();
        }
        Ok(ids)
    }
}
