//! Reading a `tokenizer.json`, or a BERT's `vocab.txt`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{GET_IT_AGAIN, Scheme, Token, Vocab, control_entry, steps};
use crate::error::bad_input;
use crate::files;

fn damaged(what: &str) -> anyhow::Error {
    bad_input(format!("the tokenizer is damaged: {what}"), GET_IT_AGAIN)
}

/// The content of the files beside a tokenizer, which have the last word in Transformers. Each may be null.
#[derive(Serialize)]
pub struct TokenizerSettings {
    /// `tokenizer_config.json`.
    pub config: Value,
    /// `added_tokens.json`, which maps each text to its id.
    pub added: Value,
}

impl TokenizerSettings {
    /// `json` is the content of a `tokenizer.json`.
    fn apply(&self, json: &mut Value) {
        let config = &self.config;
        // The generic classes take the file as it is.
        let is_generic = ["PreTrainedTokenizerFast", "TokenizersBackend"]
            .iter()
            .any(|name| config["tokenizer_class"] == *name);
        if json["normalizer"]["type"] == "BertNormalizer" && !is_generic {
            let keys = [
                ("do_lower_case", "lowercase"),
                ("strip_accents", "strip_accents"),
                ("tokenize_chinese_chars", "handle_chinese_chars"),
            ];
            for (theirs, own) in keys.into_iter().filter(|(theirs, _)| config[theirs].is_boolean()) {
                json["normalizer"][own] = config[theirs].clone();
            }
        }
        let Some(listed) = json.get_mut("added_tokens").and_then(Value::as_array_mut) else { return };
        let described = config["added_tokens_decoder"].as_object().into_iter().flatten();
        let mut more: Vec<(Option<u64>, Value)> =
            described.map(|(id, entry)| (id.parse().ok(), entry.clone())).collect();
        for (text, id) in self.added.as_object().into_iter().flatten() {
            let is_special =
                config["additional_special_tokens"].as_array().is_some_and(|all| all.contains(&json!(text)));
            more.push((
                id.as_u64(),
                json!({"content": text, "special": is_special, "normalized": !is_special}),
            ));
        }
        let mut known: HashSet<u64> = listed.iter().filter_map(|entry| entry["id"].as_u64()).collect();
        for (id, given) in more {
            if let Some((id, text)) = id.zip(given["content"].as_str())
                && known.insert(id)
            {
                let mut entry = control_entry(id as usize, text);
                for key in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
                    entry[key] = (given[key] == true).into();
                }
                listed.push(entry);
            }
        }
    }
}

impl Vocab {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = files::read_input_json(path, GET_IT_AGAIN)?;
        Self::from_json(json).map_err(|error| error.context(path.display().to_string()))
    }

    /// `path` is a `tokenizer.json`, or a BERT's `vocab.txt`.
    pub fn read_base(path: &Path, settings: &TokenizerSettings) -> Result<Self> {
        let mut json = if path.ends_with("vocab.txt") {
            bert_tokenizer(&String::from_utf8_lossy(&files::read(path)?))
        } else {
            files::read_input_json(path, GET_IT_AGAIN)?
        };
        settings.apply(&mut json);
        Self::from_json(json).map_err(|error| error.context(path.display().to_string()))
    }

    /// `json` is the content of a `tokenizer.json`.
    pub fn from_json(mut json: Value) -> Result<Self> {
        if !json["model"].is_object() {
            return Err(damaged("model"));
        }
        let scheme = scheme(&json)?;
        let tokens = take_tokens(&mut json)?;
        let merges = take_merges(&mut json)?;
        let unknown = unknown_token(scheme, &json["model"], &tokens);
        let (before, after) = framing(&json)?;
        let padding = padding_token(&tokens);
        let vocab = Self { scheme, tokens, merges, before, after, unknown, padding, json };
        for text in [&vocab.before, &vocab.after, &vocab.unknown].into_iter().flatten() {
            if vocab.id(text).is_none() {
                return Err(damaged(&format!("it uses {text}, which its vocabulary lacks")));
            }
        }
        Ok(vocab)
    }
}

/// The `tokenizer.json` that stands for a `vocab.txt`.
fn bert_tokenizer(words: &str) -> Value {
    let ids: Map<String, Value> =
        words.lines().enumerate().map(|(id, word)| (word.to_owned(), id.into())).collect();
    let mut added = Vec::new();
    for text in ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"] {
        if let Some(id) = ids.get(text).and_then(Value::as_u64) {
            added.push(control_entry(id as usize, text));
        }
    }
    json!({
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "strip_accents": null,
            "handle_chinese_chars": true, "lowercase": true,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]"], "sep": ["[SEP]"]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": ids,
        },
    })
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

/// A token that starts from its own row of the base's table.
fn base_token(id: u64, text: &str, score: f64) -> Token {
    Token { text: text.into(), added: None, score, sources: vec![id as usize] }
}

fn take_tokens(json: &mut Value) -> Result<Vec<Token>> {
    let vocab = json["model"]["vocab"].take();
    let mut by_id = tokens_by_id(&vocab).ok_or_else(|| damaged("model.vocab"))?;
    for entry in json["added_tokens"].as_array().into_iter().flatten() {
        let id = entry["id"].as_u64().ok_or_else(|| damaged("added_tokens"))?;
        let text = entry["content"].as_str().ok_or_else(|| damaged("added_tokens"))?;
        let score = by_id.get(&id).map_or(0.0, |token| token.score);
        by_id.insert(id, Token { added: Some(entry.clone()), ..base_token(id, text, score) });
    }
    Ok(by_id.into_values().collect())
}

/// Unigram lists `[text, score]` in the order of the ids. The other schemes map each text to its id.
fn tokens_by_id(vocab: &Value) -> Option<BTreeMap<u64, Token>> {
    let mut by_id = BTreeMap::new();
    match vocab {
        Value::Object(ids) => {
            for (text, id) in ids {
                let id = id.as_u64()?;
                by_id.insert(id, base_token(id, text, 0.0));
            }
        }
        Value::Array(entries) => {
            for (id, entry) in (0..).zip(entries) {
                by_id.insert(id, base_token(id, entry[0].as_str()?, entry[1].as_f64()?));
            }
        }
        _ => return None,
    }
    Some(by_id)
}

fn take_merges(json: &mut Value) -> Result<Vec<(String, String)>> {
    let Some(merges) = json["model"].as_object_mut().and_then(|model| model.remove("merges")) else {
        return Ok(Vec::new());
    };
    let merges = merges.as_array().ok_or_else(|| damaged("model.merges"))?;
    merges.iter().map(|merge| merge_pair(merge).ok_or_else(|| damaged("model.merges"))).collect()
}

/// A merge is written as `"a b"` or as `["a", "b"]`.
fn merge_pair(merge: &Value) -> Option<(String, String)> {
    let (left, right) = match merge.as_str() {
        Some(spaced) => spaced.split_once(' ')?,
        None => (merge[0].as_str()?, merge[1].as_str()?),
    };
    Some((left.to_owned(), right.to_owned()))
}

fn unknown_token(scheme: Scheme, model: &Value, tokens: &[Token]) -> Option<String> {
    match scheme {
        Scheme::ByteBpe => None,
        Scheme::Unigram => {
            let id = model["unk_id"].as_u64()?;
            tokens.get(id as usize).map(|token| token.text.clone())
        }
        Scheme::CharacterBpe | Scheme::WordPiece => owned(&model["unk_token"]),
    }
}

fn padding_token(tokens: &[Token]) -> Option<String> {
    let pads = |token: &&Token| token.is_control() && matches!(token.text.as_str(), "[PAD]" | "<pad>");
    tokens.iter().find(pads).map(|token| token.text.clone())
}

/// The tokens that go before and after every text.
fn framing(json: &Value) -> Result<(Option<String>, Option<String>)> {
    for step in steps(&json["post_processor"], "processors") {
        if step["cls"].is_array() {
            return Ok((owned(&step["cls"][0]), owned(&step["sep"][0])));
        }
        if let Some(template) = step["single"].as_array() {
            let mut sides = template.split(|piece| piece["SpecialToken"].is_null());
            let before = only_token(sides.next().unwrap_or_default())?;
            let after = only_token(sides.next().unwrap_or_default())?;
            return Ok((before, after));
        }
    }
    Ok((None, None))
}

/// `pieces` are those of a template on one side of the text.
fn only_token(pieces: &[Value]) -> Result<Option<String>> {
    match pieces {
        [] => Ok(None),
        [piece] => Ok(owned(&piece["SpecialToken"]["id"])),
        _ => Err(bad_input(
            "a post_processor that adds several tokens is not implemented",
            "choose another base",
        )),
    }
}

fn owned(text: &Value) -> Option<String> {
    text.as_str().map(str::to_owned)
}
