//! A small vocabulary for tests.

use serde_json::{Map, Value, json};

use super::Vocab;

impl Vocab {
    /// Has stored padding and truncation, lacks most bytes and both turn markers, and adds `<s>`.
    pub fn sample() -> Self {
        let merges = ["t h", "th e", "Ġ the", "r e", "re f", "u n", "un d", "ref und", "\" :"];
        let mut texts = vec!["<s>".to_owned()];
        texts.extend("abcdefghijklmnopqrstuvwxyzĠ\":".chars().map(String::from));
        texts.extend(merges.map(|merge| merge.replace(' ', "")));
        let ids: Map<String, Value> =
            texts.into_iter().enumerate().map(|(id, text)| (text, json!(id))).collect();
        let json = json!({
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
            "padding": {
                "strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<s>",
            },
            "added_tokens": [{
                "id": 0, "content": "<s>", "single_word": false, "lstrip": false, "rstrip": false,
                "normalized": false, "special": true,
            }],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true},
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            },
            "model": {"type": "BPE", "vocab": ids, "merges": merges},
        });
        let mut vocab = Self::from_json(json).expect("the sample is a valid tokenizer");
        vocab.add_turn_markers(Some(0), Some(0));
        vocab
    }
}
