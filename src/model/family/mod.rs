//! A family is data: the keys of its `config.json` and the names of its tensors, mapped onto an [`Architecture`].

mod bert;
mod config;
mod llama;
mod modern_bert;

use anyhow::Result;
use serde_json::Value;

#[cfg(test)]
pub use config::parse;
pub use config::{read, to_json};

use super::ops::{Activation, NormKind};
use super::{Architecture, Part, Pooling};
use config::Config;

const FAMILIES: [&Family; 9] = [
    &llama::LLAMA,
    &llama::MISTRAL,
    &llama::QWEN2,
    &llama::QWEN3,
    &bert::BERT,
    &bert::DISTILBERT,
    &bert::ROBERTA,
    &bert::XLM_ROBERTA,
    &modern_bert::MODERN_BERT,
];

pub struct Family {
    pub model_type: &'static str,
    /// How its class names start in Transformers.
    class: &'static str,
    /// llama.cpp's name for it.
    pub gguf: &'static str,
    pub decoder: bool,
    pub norm: NormKind,
    /// A norm follows each residual sum, rather than coming before each branch.
    pub norm_after: bool,
    pub activation: Activation,
    pub gated: bool,
    pub dense_activation: Activation,
    pooling: Pooling,
    /// What the names of the body's tensors start with, and then those of a layer's.
    pub prefix: &'static str,
    pub(super) layers: &'static str,
    pub(super) body: &'static [Entry],
    pub(super) label_head: &'static [Entry],
    pub(super) tag_head: &'static [Entry],
    keys: Keys,
    /// Reads the keys that are the family's own.
    read: fn(&Config, &mut Architecture) -> Result<()>,
    /// Writes those of them that cutting the model changes.
    write: fn(&Architecture, &mut Value),
}

/// What a family calls the keys that all have.
struct Keys {
    hidden_size: &'static str,
    intermediate_size: &'static str,
    layers: &'static str,
    heads: &'static str,
    activation: &'static str,
    /// With its default.
    norm_eps: (&'static str, f64),
}

pub(super) struct Entry {
    pub part: Part,
    /// One name, or one for each of the matrices that the part stacks.
    pub names: &'static [&'static str],
    pub bias: bool,
}

impl Entry {
    pub const fn new(part: Part, names: &'static [&'static str]) -> Self {
        Self { part, names, bias: false }
    }

    const fn biased(part: Part, names: &'static [&'static str]) -> Self {
        Self { part, names, bias: true }
    }
}
