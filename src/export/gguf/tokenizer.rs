//! A vocabulary as llama.cpp's own tokenizers take it.

use std::collections::HashMap;

use anyhow::Result;
use base64::Engine;
use serde_json::Value;

use super::header::Meta::{self, *};
use crate::error::bad_input;
use crate::task::vocab::{Scheme, Token, Vocab};

/// The keys under `tokenizer.ggml`. It fails if llama.cpp would cut texts in another way.
pub fn keys(vocab: &Vocab, generates: bool) -> Result<Vec<(&'static str, Meta)>> {
    let mut keys = scheme_keys(vocab).ok_or_else(|| {
        let help = "remove the gguf entries from `exports`, or choose another base";
        bad_input("the base's tokenizer.json has no known counterpart in llama.cpp", help)
    })?;
    // A word's start is marked, where WordPiece marks its middle.
    let text = |token: &Token| match token.text.strip_prefix("##") {
        _ if vocab.scheme != Scheme::WordPiece || token.added.is_some() => token.text.clone(),
        Some(middle) if !middle.is_empty() => middle.into(),
        _ => format!("▁{}", token.text),
    };
    // llama.cpp's token types: normal, unknown, control, user-defined, byte.
    let kind = |token: &Token| match token.added {
        _ if vocab.scheme != Scheme::WordPiece && vocab.unknown.as_ref() == Some(&token.text) => 2,
        _ if vocab.scheme == Scheme::CharacterBpe && token.fallback_byte().is_some() => 6,
        _ if token.is_control() => 3,
        Some(_) => 4,
        None => 1,
    };
    // An id that is left out defaults to one that is some ordinary token here.
    let end = vocab.end(generates);
    let id = |text: Option<&str>| Count(text.or(end).and_then(|text| vocab.id(text)).unwrap_or(0));
    keys.extend([
        ("tokens", Texts(vocab.tokens.iter().map(text).collect())),
        ("token_type", Integers(vocab.tokens.iter().map(kind).collect())),
        ("bos_token_id", id(vocab.before.as_deref())),
        ("eos_token_id", id(end)),
        ("padding_token_id", id(vocab.padding.as_deref())),
        ("add_bos_token", Flag(vocab.before.is_some())),
        ("add_eos_token", Flag(vocab.after.is_some())),
    ]);
    keys.extend(vocab.unknown.as_deref().map(|text| ("unknown_token_id", id(Some(text)))));
    if vocab.scheme == Scheme::WordPiece {
        keys.extend([("seperator_token_id", id(end)), ("mask_token_id", id(vocab.padding.as_deref()))]);
    }
    Ok(keys)
}

fn scheme_keys(vocab: &Vocab) -> Option<Vec<(&'static str, Meta)>> {
    let (model, normalizers) = (|name: &str| ("model", Text(name.into())), vocab.normalizers());
    let prefix = ("add_space_prefix", Flag(vocab.adds_prefix_space()));
    Some(match vocab.scheme {
        Scheme::ByteBpe => vec![
            model("gpt2"),
            ("pre", Text(pre_tokenizer(vocab).filter(|_| !vocab.adds_prefix_space())?.into())),
            ("merges", Texts(vocab.plain_merges().map(|(left, right)| format!("{left} {right}")).collect())),
        ],
        // It merges the pair whose result has the highest score.
        Scheme::CharacterBpe => {
            let ranked = vocab.merges.iter().enumerate().rev();
            let ranks: HashMap<String, usize> =
                ranked.map(|(rank, (left, right))| (format!("{left}{right}"), rank)).collect();
            let score =
                |token: &Token| -(ranks.get(&token.text).copied().unwrap_or(vocab.merges.len()) as f32);
            vec![model("llama"), prefix, ("scores", Reals(vocab.tokens.iter().map(score).collect()))]
        }
        Scheme::WordPiece => {
            let [bert] = normalizers[..] else { return None };
            let lowercase = bert["lowercase"].as_bool().filter(|_| bert["handle_chinese_chars"] == true)?;
            let strip_accents = bert["strip_accents"].as_bool().unwrap_or(lowercase);
            vec![
                model("bert"),
                ("normalizer.lowercase", Flag(lowercase)),
                ("normalizer.strip_accents", Flag(strip_accents)),
            ]
        }
        Scheme::Unigram => {
            let scores = Reals(vocab.tokens.iter().map(|token| token.score as f32).collect());
            let mut keys =
                vec![model("t5"), prefix, ("remove_extra_whitespaces", Flag(true)), ("scores", scores)];
            if let Some(map) = normalizers.iter().find_map(|step| step["precompiled_charsmap"].as_str()) {
                keys.push((
                    "precompiled_charsmap",
                    Bytes(base64::prelude::BASE64_STANDARD.decode(map).ok()?),
                ));
            }
            keys
        }
    })
}

/// llama.cpp knows ways of splitting a text by name only.
fn pre_tokenizer(vocab: &Vocab) -> Option<&'static str> {
    let splits_as = |step: &Value, digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        step["pattern"]["Regex"] == pattern
    };
    let gpt2 = |step: &Value| step["type"] == "ByteLevel" && step["use_regex"] != false;
    match (&vocab.pre_tokenizers()[..], vocab.json["model"]["ignore_merges"] == true) {
        ([bytes], false) if gpt2(bytes) => Some("gpt-2"),
        ([digits, bytes], false) if digits["individual_digits"] == true && gpt2(bytes) => Some("smollm"),
        ([split, bytes], false) if splits_as(split, r"\p{N}") && !gpt2(bytes) => Some("qwen2"),
        ([split, bytes], true) if splits_as(split, r"\p{N}{1,3}") && !gpt2(bytes) => Some("llama-bpe"),
        _ => None,
    }
}
