//! Tiny random checkpoints of each family, written as Transformers would write them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use rand::prelude::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};

use crate::tokenizers;

#[derive(Clone, Copy)]
pub struct Checkpoint {
    /// A `model_type`, or `llama3`: scaled angles, a head of its own, a BOS token and no ChatML tokens.
    pub family: &'static str,
    pub dtype: Dtype,
    pub shards: usize,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self::of("llama")
    }
}

/// The tensors outside the layers and those of one, with the start of a layer's names. `+` marks a bias.
type Names = (Vec<(&'static str, Vec<usize>)>, &'static str, Vec<(&'static str, Vec<usize>)>);

impl Checkpoint {
    pub fn of(family: &'static str) -> Self {
        Self { family, dtype: Dtype::BF16, shards: 1 }
    }

    /// 80 is not a multiple of a q8_0 block, and 256 is one of a q4_k block.
    fn inner(self) -> usize {
        match self.family {
            "llama3" => 80,
            "mistral" => 256,
            _ => 128,
        }
    }

    pub fn write(self, folder: &Path) {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).unwrap();
        let tokens = tokenizers::write(self.family, folder);
        fs::write(folder.join("config.json"), self.config(tokens).to_string()).unwrap();
        let ((outer, start, layer), mut shapes) = (self.names(tokens), BTreeMap::new());
        let layers = (0..3).flat_map(|number| {
            layer.iter().map(move |(name, shape)| (format!("{start}.{number}.{name}"), shape.clone()))
        });
        for (name, shape) in outer.into_iter().map(|(name, shape)| (name.to_owned(), shape)).chain(layers) {
            shapes.extend(name.strip_suffix('+').map(|name| (format!("{name}.bias"), vec![shape[0]])));
            shapes.insert(format!("{}.weight", name.trim_end_matches('+')), shape);
        }
        shapes.remove("model.layers.0.attn_norm.weight");
        self.write_weights(folder, shapes);
    }

    fn config(self, tokens: usize) -> Value {
        let mut config = json!({
            "model_type": self.family.replace("llama3", "llama"), "vocab_size": tokens, "hidden_size": 64,
            "intermediate_size": self.inner(), "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 256,
        });
        let own = match self.family {
            "bert" | "roberta" | "xlm-roberta" => json!({}),
            "distilbert" => json!({"dim": 64, "hidden_dim": 128, "n_layers": 3, "n_heads": 4}),
            "modernbert" => {
                json!({"local_attention": 4, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"})
            }
            family => {
                let llama3 = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32});
                json!({
                    "num_key_value_heads": 2, "head_dim": self.head_size(), "rms_norm_eps": 1e-5, "rope_theta": 500,
                    "rope_scaling": (family == "llama3").then_some(llama3), "tie_word_embeddings": family != "llama3",
                    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2,
                })
            }
        };
        config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        config
    }

    fn head_size(self) -> usize {
        if self.family == "qwen2" { 16 } else { 32 }
    }

    #[rustfmt::skip]
    fn names(self, tokens: usize) -> Names {
        let (norm, square, up, down) = (|| vec![64], || vec![64, 64], || vec![self.inner(), 64], || vec![64, self.inner()]);
        let embeddings = vec![
            ("embeddings.word_embeddings", vec![tokens, 64]), ("embeddings.position_embeddings", vec![256, 64]),
            ("embeddings.token_type_embeddings", vec![2, 64]), ("embeddings.LayerNorm+", norm()),
        ];
        match self.family {
            "bert" | "roberta" | "xlm-roberta" => (embeddings, "encoder.layer", vec![
                ("attention.self.query+", square()), ("attention.self.key+", square()), ("attention.self.value+", square()),
                ("attention.output.dense+", square()), ("attention.output.LayerNorm+", norm()),
                ("intermediate.dense+", up()), ("output.dense+", down()), ("output.LayerNorm+", norm()),
            ]),
            "distilbert" => (embeddings, "transformer.layer", vec![
                ("attention.q_lin+", square()), ("attention.k_lin+", square()), ("attention.v_lin+", square()),
                ("attention.out_lin+", square()), ("sa_layer_norm+", norm()),
                ("ffn.lin1+", up()), ("ffn.lin2+", down()), ("output_layer_norm+", norm()),
            ]),
            "modernbert" => {
                let outer = vec![
                    ("model.embeddings.tok_embeddings", vec![tokens, 64]), ("model.embeddings.norm", norm()),
                    ("model.final_norm", norm()),
                ];
                (outer, "model.layers", vec![
                    ("attn_norm", norm()), ("attn.Wqkv", vec![192, 64]), ("attn.Wo", square()),
                    ("mlp_norm", norm()), ("mlp.Wi", vec![256, 64]), ("mlp.Wo", down()),
                ])
            }
            family => {
                let mut outer = vec![("model.embed_tokens", vec![tokens, 64]), ("model.norm", norm())];
                outer.extend((family == "llama3").then(|| ("lm_head", vec![tokens, 64])));
                let (size, [q, k, v]) = (self.head_size(), match family {
                    "qwen2" => ["self_attn.q_proj+", "self_attn.k_proj+", "self_attn.v_proj+"],
                    _ => ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
                });
                let mut layer = vec![
                    (q, vec![4 * size, 64]), (k, vec![2 * size, 64]), (v, vec![2 * size, 64]),
                    ("self_attn.o_proj", vec![64, 4 * size]), ("input_layernorm", norm()), ("post_attention_layernorm", norm()),
                    ("mlp.gate_proj", up()), ("mlp.up_proj", up()), ("mlp.down_proj", down()),
                ];
                if family == "qwen3" {
                    layer.extend([("self_attn.q_norm", vec![size]), ("self_attn.k_norm", vec![size])]);
                }
                (outer, "model.layers", layer)
            }
        }
    }

    fn write_weights(self, folder: &Path, shapes: BTreeMap<String, Vec<usize>>) {
        let mut random = StdRng::seed_from_u64(0);
        let (mut shards, mut index) = (BTreeMap::<String, Vec<_>>::new(), Map::new());
        for (number, (name, shape)) in shapes.into_iter().enumerate() {
            // Multiples of 1/128, which every dtype holds exactly.
            let centre = if shape.len() == 1 && name.ends_with("weight") { 1.0 } else { 0.0 };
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
            index.insert(name.clone(), json!(file));
            shards.entry(file).or_default().push((name, shape, bytes));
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
}
