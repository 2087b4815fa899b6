//! A `tokenizer.json` opened for editing: tokens are added and removed, and the rest renumbered.

pub mod read;
mod sample;
mod trim;
mod write;

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};

use crate::error::bad_input;

pub const TURN_START: &str = "<|im_start|>";
pub const TURN_END: &str = "<|im_end|>";

/// The help for a tokenizer file that cannot be read.
pub const GET_IT_AGAIN: &str =
    "the base needs the tokenizer.json that Transformers writes; download or save it again";

/// A space, as [`byte_characters`] writes it.
pub(crate) const SPACE: char = 'Ġ';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// BPE over bytes, each written as one character; see [`byte_characters`].
    ByteBpe,
    /// SentencePiece's BPE over characters, with `▁` for a space and tokens such as `<0x0A>` to fall back on.
    CharacterBpe,
    WordPiece,
    Unigram,
}

#[derive(Clone)]
pub struct Vocab {
    pub scheme: Scheme,
    /// A token's id is its index here.
    pub tokens: Vec<Token>,
    pub merges: Vec<(String, String)>,
    /// The tokens that the tokenizer puts around every text.
    pub before: Option<String>,
    pub after: Option<String>,
    pub unknown: Option<String>,
    pub padding: Option<String>,
    /// The rest of the file.
    pub json: Value,
}

#[derive(Clone, Default)]
pub struct Token {
    /// Literal in an added token, and otherwise as the scheme writes it.
    pub text: String,
    /// Its entry in `added_tokens`.
    pub added: Option<Value>,
    /// Unigram's log-probability.
    pub score: f64,
    /// It starts from the mean of these rows of the base's table, or with none, of all rows.
    pub sources: Vec<usize>,
}

impl Token {
    pub fn is_control(&self) -> bool {
        self.added.as_ref().is_some_and(|entry| entry["special"] == true)
    }

    /// The byte that a token such as `<0x0A>` stands for.
    pub fn fallback_byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>')?;
        u8::from_str_radix(digits, 16).ok()
    }
}

/// GPT-2's printable stand-in for each byte.
pub fn byte_characters() -> [char; 256] {
    let mut spare = '\u{100}'..='\u{1ff}';
    std::array::from_fn(|byte| match byte as u8 {
        printable @ (b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff) => printable as char,
        _ => spare.next().unwrap_or_default(),
    })
}

/// The word that a twin opens: `␣Oslo` for `"Oslo`. [`Vocab::add_answer_tokens`] adds the twins.
fn opened_token(twin: &str) -> Option<String> {
    twin.strip_prefix('"').map(|word| format!("{SPACE}{word}"))
}

fn control_entry(id: usize, text: &str) -> Value {
    json!({
        "id": id, "content": text, "single_word": false, "lstrip": false, "rstrip": false,
        "normalized": false, "special": true,
    })
}

impl Vocab {
    pub fn id(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.text == text)
    }

    /// The token that ends a sequence.
    pub fn end(&self, generates: bool) -> Option<&str> {
        if generates { Some(TURN_END) } else { self.after.as_deref() }
    }

    /// Adds what the prompts need and a decoder may lack: the two turn markers, which start from its BOS and
    /// EOS rows, and any missing byte (SmolLM2 lacks some, and drops them from a text).
    pub fn add_turn_markers(&mut self, bos_row: Option<usize>, eos_row: Option<usize>) {
        self.add_control_token(TURN_START, bos_row);
        self.add_control_token(TURN_END, eos_row);
        self.padding = Some(TURN_START.into());
        if self.scheme == Scheme::ByteBpe {
            self.add_missing_bytes();
        }
    }

    /// A token that is already there keeps its id and its row.
    fn add_control_token(&mut self, text: &str, source: Option<usize>) {
        let id = self.id(text).unwrap_or(self.tokens.len());
        if id == self.tokens.len() {
            let sources = source.into_iter().collect();
            self.tokens.push(Token { text: text.into(), sources, ..Token::default() });
        }
        self.tokens[id].added = Some(control_entry(id, text));
    }

    fn add_missing_bytes(&mut self) {
        let known: HashSet<String> = self.tokens.iter().map(|token| token.text.clone()).collect();
        for text in byte_characters().map(String::from) {
            if !known.contains(&text) {
                self.tokens.push(Token { text, ..Token::default() });
            }
        }
    }

    /// llama.cpp's byte-level BPE does not compose accents, so a model that is yet to be trained learns not to either.
    pub fn stop_composing(&mut self) {
        if self.scheme == Scheme::ByteBpe && self.normalizers().iter().all(|step| step["type"] == "NFC") {
            self.json["normalizer"] = Value::Null;
        }
    }

    /// A generator's answer must decode to its training target, whatever pieces it was encoded in.
    pub fn make_reversible(&mut self) -> Result<()> {
        self.after = None;
        if self.scheme == Scheme::CharacterBpe {
            self.json["normalizer"] = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
            self.json["pre_tokenizer"] = Value::Null;
            self.json["decoder"] = json!({"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ]});
            return Ok(());
        }
        self.json["decoder"] =
            json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true});
        let help =
            "choose head = \"label\" or \"spans\", or a base such as HuggingFaceTB/SmolLM2-135M-Instruct";
        if self.scheme != Scheme::ByteBpe {
            return Err(bad_input("the tokenizer is not BPE", help));
        }
        if self.adds_prefix_space() {
            return Err(bad_input(
                "the tokenizer's add_prefix_space is not implemented for a generator",
                help,
            ));
        }
        if self.normalizers().iter().any(|step| step["type"] != "NFC") {
            return Err(bad_input("the tokenizer's normalizer would rewrite the answers", help));
        }
        // Composing accents would train on a value that does not stand in the text. llama.cpp does not compose.
        self.json["normalizer"] = Value::Null;
        Ok(())
    }

    pub fn pre_tokenizers(&self) -> Vec<&Value> {
        steps(&self.json["pre_tokenizer"], "pretokenizers").collect()
    }

    pub fn normalizers(&self) -> Vec<&Value> {
        steps(&self.json["normalizer"], "normalizers").collect()
    }

    pub fn adds_prefix_space(&self) -> bool {
        let prepends = |step: &&Value| {
            step["add_prefix_space"] == true
                || step["prepend_scheme"].as_str().is_some_and(|when| when != "never")
        };
        self.pre_tokenizers().iter().any(prepends)
            || self.normalizers().iter().any(|step| step["type"] == "Prepend")
    }
}

/// The members of a `Sequence`, or else the one step.
fn steps<'a>(step: &'a Value, members: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let all = match step[members].as_array() {
        Some(sequence) => sequence.as_slice(),
        None => std::slice::from_ref(step),
    };
    all.iter().filter(|step| !step.is_null())
}
