//! A model as a folder that Transformers loads.

use std::path::Path;

use anyhow::Result;
use ndarray::Axis;
use serde_json::json;

use super::location::Location;
use super::stored::Stored;
use super::{Architecture, Matrix, Output, Slot, TensorFile, Weights, family, write_tensors};
use crate::store::atomic;
use crate::task::Vocab;
use crate::task::prompt::chat_template;

pub struct Model {
    pub architecture: Architecture,
    pub weights: Weights,
    pub vocab: Vocab,
}

impl Model {
    pub const WEIGHTS: &str = super::location::SINGLE;
    pub const TOKENIZER: &str = "tokenizer.json";
    /// What stands beside the weights, here and in every bundle. Only a generator has the last.
    pub const COMPANIONS: [&str; 4] =
        ["config.json", Self::TOKENIZER, "tokenizer_config.json", "generation_config.json"];

    pub fn read_architecture(folder: &Path) -> Result<Architecture> {
        family::read(&folder.join("config.json"))
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let architecture = Self::read_architecture(folder)?;
        let weights = Self::read_slots(&architecture, &folder.join(Self::WEIGHTS), architecture.slots())?;
        Ok(Self { architecture, weights, vocab: Vocab::read(&folder.join(Self::TOKENIZER))? })
    }

    pub fn read_slots(architecture: &Architecture, file: &Path, slots: Vec<Slot>) -> Result<Weights> {
        let location = Location::Folder(file.to_owned());
        let stored = Stored::of(vec![TensorFile::open(file)?], &location, architecture)?;
        slots.into_iter().map(|slot| Ok((slot, stored.read(slot)?))).collect()
    }

    /// The tensors of a Transformers checkpoint that make up a slot, with their names.
    pub fn unstacked(&self, slot: Slot) -> impl Iterator<Item = (String, ndarray::ArrayView2<'_, f32>)> {
        let (axis, mut rest) = (usize::from(slot.is_vector()), self.weights[&slot].view());
        self.architecture.stored(slot).into_iter().map(move |(name, shape)| {
            let own;
            (own, rest) = rest.split_at(Axis(axis), shape[axis]);
            (name, own)
        })
    }

    pub fn write_slots(&self, file: &Path, slots: Vec<Slot>) -> Result<()> {
        let tensors =
            || slots.iter().flat_map(|slot| self.unstacked(*slot).map(|tensor| (slot.is_vector(), tensor)));
        let shapes = tensors().map(|(vector, (name, view))| (name, view.shape()[vector.into()..].to_vec()));
        let values = tensors().map(|(_, (_, view))| -> Result<Matrix> { Ok(view.to_owned()) });
        write_tensors(file, shapes.collect(), ("format", "pt".into()), values)
    }

    pub fn save(&self, folder: &Path, max_answer: usize) -> Result<()> {
        let (shape, vocab) = (&self.architecture, &self.vocab);
        let generates = shape.output == Output::Tokens;
        let end = vocab.end(generates);
        let mut named =
            vec![("bos", vocab.before.as_deref()), ("eos", end), ("pad", vocab.padding.as_deref())];
        if !shape.family.decoder {
            named.extend([("cls", vocab.before.as_deref()), ("sep", end)]);
        }
        let keys: Vec<String> = named.iter().map(|(name, _)| format!("{name}_token_id")).collect();
        let ids: Vec<_> = keys
            .iter()
            .zip(&named)
            .map(|(key, (_, text))| (&**key, text.and_then(|text| vocab.id(text))))
            .collect();

        let inputs = ["input_ids", "attention_mask", "token_type_ids"];
        let mut tokenizer = json!({
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": false,
            "model_input_names": inputs[..2 + usize::from(shape.takes_token_types())],
            "model_max_length": shape.positions,
        });
        for (name, text) in
            named.iter().chain(&[("unk", vocab.unknown.as_deref())]).filter(|(_, text)| text.is_some())
        {
            tokenizer[format!("{name}_token")] = json!(text);
        }
        if generates {
            tokenizer["chat_template"] = chat_template(vocab.before.is_some()).into();
            let mut generation = json!({"do_sample": false, "max_new_tokens": max_answer});
            ids.iter().for_each(|(key, id)| generation[key] = json!(id));
            atomic::write_json(&folder.join("generation_config.json"), &generation)?;
        }
        atomic::write_json(&folder.join("config.json"), &family::to_json(shape, &ids))?;
        atomic::write_json(&folder.join("tokenizer_config.json"), &tokenizer)?;
        atomic::write(&folder.join(Self::TOKENIZER), vocab.to_json().to_string())?;
        self.write_slots(&folder.join(Self::WEIGHTS), shape.slots())
    }
}

#[cfg(test)]
impl Model {
    /// Two random layers. A decoder has grouped keys, and heads whose size is not width / heads.
    pub fn sample(model_type: &str, output: Output, tie_word_embeddings: bool) -> Self {
        use rand::prelude::*;
        let (vocab, mut random) = (Vocab::sample(), StdRng::seed_from_u64(0));
        let config = json!({
            "model_type": model_type, "vocab_size": vocab.tokens.len(), "hidden_size": 32, "intermediate_size": 48,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
            "max_position_embeddings": 64, "rope_theta": 500, "local_attention": 4, "classifier_pooling": "mean",
            "tie_word_embeddings": tie_word_embeddings,
        });
        let architecture = Architecture { output, ..family::parse(config).unwrap() };
        let fill = |slot: Slot| {
            let centre = if slot.part.is_norm() && slot.role == super::Role::Weight { 1.0 } else { 0.0 };
            (
                slot,
                Matrix::from_shape_simple_fn(architecture.shape(slot), || {
                    centre + random.random_range(-0.3..0.3)
                }),
            )
        };
        Self { weights: architecture.slots().into_iter().map(fill).collect(), architecture, vocab }
    }
}
