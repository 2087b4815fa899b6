//! A `tokenizer.json` opened for editing: tokens are added and removed, and the rest renumbered.

mod read;
mod trim;

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::prompt::{TURN_END, TURN_START};
use crate::error::bad_input;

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
    /// A token's id is its place here.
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
        u8::from_str_radix(self.text.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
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
        for (text, source) in [(TURN_START, bos_row), (TURN_END, eos_row)] {
            let id = self.id(text).unwrap_or_else(|| {
                self.tokens.push(Token {
                    text: text.into(),
                    sources: source.into_iter().collect(),
                    ..Token::default()
                });
                self.tokens.len() - 1
            });
            self.tokens[id].added = Some(control_entry(id, text));
        }
        self.padding = Some(TURN_START.into());
        if self.scheme == Scheme::ByteBpe {
            let known: HashSet<String> = self.tokens.iter().map(|token| token.text.clone()).collect();
            let missing =
                byte_characters().into_iter().map(String::from).filter(|text| !known.contains(text));
            self.tokens.extend(missing.map(|text| Token { text, ..Token::default() }));
        }
    }

    /// A generator's answer must decode to what was taught, whatever pieces it was encoded in.
    pub fn make_reversible(&mut self) -> Result<()> {
        self.after = None;
        if self.scheme == Scheme::CharacterBpe {
            self.json["normalizer"] = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
            self.json["pre_tokenizer"] = Value::Null;
            self.json["decoder"] = json!({"type": "Sequence", "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
            ]});
            return Ok(());
        }
        self.json["decoder"] =
            json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true});
        let fault = if self.scheme != Scheme::ByteBpe {
            "the tokenizer is not BPE"
        } else if self.adds_prefix_space() {
            "the tokenizer's add_prefix_space is not implemented for a generator"
        } else if self.normalizers().iter().any(|step| step["type"] != "NFC") {
            "the tokenizer's normalizer would rewrite the answers"
        } else {
            // Composing accents would teach a value that does not stand in the text. llama.cpp does not compose.
            self.json["normalizer"] = Value::Null;
            return Ok(());
        };
        Err(bad_input(
            fault,
            "choose head = \"label\" or \"spans\", or a base such as HuggingFaceTB/SmolLM2-135M-Instruct",
        ))
    }

    /// The file's content, with the padding and truncation that the base may have stored cleared.
    pub fn to_json(&self) -> Value {
        let (mut json, numbered) = (self.json.clone(), || self.tokens.iter().enumerate());
        let model = &mut json["model"];
        if self.scheme == Scheme::Unigram {
            model["vocab"] = self.tokens.iter().map(|token| json!([token.text, token.score])).collect();
            model["unk_id"] = self.unknown.as_ref().and_then(|text| self.id(text)).into();
        } else {
            model["vocab"] =
                numbered().map(|(id, token)| (token.text.clone(), id.into())).collect::<Map<_, _>>().into();
            model["unk_token"] = json!(self.unknown);
        }
        model["type"] = match self.scheme {
            Scheme::WordPiece => "WordPiece".into(),
            Scheme::Unigram => "Unigram".into(),
            Scheme::ByteBpe | Scheme::CharacterBpe => {
                model["merges"] = self.plain_merges().map(|merge| json!(merge)).collect();
                model["dropout"] = Value::Null;
                "BPE".into()
            }
        };
        json["added_tokens"] = numbered()
            .filter_map(|(id, token)| {
                let mut entry = token.added.clone()?;
                entry["id"] = id.into();
                Some(entry)
            })
            .collect();
        json["padding"] = Value::Null;
        json["truncation"] = Value::Null;
        json["post_processor"] = self.template();
        json
    }

    /// Plain text must not be able to merge its way into a control token.
    pub fn plain_merges(&self) -> impl Iterator<Item = &(String, String)> {
        let control: HashSet<&str> =
            self.tokens.iter().filter(|t| t.is_control()).map(|t| t.text.as_str()).collect();
        self.merges.iter().filter(move |(left, right)| !control.contains(format!("{left}{right}").as_str()))
    }

    fn template(&self) -> Value {
        let special = |text: &String| json!({"SpecialToken": {"id": text, "type_id": 0}});
        let text = |id| {
            [json!({"Sequence": {"id": id, "type_id": 0}})].into_iter().chain(self.after.iter().map(special))
        };
        let single: Vec<Value> = self.before.iter().map(special).chain(text("A")).collect();
        let named =
            |text: &String| (text.clone(), json!({"id": text, "ids": [self.id(text)], "tokens": [text]}));
        json!({
            "type": "TemplateProcessing",
            "single": single,
            "pair": single.iter().cloned().chain(text("B")).collect::<Vec<_>>(),
            "special_tokens": self.before.iter().chain(&self.after).map(named).collect::<Map<_, _>>(),
        })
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
    step[members]
        .as_array()
        .map_or(std::slice::from_ref(step), Vec::as_slice)
        .iter()
        .filter(|step| !step.is_null())
}

#[cfg(test)]
impl Vocab {
    /// Has stored padding and truncation, lacks most bytes and both turn markers, and adds `<s>`.
    pub fn sample() -> Self {
        let merges = ["t h", "th e", "Ġ the", "r e", "re f", "u n", "un d", "ref und", "\" :"];
        let letters = "abcdefghijklmnopqrstuvwxyzĠ\":".chars().map(String::from);
        let texts =
            ["<s>".to_owned()].into_iter().chain(letters).chain(merges.map(|merge| merge.replace(' ', "")));
        let vocab: Map<String, Value> = texts.zip(0..).map(|(text, id)| (text, json!(id))).collect();
        let mut vocab = Self::from_json(json!({
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
            "padding": {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<s>"},
            "added_tokens": [{"id": 0, "content": "<s>", "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true}],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
            "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
            "model": {"type": "BPE", "vocab": vocab, "merges": merges},
        }))
        .unwrap();
        vocab.add_turn_markers(Some(0), Some(0));
        vocab
    }
}
