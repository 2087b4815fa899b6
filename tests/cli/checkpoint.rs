//! A tiny random Llama checkpoint, written as Transformers would write it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use rand::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

const WORDS: &str = "refund money back late parcel slow broken cracked faulty please the my from Oslo Lima Rome \
    Cairo lamp rug desk city item user assistant Text Answer unused spare";

#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub dtype: Dtype,
    pub shards: usize,
    /// Llama 3's manner: a head of its own, a BOS token, no ChatML tokens, and another way of splitting text.
    pub llama3: bool,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self { dtype: Dtype::BF16, shards: 1, llama3: false }
    }
}

impl Checkpoint {
    pub fn write(self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        let tokenizer = self.tokenizer();
        let vocabulary = tokenizer["model"]["vocab"].as_object().unwrap().len();
        // 80 is not a multiple of a q8_0 block.
        let intermediate = if self.llama3 { 80 } else { 128 };
        let config = json!({
            "model_type": "llama", "vocab_size": vocabulary, "hidden_size": 64, "intermediate_size": intermediate,
            "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
            "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "rope_theta": 500, "rope_scaling": null,
            "tie_word_embeddings": !self.llama3, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2,
        });
        fs::write(folder.join("config.json"), config.to_string()).unwrap();
        fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();

        let mut shapes = BTreeMap::from([
            ("model.embed_tokens".to_owned(), vec![vocabulary, 64]),
            ("model.norm".into(), vec![64]),
        ]);
        shapes.extend(self.llama3.then(|| ("lm_head".into(), vec![vocabulary, 64])));
        for layer in 0..3 {
            let parts = [
                ("input_layernorm", vec![64]),
                ("post_attention_layernorm", vec![64]),
                ("self_attn.q_proj", vec![128, 64]),
                ("self_attn.k_proj", vec![64, 64]),
                ("self_attn.v_proj", vec![64, 64]),
                ("self_attn.o_proj", vec![64, 128]),
                ("mlp.gate_proj", vec![intermediate, 64]),
                ("mlp.up_proj", vec![intermediate, 64]),
                ("mlp.down_proj", vec![64, intermediate]),
            ];
            shapes.extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape)));
        }
        self.write_weights(folder, shapes);
    }

    fn write_weights(self, folder: &Path, shapes: BTreeMap<String, Vec<usize>>) {
        let mut random = StdRng::seed_from_u64(0);
        let (mut shards, mut index) = (BTreeMap::<String, Vec<_>>::new(), Map::new());
        for (number, (name, shape)) in shapes.into_iter().enumerate() {
            // Multiples of 1/128, which every dtype holds exactly.
            let centre = if shape.len() == 1 { 1.0 } else { 0.0 };
            let values = (0..shape.iter().product())
                .map(|_: usize| centre + random.random_range(-16..=16) as f32 / 128.0);
            let bytes: Vec<u8> = match self.dtype {
                Dtype::BF16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
                Dtype::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
                _ => values.flat_map(f32::to_le_bytes).collect(),
            };
            let file = if self.shards == 1 {
                "model.safetensors".into()
            } else {
                format!("model-{}.safetensors", number % self.shards)
            };
            index.insert(format!("{name}.weight"), json!(file));
            shards.entry(file).or_default().push((format!("{name}.weight"), shape, bytes));
        }
        for (file, tensors) in shards {
            let views = tensors.iter().map(|(name, shape, bytes)| {
                (name, TensorView::new(self.dtype, shape.clone(), bytes).unwrap())
            });
            fs::write(folder.join(file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if self.shards > 1 {
            fs::write(folder.join("model.safetensors.index.json"), json!({"weight_map": index}).to_string())
                .unwrap();
        }
    }

    /// Stores padding and truncation, and lacks a byte, as published tokenizers do.
    fn tokenizer(self) -> Value {
        let control = if self.llama3 {
            ["<pad>", "<s>", "</s>"]
        } else {
            ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
        };
        let mut bytes: Vec<String> =
            ByteLevel::alphabet().into_iter().filter(|byte| *byte != 'Ą').map(String::from).collect();
        bytes.sort();
        let (mut tokens, mut merges) = ([control.map(String::from).to_vec(), bytes].concat(), Vec::new());
        for word in
            ["Ġ", ""].iter().flat_map(|space| WORDS.split(' ').map(move |word| format!("{space}{word}")))
        {
            for (at, letter) in word.char_indices().skip(1) {
                if !tokens.iter().any(|token| *token == word[..=at]) {
                    tokens.push(word[..=at].into());
                    merges.push(format!("{} {letter}", &word[..at]));
                }
            }
        }
        let added = control.iter().enumerate().map(|(id, content)| {
            json!({"id": id, "content": content, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true})
        });
        let pattern = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
        let (split, post_processor) = if self.llama3 {
            let template = json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}]});
            let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
            (split, json!({"type": "Sequence", "processors": [template]}))
        } else {
            (json!({"type": "Digits", "individual_digits": true}), Value::Null)
        };
        let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": !self.llama3});
        let vocab: Map<String, Value> =
            tokens.into_iter().zip(0..).map(|(token, id)| (token, json!(id))).collect();
        json!({
            "version": "1.0",
            "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
            "padding": {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 2, "pad_type_id": 0, "pad_token": control[2]},
            "added_tokens": added.collect::<Vec<_>>(),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
            "post_processor": post_processor,
            "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": self.llama3},
        })
    }
}
