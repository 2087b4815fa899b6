//! A vocabulary as the content of a `tokenizer.json`.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{Scheme, TURN_END, Vocab};

impl Vocab {
    /// The file's content, with the padding and truncation that the base may have stored cleared.
    pub fn to_json(&self) -> Value {
        let mut json = self.json.clone();
        self.fill_model(&mut json["model"]);
        json["added_tokens"] = self.added_tokens().into();
        json["padding"] = Value::Null;
        json["truncation"] = Value::Null;
        json["post_processor"] = self.post_processor();
        json
    }

    /// Plain text must not be able to merge its way into a control token.
    pub fn plain_merges(&self) -> impl Iterator<Item = &(String, String)> {
        let control: HashSet<&str> =
            self.tokens.iter().filter(|token| token.is_control()).map(|token| token.text.as_str()).collect();
        self.merges.iter().filter(move |(left, right)| !control.contains(format!("{left}{right}").as_str()))
    }

    fn fill_model(&self, model: &mut Value) {
        if self.scheme == Scheme::Unigram {
            model["vocab"] = self.tokens.iter().map(|token| json!([token.text, token.score])).collect();
            model["unk_id"] = self.unknown.as_ref().and_then(|text| self.id(text)).into();
        } else {
            let ids: Map<String, Value> =
                self.tokens.iter().enumerate().map(|(id, token)| (token.text.clone(), id.into())).collect();
            model["vocab"] = ids.into();
            model["unk_token"] = json!(self.unknown);
        }
        match self.scheme {
            Scheme::WordPiece => model["type"] = "WordPiece".into(),
            Scheme::Unigram => model["type"] = "Unigram".into(),
            Scheme::ByteBpe | Scheme::CharacterBpe => {
                model["merges"] = self.plain_merges().map(|merge| json!(merge)).collect();
                model["dropout"] = Value::Null;
                model["type"] = "BPE".into();
            }
        }
    }

    /// The tokens between the two texts of a pair, if the base was pretrained on pairs. RoBERTa's has two.
    pub fn between(&self) -> Vec<&str> {
        match (self.before.as_deref(), self.after.as_deref()) {
            (Some("<s>"), Some(after @ "</s>")) => vec![after, after],
            (Some(_), Some(after)) if after != TURN_END => vec![after],
            _ => Vec::new(),
        }
    }

    /// For a model that reads pairs, so that a stock tokenizer gives its ids and token types.
    pub fn to_json_for_pairs(&self) -> Value {
        let special = |text: &str, type_id: u8| json!({"SpecialToken": {"id": text, "type_id": type_id}});
        let mut pair: Vec<Value> = self.before.iter().map(|text| special(text, 0)).collect();
        pair.push(json!({"Sequence": {"id": "A", "type_id": 0}}));
        pair.extend(self.between().into_iter().map(|text| special(text, 0)));
        pair.push(json!({"Sequence": {"id": "B", "type_id": 1}}));
        pair.extend(self.after.iter().map(|text| special(text, 1)));
        let mut json = self.to_json();
        json["post_processor"]["pair"] = pair.into();
        json
    }

    fn added_tokens(&self) -> Vec<Value> {
        let mut entries = Vec::new();
        for (id, token) in self.tokens.iter().enumerate() {
            if let Some(mut entry) = token.added.clone() {
                entry["id"] = id.into();
                entries.push(entry);
            }
        }
        entries
    }

    fn post_processor(&self) -> Value {
        let special = |text: &String| json!({"SpecialToken": {"id": text, "type_id": 0}});
        let sequence = |id: &str| json!({"Sequence": {"id": id, "type_id": 0}});
        let before: Vec<Value> = self.before.iter().map(special).collect();
        let after: Vec<Value> = self.after.iter().map(special).collect();
        let single = [before, vec![sequence("A")], after.clone()].concat();
        let pair = [single.clone(), vec![sequence("B")], after].concat();
        let mut special_tokens = Map::new();
        for text in self.before.iter().chain(&self.after) {
            special_tokens
                .insert(text.clone(), json!({"id": text, "ids": [self.id(text)], "tokens": [text]}));
        }
        json!({"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": special_tokens})
    }
}
