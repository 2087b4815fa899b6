//! A `tokenizer.json` opened for editing: tokens are added and removed, and the rest renumbered.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::prompt::{TURN_END, TURN_START};
use crate::error::bad_input;
use crate::store;

const GET_IT_AGAIN: &str =
    "the base needs the tokenizer.json that Transformers writes; download or save it again";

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

fn damaged(what: &str) -> anyhow::Error {
    bad_input(format!("the tokenizer is damaged: {what}"), GET_IT_AGAIN)
}

impl Vocab {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = store::read_input_json(path, GET_IT_AGAIN)?;
        Self::from_json(json).map_err(|error| error.context(path.display().to_string()))
    }

    /// `files` are a `tokenizer.json`, or a BERT's `vocab.txt` and perhaps its `tokenizer_config.json`.
    pub fn read_base(files: &[PathBuf]) -> Result<Self> {
        if !files[0].ends_with("vocab.txt") {
            return Self::read(&files[0]);
        }
        let settings = files.get(1).map(|path| store::read_input_json::<Value>(path, GET_IT_AGAIN));
        let (settings, words) = (settings.transpose()?.unwrap_or_default(), store::read(&files[0])?);
        let vocab: Map<_, _> =
            String::from_utf8_lossy(&words).lines().map(str::to_owned).zip((0..).map(Value::from)).collect();
        let control = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].into_iter();
        let added = control.filter_map(|text| Some(control_entry(vocab.get(text)?.as_u64()? as usize, text)));
        let json = json!({
            "version": "1.0",
            "added_tokens": added.collect::<Vec<_>>(),
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "strip_accents": settings["strip_accents"],
                "handle_chinese_chars": settings["tokenize_chinese_chars"] != false,
                "lowercase": settings["do_lower_case"] != false,
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["[CLS]"], "sep": ["[SEP]"]},
            "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
            "model": {
                "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100, "vocab": vocab,
            },
        });
        Self::from_json(json).map_err(|error| error.context(files[0].display().to_string()))
    }

    pub fn from_json(mut json: Value) -> Result<Self> {
        if !json["model"].is_object() {
            return Err(damaged("model"));
        }
        let (scheme, tokens) = (scheme(&json)?, tokens(&mut json)?);
        let pair = |merge: &Value| {
            let spaced = merge.as_str().and_then(|merge| merge.split_once(' '));
            let (left, right) = spaced.or(merge[0].as_str().zip(merge[1].as_str()))?;
            Some((left.to_owned(), right.to_owned()))
        };
        let merges =
            json["model"].as_object_mut().and_then(|model| model.remove("merges")).unwrap_or(json!([]));
        let merges = merges
            .as_array()
            .and_then(|all| all.iter().map(pair).collect())
            .ok_or_else(|| damaged("model.merges"))?;
        let unknown = match scheme {
            Scheme::ByteBpe => None,
            Scheme::Unigram => {
                json["model"]["unk_id"].as_u64().and_then(|id| Some(&*tokens.get(id as usize)?.text))
            }
            _ => json["model"]["unk_token"].as_str(),
        };
        let (unknown, (before, after)) = (unknown.map(str::to_owned), framing(&json)?);
        let padding =
            tokens.iter().find(|token| token.is_control() && ["[PAD]", "<pad>"].contains(&&*token.text));
        let padding = padding.map(|token| token.text.clone());
        let vocab = Self { scheme, tokens, merges, before, after, unknown, padding, json };
        if let Some(text) = [&vocab.before, &vocab.after, &vocab.unknown]
            .into_iter()
            .flatten()
            .find(|text| vocab.id(text).is_none())
        {
            return Err(damaged(&format!("it uses {text}, which its vocabulary lacks")));
        }
        Ok(vocab)
    }

    pub fn id(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.text == text)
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

/// Older files do not name their model's type.
fn scheme(json: &Value) -> Result<Scheme> {
    let model = &json["model"];
    let is =
        |name: &str, sign: &str| model["type"] == name || (model["type"].is_null() && !model[sign].is_null());
    let has_affix = |key: &str| model[key].as_str().is_some_and(|affix| !affix.is_empty());
    let plain_bpe =
        is("BPE", "merges") && !has_affix("continuing_subword_prefix") && !has_affix("end_of_word_suffix");
    if plain_bpe && steps(&json["pre_tokenizer"], "pretokenizers").any(|step| step["type"] == "ByteLevel") {
        Ok(Scheme::ByteBpe)
    } else if plain_bpe && model["byte_fallback"] == true {
        Ok(Scheme::CharacterBpe)
    } else if is("WordPiece", "max_input_chars_per_word") && model["continuing_subword_prefix"] == "##" {
        Ok(Scheme::WordPiece)
    } else if is("Unigram", "unk_id") && model["vocab"].is_array() {
        Ok(Scheme::Unigram)
    } else {
        let help = "supported: byte-level BPE, SentencePiece BPE with byte fallback, WordPiece and Unigram";
        Err(bad_input("this kind of tokenizer is not supported", help))
    }
}

fn tokens(json: &mut Value) -> Result<Vec<Token>> {
    let token = |id: u64, text: &str, score| {
        (id, Token { text: text.into(), added: None, score, sources: vec![id as usize] })
    };
    let by_id: Option<BTreeMap<u64, Token>> = match json["model"]["vocab"].take() {
        Value::Object(vocab) => vocab.iter().map(|(text, id)| Some(token(id.as_u64()?, text, 0.0))).collect(),
        Value::Array(vocab) => {
            (0..).zip(vocab).map(|(id, one)| Some(token(id, one[0].as_str()?, one[1].as_f64()?))).collect()
        }
        _ => None,
    };
    let mut by_id = by_id.ok_or_else(|| damaged("model.vocab"))?;
    for entry in json["added_tokens"].as_array().into_iter().flatten() {
        let (id, text) =
            entry["id"].as_u64().zip(entry["content"].as_str()).ok_or_else(|| damaged("added_tokens"))?;
        let score = by_id.get(&id).map_or(0.0, |token| token.score);
        by_id.insert(id, Token { added: Some(entry.clone()), ..token(id, text, score).1 });
    }
    Ok(by_id.into_values().collect())
}

fn framing(json: &Value) -> Result<(Option<String>, Option<String>)> {
    let owned = |text: &Value| text.as_str().map(str::to_owned);
    for step in steps(&json["post_processor"], "processors") {
        if step["cls"].is_array() {
            return Ok((owned(&step["cls"][0]), owned(&step["sep"][0])));
        } else if let Some(single) = step["single"].as_array() {
            let mut sides = single.split(|piece| piece["SpecialToken"].is_null());
            let mut side = || match sides.next().unwrap_or_default() {
                [] => Ok(None),
                [piece] => Ok(owned(&piece["SpecialToken"]["id"])),
                _ => Err(bad_input(
                    "a post_processor that adds several tokens is not implemented",
                    "choose another base",
                )),
            };
            return Ok((side()?, side()?));
        }
    }
    Ok((None, None))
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
