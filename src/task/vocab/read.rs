//! Reading a `tokenizer.json`, or a BERT's `vocab.txt`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Scheme, Token, Vocab, control_entry, steps};
use crate::error::bad_input;
use crate::store;

const GET_IT_AGAIN: &str =
    "the base needs the tokenizer.json that Transformers writes; download or save it again";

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
