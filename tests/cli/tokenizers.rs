//! A small tokenizer of each scheme. They store padding and truncation, as published ones do.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const WORDS: &str = "refund money back late parcel slow broken cracked faulty please the my from Oslo Lima Rome \
    Cairo lamp rug desk city item user assistant Text Answer unused spare";

/// Returns the number of tokens.
pub fn write(family: &str, folder: &Path) -> usize {
    let letters = || ('!'..='~').chain("é東".chars()).map(String::from);
    if family.ends_with("bert") && family != "modernbert" {
        let pieces = letters()
            .flat_map(|letter| [format!("##{letter}"), letter])
            .chain(WORDS.split(' ').map(str::to_lowercase));
        let lines: Vec<String> =
            ["[PAD]", "[UNK]", "[CLS]", "[SEP]"].map(String::from).into_iter().chain(pieces).collect();
        fs::write(folder.join("vocab.txt"), lines.join("\n")).unwrap();
        return lines.len();
    }
    let control = match family {
        "llama" | "qwen2" | "qwen3" => vec!["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        "llama3" | "mistral" => vec!["<unk>", "<s>", "</s>"],
        _ => vec!["<s>", "<pad>", "</s>", "<unk>"],
    };
    let mut json = match family {
        "xlm-roberta" => unigram(&control, letters()),
        "mistral" => {
            let mut model = bpe(
                &control,
                (0..=255).map(|byte| format!("<0x{byte:02X}>")).chain(letters()).chain(["▁".into()]),
                "▁",
            );
            (model["byte_fallback"], model["unk_token"]) = (json!(true), json!("<unk>"));
            let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
            json!({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, spaces]}, "model": model})
        }
        _ => byte_level(family, &control),
    };
    let entry = |(id, content)| json!({"id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true});
    json["version"] = "1.0".into();
    json["added_tokens"] = control.iter().enumerate().map(entry).collect();
    json["truncation"] =
        json!({"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0});
    json["padding"] = json!({"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 2, "pad_type_id": 0, "pad_token": control[2]});
    let bos = json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]});
    json["post_processor"] = match control[0] {
        "<unk>" => json!({"type": "Sequence", "processors": [bos]}),
        "<s>" => json!({"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}),
        _ => Value::Null,
    };
    fs::write(folder.join("tokenizer.json"), json.to_string()).unwrap();
    let vocab = &json["model"]["vocab"];
    vocab.as_array().map_or_else(|| vocab.as_object().unwrap().len(), Vec::len)
}

fn bpe(control: &[&str], alphabet: impl Iterator<Item = String>, space: &str) -> Value {
    let (mut tokens, mut merges): (Vec<String>, _) =
        (control.iter().map(|text| text.to_string()).chain(alphabet).collect(), Vec::new());
    for word in
        [space, ""].iter().flat_map(|space| WORDS.split(' ').map(move |word| format!("{space}{word}")))
    {
        for (at, letter) in word.char_indices().skip(1) {
            if !tokens.iter().any(|token| *token == word[..=at]) {
                tokens.push(word[..=at].into());
                merges.push(format!("{} {letter}", &word[..at]));
            }
        }
    }
    let vocab: Map<String, Value> =
        tokens.into_iter().zip(0..).map(|(token, id)| (token, json!(id))).collect();
    json!({"type": "BPE", "vocab": vocab, "merges": merges})
}

/// SmolLM2's lacks a byte, so this one does too.
fn byte_level(family: &str, control: &[&str]) -> Value {
    let mut bytes: Vec<String> = ByteLevel::alphabet()
        .into_iter()
        .filter(|byte| *byte != 'Ą' || family != "llama")
        .map(String::from)
        .collect();
    bytes.sort();
    let split = |digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    };
    let (mut steps, use_regex) = match family {
        "llama" => (vec![json!({"type": "Digits", "individual_digits": true})], true),
        "llama3" => (vec![split(r"\p{N}{1,3}")], false),
        "qwen2" | "qwen3" => (vec![split(r"\p{N}")], false),
        _ => (Vec::new(), true),
    };
    steps.push(
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex}),
    );
    let mut model = bpe(control, bytes.into_iter(), "Ġ");
    model["ignore_merges"] = (family == "llama3").into();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "model": model})
}

fn unigram(control: &[&str], letters: impl Iterator<Item = String>) -> Value {
    let pieces = WORDS.split(' ').map(|word| format!("▁{word}")).chain(letters).chain(["▁".into()]);
    let scored = (0..).zip(pieces).map(|(rank, piece)| json!([piece, -3.0 - f64::from(rank) / 64.0]));
    let steps = json!([{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true}]);
    let vocab: Vec<Value> = control.iter().map(|text| json!([text, 0.0])).chain(scored).collect();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "model": {"unk_id": 3, "vocab": vocab}})
}
