//! A model as a folder that Transformers loads.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Architecture, TensorFile, Weights, llama, write_tensors};
use crate::store::atomic;
use crate::task::bpe::Bpe;
use crate::task::prompt::{TURN_END, chat_template};

pub struct Model {
    pub architecture: Architecture,
    pub weights: Weights,
    pub bpe: Bpe,
}

impl Model {
    pub const WEIGHTS: &str = "model.safetensors";
    pub const TOKENIZER: &str = "tokenizer.json";
    /// What stands beside the weights, here and in every bundle.
    pub const COMPANIONS: [&str; 4] =
        ["config.json", "generation_config.json", Self::TOKENIZER, "tokenizer_config.json"];

    pub fn read_architecture(folder: &Path) -> Result<Architecture> {
        Ok(llama::read(&folder.join("config.json"))?.architecture)
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let (architecture, file) =
            (Self::read_architecture(folder)?, TensorFile::open(&folder.join(Self::WEIGHTS))?);
        let read = |slot| Ok((slot, file.matrix(&format!("{slot}"), architecture.shape(slot))?));
        let weights = architecture.slots().map(read).collect::<Result<_>>()?;
        Ok(Self { architecture, weights, bpe: Bpe::read(&folder.join(Self::TOKENIZER))? })
    }

    pub fn bos(&self) -> Option<u32> {
        self.bpe.id(self.bpe.bos.as_ref()?).map(|id| id as u32)
    }

    pub fn eos(&self) -> u32 {
        self.bpe.id(TURN_END).unwrap_or_default() as u32
    }

    pub fn save(&self, folder: &Path, max_answer: usize) -> Result<()> {
        let (bos, eos) = (self.bos(), self.eos());
        let generation = json!({"bos_token_id": bos, "eos_token_id": eos, "pad_token_id": eos, "do_sample": false, "max_new_tokens": max_answer});
        let tokenizer = json!({
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": self.bpe.bos,
            "eos_token": TURN_END,
            "pad_token": TURN_END,
            "chat_template": chat_template(bos.is_some()),
            "clean_up_tokenization_spaces": false,
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": self.architecture.max_position_embeddings,
        });
        atomic::write_json(&folder.join("config.json"), &llama::to_json(&self.architecture, bos, eos))?;
        atomic::write_json(&folder.join("generation_config.json"), &generation)?;
        atomic::write_json(&folder.join("tokenizer_config.json"), &tokenizer)?;
        atomic::write(&folder.join(Self::TOKENIZER), self.bpe.to_json().to_string())?;
        write_tensors(&folder.join(Self::WEIGHTS), &[("", &self.weights)], ("format", "pt".into()))
    }
}

#[cfg(test)]
impl Model {
    /// Two random layers, with grouped keys and heads whose size is not width / heads.
    pub fn sample(tie_word_embeddings: bool) -> Self {
        use rand::prelude::*;
        let (bpe, mut random) = (Bpe::sample(), StdRng::seed_from_u64(0));
        let architecture = Architecture {
            vocab_size: bpe.tokens.len(),
            hidden_size: 32,
            intermediate_size: 48,
            num_hidden_layers: 2,
            num_attention_heads: 4,
            num_key_value_heads: 2,
            head_dim: 16,
            max_position_embeddings: 256,
            rms_norm_eps: 1e-5,
            rope_theta: 500.0,
            tie_word_embeddings,
        };
        let fill = |slot: super::Slot| {
            let centre = if slot.is_norm() { 1.0 } else { 0.0 };
            (
                slot,
                super::Matrix::from_shape_simple_fn(architecture.shape(slot), || {
                    centre + random.random_range(-0.3..0.3)
                }),
            )
        };
        Self { weights: architecture.slots().map(fill).collect(), architecture, bpe }
    }
}
