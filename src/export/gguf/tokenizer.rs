//! A vocabulary as llama.cpp's own tokenizers take it.

use std::collections::HashMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::text::vocab::{Scheme, Token, Vocab};

use super::header::Keys;
use super::header::Meta::{Bytes, Count, Flag, Integers, Reals, Text, Texts};

/// The values are llama.cpp's.
enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Byte = 6,
}

/// The keys under `tokenizer.ggml`. It fails if llama.cpp would tokenize texts differently.
pub fn keys(vocab: &Vocab, generates: bool) -> Result<Keys> {
    let scheme_keys = match vocab.scheme {
        Scheme::ByteBpe => byte_bpe_keys(vocab),
        Scheme::CharacterBpe => Some(character_bpe_keys(vocab)),
        Scheme::WordPiece => word_piece_keys(vocab),
        Scheme::Unigram => unigram_keys(vocab),
    };
    let Some(mut keys) = scheme_keys else {
        let help = "remove the gguf entries from `exports`, or choose another base";
        return Err(bad_input("the base's tokenizer.json has no known counterpart in llama.cpp", help));
    };
    let texts = vocab.tokens.iter().map(|token| token_text(vocab, token)).collect();
    let types = vocab.tokens.iter().map(|token| token_type(vocab, token) as i32).collect();
    // An id that is left out defaults to one that is some ordinary token here.
    let end = vocab.end(generates);
    let id = |text: Option<&str>| Count(text.or(end).and_then(|text| vocab.id(text)).unwrap_or(0));
    keys.extend([
        ("tokens", Texts(texts)),
        ("token_type", Integers(types)),
        ("bos_token_id", id(vocab.before.as_deref())),
        ("eos_token_id", id(end)),
        ("padding_token_id", id(vocab.padding.as_deref())),
        ("add_bos_token", Flag(vocab.before.is_some())),
        ("add_eos_token", Flag(vocab.after.is_some())),
    ]);
    if vocab.unknown.is_some() {
        keys.push(("unknown_token_id", id(vocab.unknown.as_deref())));
    }
    if vocab.scheme == Scheme::WordPiece {
        // The misspelling is llama.cpp's.
        keys.push(("seperator_token_id", id(end)));
        keys.push(("mask_token_id", id(vocab.padding.as_deref())));
    }
    Ok(keys)
}

/// A word's start is marked, where WordPiece marks its middle.
fn token_text(vocab: &Vocab, token: &Token) -> String {
    if vocab.scheme != Scheme::WordPiece || token.added.is_some() {
        return token.text.clone();
    }
    match token.text.strip_prefix("##") {
        Some(middle) if !middle.is_empty() => middle.into(),
        _ => format!("▁{}", token.text),
    }
}

fn token_type(vocab: &Vocab, token: &Token) -> TokenType {
    if vocab.scheme != Scheme::WordPiece && vocab.unknown.as_ref() == Some(&token.text) {
        TokenType::Unknown
    } else if vocab.scheme == Scheme::CharacterBpe && token.fallback_byte().is_some() {
        TokenType::Byte
    } else if token.is_control() {
        TokenType::Control
    } else if token.added.is_some() {
        TokenType::UserDefined
    } else {
        TokenType::Normal
    }
}

fn byte_bpe_keys(vocab: &Vocab) -> Option<Keys> {
    if vocab.adds_prefix_space() {
        return None;
    }
    let pre = pre_tokenizer(vocab)?;
    let merges = vocab.plain_merges().map(|(left, right)| format!("{left} {right}")).collect();
    Some(vec![("model", Text("gpt2".into())), ("pre", Text(pre.into())), ("merges", Texts(merges))])
}

/// llama.cpp merges the pair whose result has the highest score.
fn character_bpe_keys(vocab: &Vocab) -> Keys {
    let mut ranks = HashMap::new();
    for (rank, (left, right)) in vocab.merges.iter().enumerate() {
        ranks.entry(format!("{left}{right}")).or_insert(rank);
    }
    let score = |token: &Token| {
        let rank = ranks.get(&token.text).copied().unwrap_or(vocab.merges.len());
        -(rank as f32)
    };
    vec![
        ("model", Text("llama".into())),
        ("add_space_prefix", Flag(vocab.adds_prefix_space())),
        ("scores", Reals(vocab.tokens.iter().map(score).collect())),
    ]
}

fn word_piece_keys(vocab: &Vocab) -> Option<Keys> {
    let normalizers = vocab.normalizers();
    let [bert] = normalizers[..] else { return None };
    if bert["handle_chinese_chars"] != true {
        return None;
    }
    let lowercase = bert["lowercase"].as_bool()?;
    let strip_accents = bert["strip_accents"].as_bool().unwrap_or(lowercase);
    Some(vec![
        ("model", Text("bert".into())),
        ("normalizer.lowercase", Flag(lowercase)),
        ("normalizer.strip_accents", Flag(strip_accents)),
    ])
}

fn unigram_keys(vocab: &Vocab) -> Option<Keys> {
    let mut keys = vec![
        ("model", Text("t5".into())),
        ("add_space_prefix", Flag(vocab.adds_prefix_space())),
        ("remove_extra_whitespaces", Flag(true)),
        ("scores", Reals(vocab.tokens.iter().map(|token| token.score as f32).collect())),
    ];
    let normalizers = vocab.normalizers();
    if let Some(encoded) = normalizers.iter().find_map(|step| step["precompiled_charsmap"].as_str()) {
        let map = BASE64_STANDARD.decode(encoded).ok()?;
        keys.push(("precompiled_charsmap", Bytes(map)));
    }
    Some(keys)
}

/// llama.cpp knows pre-tokenizers by name only.
fn pre_tokenizer(vocab: &Vocab) -> Option<&'static str> {
    let splits_as = |step: &Value, digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        step["pattern"]["Regex"] == pattern
    };
    let gpt2 = |step: &Value| step["type"] == "ByteLevel" && step["use_regex"] != false;
    let ignore_merges = vocab.json["model"]["ignore_merges"] == true;
    match &vocab.pre_tokenizers()[..] {
        [bytes] if !ignore_merges && gpt2(bytes) => Some("gpt-2"),
        [digits, bytes] if !ignore_merges && digits["individual_digits"] == true && gpt2(bytes) => {
            Some("smollm")
        }
        [split, bytes] if !ignore_merges && splits_as(split, r"\p{N}") && !gpt2(bytes) => Some("qwen2"),
        [split, bytes] if ignore_merges && splits_as(split, r"\p{N}{1,3}") && !gpt2(bytes) => {
            Some("llama-bpe")
        }
        _ => None,
    }
}
