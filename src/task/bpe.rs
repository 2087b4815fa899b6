//! A byte-level BPE `tokenizer.json` opened for editing: tokens are added and removed, and the rest renumbered.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::prompt::{TURN_END, TURN_START};
use crate::error::bad_input;
use crate::store;

const GET_IT_AGAIN: &str =
    "the base needs the tokenizer.json that Transformers writes; download or save it again";

#[derive(Clone)]
pub struct Bpe {
    /// A token's id is its place here.
    pub tokens: Vec<Token>,
    pub merges: Vec<(String, String)>,
    /// The token that the tokenizer puts before every text, if any.
    pub bos: Option<String>,
    /// The rest of the file.
    pub json: Value,
}

#[derive(Clone)]
pub struct Token {
    /// One character a byte (see [`byte_characters`]), except in an added token, which is literal.
    pub text: String,
    /// Its entry in `added_tokens`.
    pub added: Option<Value>,
    /// The row of the base's table that it starts from; `None` for the mean of the rows.
    pub source: Option<usize>,
}

impl Token {
    pub fn is_control(&self) -> bool {
        self.added.as_ref().is_some_and(|entry| entry["special"] == true)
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

impl Bpe {
    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = store::read_input_json(path, GET_IT_AGAIN)?;
        Self::from_json(json).map_err(|error| error.context(path.display().to_string()))
    }

    pub fn from_json(mut json: Value) -> Result<Self> {
        refuse_unsupported(&json)?;
        let damaged = |what: &str| bad_input(format!("the tokenizer is damaged: {what}"), GET_IT_AGAIN);
        let mut by_id = BTreeMap::new();
        let Value::Object(vocab) = json["model"]["vocab"].take() else { return Err(damaged("model.vocab")) };
        for (text, id) in vocab {
            by_id.insert(id.as_u64().ok_or_else(|| damaged("model.vocab"))?, (text, None));
        }
        for entry in json["added_tokens"].as_array().into_iter().flatten() {
            let (id, text) =
                entry["id"].as_u64().zip(entry["content"].as_str()).ok_or_else(|| damaged("added_tokens"))?;
            by_id.insert(id, (text.to_owned(), Some(entry.clone())));
        }
        let pair = |merge: &Value| {
            let spaced = merge.as_str().and_then(|merge| merge.split_once(' '));
            let (left, right) = spaced.or(merge[0].as_str().zip(merge[1].as_str()))?;
            Some((left.to_owned(), right.to_owned()))
        };
        let merges = json["model"]["merges"].take().as_array().and_then(|all| all.iter().map(pair).collect());
        let template =
            steps(&json["post_processor"], "processors").find(|step| step["type"] == "TemplateProcessing");
        let bos =
            template.and_then(|step| step["single"][0]["SpecialToken"]["id"].as_str()).map(str::to_owned);
        let tokens =
            by_id.into_iter().map(|(id, (text, added))| Token { text, added, source: Some(id as usize) });
        let bpe = Self {
            tokens: tokens.collect(),
            merges: merges.ok_or_else(|| damaged("model.merges"))?,
            bos,
            json,
        };
        if bpe.bos.as_ref().is_some_and(|bos| bpe.id(bos).is_none()) {
            return Err(damaged("post_processor adds a token that the vocabulary lacks"));
        }
        Ok(bpe)
    }

    pub fn id(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.text == text)
    }

    /// Adds what the prompts need and the base may lack: the two turn markers, which start from the base's
    /// BOS and EOS rows, and any missing byte (SmolLM2 lacks 21, and drops them from a text).
    pub fn complete(&mut self, bos_row: Option<usize>, eos_row: Option<usize>) {
        for (text, source) in [(TURN_START, bos_row), (TURN_END, eos_row)] {
            let id = self.id(text).unwrap_or_else(|| {
                self.tokens.push(Token { text: text.into(), added: None, source });
                self.tokens.len() - 1
            });
            self.tokens[id].added = Some(json!({
                "id": id, "content": text, "single_word": false, "lstrip": false, "rstrip": false,
                "normalized": false, "special": true,
            }));
        }
        let known: HashSet<String> = self.tokens.iter().map(|token| token.text.clone()).collect();
        let missing = byte_characters().into_iter().map(String::from).filter(|text| !known.contains(text));
        self.tokens.extend(missing.map(|text| Token { text, added: None, source: None }));
        // Plain text must not be able to merge its way into a control token.
        let control: HashSet<&str> =
            self.tokens.iter().filter(|t| t.is_control()).map(|t| t.text.as_str()).collect();
        self.merges.retain(|(left, right)| !control.contains(format!("{left}{right}").as_str()));
    }

    /// Keeps the tokens in `used`, `budget` more in the order that BPE learned them (the commonest first), every
    /// byte, and every token that a kept one is merged from. So any text still encodes, and a text whose
    /// tokens were all in `used` encodes as before.
    pub fn trim(&mut self, used: impl IntoIterator<Item = u32>, budget: usize) {
        let mut parts: HashMap<String, Vec<&str>> = HashMap::new();
        for (left, right) in &self.merges {
            parts.entry(format!("{left}{right}")).or_default().extend([left.as_str(), right]);
        }
        let mut kept: HashSet<String> = byte_characters().map(String::from).into();
        let keep = |kept: &mut HashSet<String>, text: &str| {
            let mut pending = vec![text];
            while let Some(text) = pending.pop() {
                if kept.insert(text.to_owned()) {
                    pending.extend(parts.get(text).into_iter().flatten());
                }
            }
        };
        let used = used.into_iter().map(|id| self.tokens[id as usize].text.as_str());
        for text in used.chain([TURN_START, TURN_END]).chain(self.bos.as_deref()) {
            keep(&mut kept, text);
        }
        let limit = kept.len().saturating_add(budget);
        for (left, right) in &self.merges {
            if kept.len() >= limit {
                break;
            }
            keep(&mut kept, &format!("{left}{right}"));
        }
        self.tokens.retain(|token| kept.contains(&token.text));
        self.merges.retain(|(left, right)| kept.contains(&format!("{left}{right}")));
    }

    /// The file's content, with the padding and truncation that the base may have stored cleared.
    pub fn to_json(&self) -> Value {
        let mut json = self.json.clone();
        let numbered = || self.tokens.iter().enumerate();
        json["model"]["vocab"] =
            numbered().map(|(id, token)| (token.text.clone(), id.into())).collect::<Map<_, _>>().into();
        json["model"]["merges"] = json!(self.merges);
        json["model"]["unk_token"] = Value::Null;
        json["model"]["dropout"] = Value::Null;
        json["added_tokens"] = numbered()
            .filter_map(|(id, token)| {
                let mut entry = token.added.clone()?;
                entry["id"] = id.into();
                Some(entry)
            })
            .collect();
        json["padding"] = Value::Null;
        json["truncation"] = Value::Null;
        json["decoder"] =
            json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true});
        json["post_processor"] = self.bos.as_ref().map_or(Value::Null, |bos| {
            let (first, text) = (
                json!({"SpecialToken": {"id": bos, "type_id": 0}}),
                |id| json!({"Sequence": {"id": id, "type_id": 0}}),
            );
            json!({
                "type": "TemplateProcessing",
                "single": [first, text("A")],
                "pair": [first, text("A"), text("B")],
                "special_tokens": {bos: {"id": bos, "ids": [self.id(bos)], "tokens": [bos]}},
            })
        });
        json
    }

    pub fn pre_tokenizers(&self) -> Vec<&Value> {
        steps(&self.json["pre_tokenizer"], "pretokenizers").collect()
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

fn refuse_unsupported(json: &Value) -> Result<()> {
    let pre: Vec<&Value> = steps(&json["pre_tokenizer"], "pretokenizers").collect();
    let has_affix = |key: &str| json["model"][key].as_str().is_some_and(|affix| !affix.is_empty());
    let fault = if json["model"]["type"] != "BPE" || !pre.iter().any(|step| step["type"] == "ByteLevel") {
        "the tokenizer is not byte-level BPE"
    } else if pre.iter().any(|step| step["add_prefix_space"] == true) {
        "the tokenizer's add_prefix_space is not implemented"
    } else if has_affix("continuing_subword_prefix") || has_affix("end_of_word_suffix") {
        "the tokenizer's subword prefix or suffix is not implemented"
    } else if steps(&json["normalizer"], "normalizers").any(|step| step["type"] != "NFC") {
        "the tokenizer's normalizer would rewrite the answers"
    } else {
        return Ok(());
    };
    Err(bad_input(
        fault,
        "choose a base with a byte-level BPE tokenizer, such as HuggingFaceTB/SmolLM2-135M-Instruct",
    ))
}

#[cfg(test)]
impl Bpe {
    /// Has stored padding and truncation, lacks most bytes and both turn markers, and adds `<s>`.
    pub fn sample() -> Self {
        let merges = ["t h", "th e", "Ġ the", "r e", "re f", "u n", "un d", "ref und", "\" :"];
        let letters = "abcdefghijklmnopqrstuvwxyzĠ\":".chars().map(String::from);
        let texts =
            ["<s>".to_owned()].into_iter().chain(letters).chain(merges.map(|merge| merge.replace(' ', "")));
        let vocab: Map<String, Value> = texts.zip(0..).map(|(text, id)| (text, json!(id))).collect();
        let mut bpe = Self::from_json(json!({
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
            "padding": {"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<s>"},
            "added_tokens": [{"id": 0, "content": "<s>", "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true}],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
            "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]},
            "model": {"type": "BPE", "vocab": vocab, "merges": merges},
        }))
        .unwrap();
        bpe.complete(Some(0), Some(0));
        bpe
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Tokenizer;

    fn pieces(bpe: &Bpe, text: &str) -> Vec<String> {
        let ids = Tokenizer::new(bpe).unwrap().encode(text).unwrap();
        ids.iter().map(|id| bpe.tokens[*id as usize].text.clone()).collect()
    }

    #[test]
    fn a_trimmed_vocabulary_keeps_used_tokens_and_encodes_any_text() {
        let mut bpe = Bpe::sample();
        let used = Tokenizer::new(&bpe).unwrap().encode("refund").unwrap();
        bpe.trim(used, 1);
        assert_eq!(pieces(&bpe, "refund the"), ["refund", "Ġ", "th", "e"]);
        let (tokenizer, text) = (Tokenizer::new(&bpe).unwrap(), "the \u{4}\0 Zoë 東京 🙂\u{10ffff}\r\n");
        assert_eq!(tokenizer.decode(&tokenizer.encode(text).unwrap()), text.as_bytes());
    }
}
