//! A small tokenizer of each scheme. They store padding and truncation, as published ones do.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const WORDS: &str = "refund money back late parcel slow broken cracked faulty please the my from Oslo Lima Rome \
    Cairo lamp rug desk city item user assistant Text Answer unused spare";

/// Returns the number of tokens.
pub fn write(family: &str, folder: &Path) -> usize {
    if family.ends_with("bert") && family != "modernbert" {
        return write_word_pieces(folder);
    }
    let control = match family {
        "llama" | "qwen2" | "qwen3" => vec!["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        "llama3" | "mistral" => vec!["<unk>", "<s>", "</s>"],
        _ => vec!["<s>", "<pad>", "</s>", "<unk>"],
    };
    let mut json = match family {
        "xlm-roberta" => unigram(&control),
        "mistral" => byte_fallback(&control),
        _ => byte_level(family, &control),
    };
    json["version"] = "1.0".into();
    json["added_tokens"] = control.iter().enumerate().map(|(id, content)| added_token(id, content)).collect();
    json["truncation"] =
        json!({"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0});
    json["padding"] = json!({
        "strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 2, "pad_type_id": 0, "pad_token": control[2],
    });
    let bos = json!({
        "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    });
    json["post_processor"] = match control[0] {
        "<unk>" => json!({"type": "Sequence", "processors": [bos]}),
        "<s>" => json!({"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}),
        _ => Value::Null,
    };
    fs::write(folder.join("tokenizer.json"), json.to_string()).unwrap();
    match &json["model"]["vocab"] {
        Value::Array(pieces) => pieces.len(),
        vocab => vocab.as_object().unwrap().len(),
    }
}

fn letters() -> impl Iterator<Item = String> {
    ('!'..='~').chain("é東".chars()).map(String::from)
}

fn added_token(id: usize, content: &str) -> Value {
    json!({
        "id": id, "content": content,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true,
    })
}

/// Returns the number of tokens.
fn write_word_pieces(folder: &Path) -> usize {
    let mut lines = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"].map(String::from).to_vec();
    for letter in letters() {
        lines.push(format!("##{letter}"));
        lines.push(letter);
    }
    lines.extend(WORDS.split(' ').map(str::to_lowercase));
    fs::write(folder.join("vocab.txt"), lines.join("\n")).unwrap();
    lines.len()
}

fn byte_fallback(control: &[&str]) -> Value {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let alphabet = bytes.chain(letters()).chain(["▁".into()]);
    let mut model = bpe(control, alphabet, "▁");
    model["byte_fallback"] = json!(true);
    model["unk_token"] = json!("<unk>");
    let prepend = json!({"type": "Prepend", "prepend": "▁"});
    let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    json!({"normalizer": {"type": "Sequence", "normalizers": [prepend, spaces]}, "model": model})
}

fn bpe(control: &[&str], alphabet: impl Iterator<Item = String>, space: &str) -> Value {
    let mut tokens: Vec<String> = control.iter().map(|text| text.to_string()).chain(alphabet).collect();
    let mut merges = Vec::new();
    for prefix in [space, ""] {
        for word in WORDS.split(' ') {
            let word = format!("{prefix}{word}");
            for (at, letter) in word.char_indices().skip(1) {
                let token = word[..=at].to_owned();
                if !tokens.contains(&token) {
                    tokens.push(token);
                    merges.push(format!("{} {letter}", &word[..at]));
                }
            }
        }
    }
    let vocab: Map<String, Value> =
        tokens.into_iter().zip(0..).map(|(token, id)| (token, json!(id))).collect();
    json!({"type": "BPE", "vocab": vocab, "merges": merges})
}

/// SmolLM2's lacks a byte, so this one does too.
fn byte_level(family: &str, control: &[&str]) -> Value {
    let mut bytes: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
    if family == "llama" {
        bytes.retain(|byte| byte != "Ą");
    }
    bytes.sort();
    let split = |digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    };
    let mut steps = match family {
        "llama" => vec![json!({"type": "Digits", "individual_digits": true})],
        "llama3" => vec![split(r"\p{N}{1,3}")],
        "qwen2" | "qwen3" => vec![split(r"\p{N}")],
        _ => Vec::new(),
    };
    let use_regex = !matches!(family, "llama3" | "qwen2" | "qwen3");
    steps.push(
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex}),
    );
    let mut model = bpe(control, bytes.into_iter(), "Ġ");
    model["ignore_merges"] = (family == "llama3").into();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "model": model})
}

fn unigram(control: &[&str]) -> Value {
    let pieces = WORDS.split(' ').map(|word| format!("▁{word}")).chain(letters()).chain(["▁".into()]);
    let scored = (0..).zip(pieces).map(|(rank, piece)| json!([piece, -3.0 - f64::from(rank) / 64.0]));
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": true});
    let steps = json!([{"type": "WhitespaceSplit"}, metaspace]);
    let vocab: Vec<Value> = control.iter().map(|text| json!([text, 0.0])).chain(scored).collect();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "model": {"unk_id": 3, "vocab": vocab}})
}
