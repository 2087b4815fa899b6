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
    /// The MLPs' neurons, if not the family's usual number.
    pub neurons: Option<usize>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self::of("llama")
    }
}

/// Each tensor's name and shape. A name that ends in `+` has a bias too.
type Shapes = Vec<(&'static str, Vec<usize>)>;

struct Layout {
    /// The tensors outside the layers.
    outer: Shapes,
    layer_prefix: &'static str,
    layer: Shapes,
}

struct Tensor {
    name: String,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Checkpoint {
    pub fn of(family: &'static str) -> Self {
        Self { family, dtype: Dtype::BF16, shards: 1, neurons: None }
    }

    /// 80 is not a multiple of a q8_0 block, and 256 is one of a q4_k block.
    fn inner(self) -> usize {
        self.neurons.unwrap_or(match self.family {
            "llama3" => 80,
            "mistral" => 256,
            _ => 128,
        })
    }

    pub fn write(self, folder: &Path) {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder).unwrap();
        let tokens = tokenizers::write(self.family, folder);
        fs::write(folder.join("config.json"), self.config(tokens).to_string()).unwrap();
        self.write_weights(folder, self.layout(tokens).shapes());
    }

    fn config(self, tokens: usize) -> Value {
        let mut config = json!({
            "model_type": self.family.replace("llama3", "llama"), "vocab_size": tokens, "hidden_size": 64,
            "intermediate_size": self.inner(), "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 256,
        });
        let own = match self.family {
            "bert" | "roberta" | "xlm-roberta" | "mpnet" => json!({}),
            "distilbert" => json!({"dim": 64, "hidden_dim": 128, "n_layers": 3, "n_heads": 4}),
            "modernbert" => {
                json!({"local_attention": 4, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"})
            }
            _ => self.decoder_config(),
        };
        config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        config
    }

    fn decoder_config(self) -> Value {
        let mut config = json!({
            "num_key_value_heads": 2, "head_dim": self.head_size(), "rms_norm_eps": 1e-5, "rope_theta": 500,
            "rope_scaling": null, "tie_word_embeddings": true,
            "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2,
        });
        if self.family == "llama3" {
            config["rope_scaling"] = json!({
                "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                "original_max_position_embeddings": 32,
            });
            config["tie_word_embeddings"] = json!(false);
        }
        config
    }

    fn head_size(self) -> usize {
        if self.family == "qwen2" { 16 } else { 32 }
    }

    fn layout(self, tokens: usize) -> Layout {
        match self.family {
            "bert" | "roberta" | "xlm-roberta" => self.bert_layout(tokens),
            "mpnet" => self.mpnet_layout(tokens),
            "distilbert" => self.distilbert_layout(tokens),
            "modernbert" => self.modernbert_layout(tokens),
            _ => self.decoder_layout(tokens),
        }
    }

    fn bert_layout(self, tokens: usize) -> Layout {
        let layer = vec![
            ("attention.self.query+", vec![64, 64]),
            ("attention.self.key+", vec![64, 64]),
            ("attention.self.value+", vec![64, 64]),
            ("attention.output.dense+", vec![64, 64]),
            ("attention.output.LayerNorm+", vec![64]),
            ("intermediate.dense+", vec![self.inner(), 64]),
            ("output.dense+", vec![64, self.inner()]),
            ("output.LayerNorm+", vec![64]),
        ];
        Layout { outer: bert_embeddings(tokens), layer_prefix: "encoder.layer", layer }
    }

    fn mpnet_layout(self, tokens: usize) -> Layout {
        let mut layout = self.bert_layout(tokens);
        let names = [
            "attention.attn.q+",
            "attention.attn.k+",
            "attention.attn.v+",
            "attention.attn.o+",
            "attention.LayerNorm+",
        ];
        for ((name, _), own) in layout.layer.iter_mut().zip(names) {
            *name = own;
        }
        layout.outer.push(("encoder.relative_attention_bias", vec![32, 4]));
        layout
    }

    fn distilbert_layout(self, tokens: usize) -> Layout {
        let layer = vec![
            ("attention.q_lin+", vec![64, 64]),
            ("attention.k_lin+", vec![64, 64]),
            ("attention.v_lin+", vec![64, 64]),
            ("attention.out_lin+", vec![64, 64]),
            ("sa_layer_norm+", vec![64]),
            ("ffn.lin1+", vec![self.inner(), 64]),
            ("ffn.lin2+", vec![64, self.inner()]),
            ("output_layer_norm+", vec![64]),
        ];
        Layout { outer: bert_embeddings(tokens), layer_prefix: "transformer.layer", layer }
    }

    fn modernbert_layout(self, tokens: usize) -> Layout {
        let outer = vec![
            ("model.embeddings.tok_embeddings", vec![tokens, 64]),
            ("model.embeddings.norm", vec![64]),
            ("model.final_norm", vec![64]),
        ];
        let layer = vec![
            ("attn_norm", vec![64]),
            ("attn.Wqkv", vec![192, 64]),
            ("attn.Wo", vec![64, 64]),
            ("mlp_norm", vec![64]),
            ("mlp.Wi", vec![256, 64]),
            ("mlp.Wo", vec![64, self.inner()]),
        ];
        Layout { outer, layer_prefix: "model.layers", layer }
    }

    fn decoder_layout(self, tokens: usize) -> Layout {
        let mut outer = vec![("model.embed_tokens", vec![tokens, 64]), ("model.norm", vec![64])];
        if self.family == "llama3" {
            outer.push(("lm_head", vec![tokens, 64]));
        }
        let size = self.head_size();
        let [query, key, value] = match self.family {
            "qwen2" => ["self_attn.q_proj+", "self_attn.k_proj+", "self_attn.v_proj+"],
            _ => ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        };
        let mut layer = vec![
            (query, vec![4 * size, 64]),
            (key, vec![2 * size, 64]),
            (value, vec![2 * size, 64]),
            ("self_attn.o_proj", vec![64, 4 * size]),
            ("input_layernorm", vec![64]),
            ("post_attention_layernorm", vec![64]),
            ("mlp.gate_proj", vec![self.inner(), 64]),
            ("mlp.up_proj", vec![self.inner(), 64]),
            ("mlp.down_proj", vec![64, self.inner()]),
        ];
        if self.family == "qwen3" {
            layer.push(("self_attn.q_norm", vec![size]));
            layer.push(("self_attn.k_norm", vec![size]));
        }
        Layout { outer, layer_prefix: "model.layers", layer }
    }

    fn write_weights(self, folder: &Path, shapes: BTreeMap<String, Vec<usize>>) {
        let mut random = StdRng::seed_from_u64(0);
        let mut shards = BTreeMap::<String, Vec<Tensor>>::new();
        let mut weight_map = Map::new();
        for (number, (name, shape)) in shapes.into_iter().enumerate() {
            let bytes = self.random_bytes(&name, &shape, &mut random);
            let file = if self.shards == 1 {
                "model.safetensors".into()
            } else {
                format!("model-{}.safetensors", number % self.shards)
            };
            weight_map.insert(name.clone(), json!(file));
            shards.entry(file).or_default().push(Tensor { name, shape, bytes });
        }
        for (file, tensors) in shards {
            let views = tensors.iter().map(|Tensor { name, shape, bytes }| {
                (name, TensorView::new(self.dtype, shape.clone(), bytes).unwrap())
            });
            fs::write(folder.join(file), safetensors::serialize(views, None).unwrap()).unwrap();
        }
        if self.shards > 1 {
            let index = json!({"weight_map": weight_map});
            fs::write(folder.join("model.safetensors.index.json"), index.to_string()).unwrap();
        }
    }

    /// Multiples of 1/128, which every dtype holds exactly.
    fn random_bytes(self, name: &str, shape: &[usize], random: &mut StdRng) -> Vec<u8> {
        let is_norm = shape.len() == 1 && name.ends_with("weight");
        let centre: f32 = if is_norm { 1.0 } else { 0.0 };
        let count: usize = shape.iter().product();
        let mut bytes = Vec::new();
        for _ in 0..count {
            let steps: i32 = random.random_range(-16..=16);
            let value = centre + steps as f32 / 128.0;
            match self.dtype {
                Dtype::BF16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
                Dtype::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
                _ => bytes.extend(value.to_le_bytes()),
            }
        }
        bytes
    }
}

fn bert_embeddings(tokens: usize) -> Shapes {
    vec![
        ("embeddings.word_embeddings", vec![tokens, 64]),
        ("embeddings.position_embeddings", vec![256, 64]),
        ("embeddings.token_type_embeddings", vec![2, 64]),
        ("embeddings.LayerNorm+", vec![64]),
    ]
}

impl Layout {
    /// By each tensor's full name, for three layers.
    fn shapes(&self) -> BTreeMap<String, Vec<usize>> {
        let mut shapes = BTreeMap::new();
        let mut add = |name: &str, shape: &[usize]| {
            if let Some(name) = name.strip_suffix('+') {
                shapes.insert(format!("{name}.bias"), vec![shape[0]]);
            }
            shapes.insert(format!("{}.weight", name.trim_end_matches('+')), shape.to_vec());
        };
        for (name, shape) in &self.outer {
            add(name, shape);
        }
        for number in 0..3 {
            for (name, shape) in &self.layer {
                add(&format!("{}.{number}.{name}", self.layer_prefix), shape);
            }
        }
        // ModernBERT's first layer has no norm before its attention.
        shapes.remove("model.layers.0.attn_norm.weight");
        shapes
    }
}
