//! One description of a transformer, which every family maps onto, and the shapes of its tensors.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::kernels::activation::Activation;
use crate::kernels::attention::Heads;
use crate::kernels::distance_bias::BUCKETS;
use crate::kernels::norm::{Norm, NormKind};
use crate::model::config_keys::Config;
use crate::model::output::{Output, Reads};
use crate::model::param::{Module, ParamId, ParamKind};

/// Sizes are named as in Llama's `config.json`.
#[derive(Clone)]
pub struct Architecture {
    pub family: &'static Family,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    /// The longest sequence.
    pub positions: usize,
    /// Rows of the position table that come before the first token's.
    pub position_offset: usize,
    pub type_vocab_size: usize,
    /// In a model that reads pairs, the token that ends the first text.
    pub pair_separator: Option<u32>,
    pub norm_eps: f64,
    pub layers: Vec<Layer>,
    pub rope_scaling: Option<RopeScaling>,
    pub causal: bool,
    pub tie_word_embeddings: bool,
    pub pooling: Pooling,
    pub output: Output,
    /// The base's `config.json`, for the keys that are passed on as they are.
    pub config: Arc<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layer {
    pub rope_theta: Option<f64>,
    /// How far off a token can see, if not everywhere.
    pub window: Option<usize>,
}

/// Llama 3's: slow rotations are slowed further by `factor`, and fast ones are left alone.
#[derive(Clone, Copy, Debug)]
pub struct RopeScaling {
    pub factor: f64,
    pub low_freq_factor: f64,
    pub high_freq_factor: f64,
    pub original_positions: f64,
}

/// Which tokens a label is read from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    First,
    Last,
    Mean,
}

/// What the checkpoints of one `model_type` have in common.
pub struct Family {
    pub model_type: &'static str,
    /// How its class names start in Transformers.
    pub(super) class: &'static str,
    /// Its name in a GGUF file: llama.cpp's, if that knows it.
    pub gguf: &'static str,
    pub runs_in_llama: bool,
    pub decoder: bool,
    pub norm: NormKind,
    /// A norm follows each residual sum, rather than coming before each branch.
    pub norm_after: bool,
    pub activation: Activation,
    pub gated: bool,
    pub dense_activation: Activation,
    pub(super) pooling: Pooling,
    /// What the names of the body's tensors start with, and then those of a layer's.
    pub prefix: &'static str,
    pub(super) layers: &'static str,
    pub(super) body: &'static [Entry],
    pub(super) label_head: &'static [Entry],
    pub(super) tag_head: &'static [Entry],
    pub(super) keys: Keys,
    /// Reads the keys that are the family's own.
    pub(super) read: fn(&Config, &mut Architecture) -> Result<()>,
    /// Writes those of them that pruning the model changes.
    pub(super) write: fn(&Architecture, &mut Value),
}

/// What a family calls the keys that all have.
pub(super) struct Keys {
    pub(super) hidden_size: &'static str,
    pub(super) intermediate_size: &'static str,
    pub(super) layers: &'static str,
    pub(super) heads: &'static str,
    pub(super) activation: &'static str,
    /// With its default.
    pub(super) norm_eps: (&'static str, f64),
}

pub(super) struct Entry {
    pub module: Module,
    /// One name, or one for each of the matrices that the module stacks.
    pub names: &'static [&'static str],
    pub bias: bool,
}

impl Entry {
    pub const fn new(module: Module, names: &'static [&'static str]) -> Self {
        Self { module, names, bias: false }
    }

    pub const fn biased(module: Module, names: &'static [&'static str]) -> Self {
        Self { module, names, bias: true }
    }
}

impl Architecture {
    fn head_entries(&self) -> &'static [Entry] {
        match self.output.reads {
            Reads::NextToken if self.tie_word_embeddings || !self.family.decoder => &[],
            Reads::NextToken => const { &[Entry::new(Module::Head, &["lm_head"])] },
            Reads::Pooled => self.family.label_head,
            Reads::EachToken => self.family.tag_head,
        }
    }

    fn entry(&self, module: Module) -> Option<&'static Entry> {
        self.family.body.iter().chain(self.head_entries()).find(|entry| entry.module == module)
    }

    pub fn has(&self, param: ParamId) -> bool {
        // The embedding's norm then stands right before the first layer, which goes without.
        let twice_normed = param.layer == Some(0)
            && param.module == Module::AttentionNorm
            && !self.family.norm_after
            && self.entry(Module::EmbeddingNorm).is_some();
        let held =
            |entry: &Entry| param.kind == ParamKind::Weight || (param.kind == ParamKind::Bias && entry.bias);
        !twice_normed && self.entry(param.module).is_some_and(held)
    }

    pub fn params(&self) -> Vec<ParamId> {
        let mut params = Vec::new();
        for Entry { module, .. } in self.family.body.iter().chain(self.head_entries()) {
            if module.is_in_layer() {
                params.extend((0..self.layers.len()).map(|layer| module.of(layer)));
            } else {
                params.push(module.param());
            }
        }
        let both = params.into_iter().flat_map(|param| [param, param.with(ParamKind::Bias)]);
        both.filter(|param| self.has(*param)).collect()
    }

    /// As a GGUF file has it, whose position table holds only the rows that the model reads.
    pub fn with_positions(mut self, context: usize) -> Self {
        if self.has(Module::Positions.param()) {
            self.positions = context;
            Arc::make_mut(&mut self.config)["max_position_embeddings"] =
                (self.position_offset + context).into();
        }
        self
    }

    /// The matrix that gives the logits.
    pub fn head(&self) -> ParamId {
        if self.has(Module::Head.param()) { Module::Head.param() } else { Module::Embedding.param() }
    }

    /// Has one row for each token.
    pub fn is_table(&self, param: ParamId) -> bool {
        param.module == Module::Embedding || (param.module == Module::Head && self.output.generates())
    }

    /// Belongs to a label or tag head.
    pub fn is_classifier(&self, param: ParamId) -> bool {
        param.module >= Module::Dense && !self.output.generates()
    }

    pub fn classifier_params(&self) -> Vec<ParamId> {
        self.params().into_iter().filter(|param| self.is_classifier(*param)).collect()
    }

    /// Whether Transformers' tokenizer gives `token_type_ids`, as BERT's does and RoBERTa's does not.
    pub fn takes_token_types(&self) -> bool {
        self.has(Module::TokenTypes.param()) && self.position_offset == 0
    }

    /// Whether the second text of a pair has a token type of its own.
    pub fn marks_second_text(&self) -> bool {
        self.pair_separator.is_some() && self.takes_token_types() && self.type_vocab_size > 1
    }

    /// The type of each token of one sequence: 1 in a pair's second text, and otherwise 0.
    pub fn token_types(&self, ids: &[u32]) -> Vec<usize> {
        let separator = ids.iter().position(|id| Some(*id) == self.pair_separator);
        let last_of_first = separator.filter(|_| self.marks_second_text()).unwrap_or(ids.len());
        (0..ids.len()).map(|at| usize::from(at > last_of_first)).collect()
    }

    pub fn classes(&self) -> usize {
        if self.output.generates() { self.vocab_size } else { self.output.classes.len() }
    }

    /// The positions of a sequence that its label, or its tags, are read from.
    pub fn pooled_positions(&self, length: usize) -> Vec<usize> {
        match (self.output.reads, self.pooling) {
            (Reads::Pooled, Pooling::First) => vec![0],
            (Reads::Pooled, Pooling::Last) => vec![length.saturating_sub(1)],
            _ => (0..length).collect(),
        }
    }

    pub fn norm(&self) -> Norm {
        Norm { kind: self.family.norm, epsilon: self.norm_eps as f32 }
    }

    pub fn heads(&self, layer: usize) -> Heads {
        Heads {
            count: self.num_attention_heads,
            key_count: self.num_key_value_heads,
            size: self.head_dim,
            causal: self.causal,
            window: self.layers[layer].window,
        }
    }

    /// The rows of each of the matrices that are stacked in a module.
    fn bands(&self, module: Module) -> Vec<usize> {
        let keys = self.num_key_value_heads * self.head_dim;
        match module {
            Module::Embedding => vec![self.vocab_size],
            Module::Positions => vec![self.position_offset + self.positions],
            Module::DistanceBias => vec![BUCKETS],
            Module::TokenTypes => vec![self.type_vocab_size],
            Module::Qkv => vec![self.num_attention_heads * self.head_dim, keys, keys],
            Module::QueryNorm | Module::KeyNorm => vec![self.head_dim],
            Module::Up => vec![self.intermediate_size; 1 + usize::from(self.family.gated)],
            Module::Head => vec![self.classes()],
            _ => vec![self.hidden_size],
        }
    }

    /// [outputs, inputs], as Transformers stores a matrix.
    fn shape_of_rows(&self, param: ParamId, rows: usize) -> [usize; 2] {
        match param.module {
            _ if param.is_vector() => [1, rows],
            Module::Output => [rows, self.num_attention_heads * self.head_dim],
            Module::Down => [rows, self.intermediate_size],
            Module::DistanceBias => [rows, self.num_attention_heads],
            _ => [rows, self.hidden_size],
        }
    }

    pub fn shape(&self, param: ParamId) -> [usize; 2] {
        self.shape_of_rows(param, self.bands(param.module).iter().sum())
    }

    /// The names and shapes of the tensors in a Transformers checkpoint that make up a parameter, in order.
    pub fn stored(&self, param: ParamId) -> Vec<(String, [usize; 2])> {
        let family = self.family;
        let names = self.entry(param.module).map_or(&[][..], |entry| entry.names);
        let start = match param.layer {
            Some(layer) => format!("{}{}.{layer}.", family.prefix, family.layers),
            None if param.module < Module::Dense => family.prefix.into(),
            None => String::new(),
        };
        let end = if param.kind == ParamKind::Bias { "bias" } else { "weight" };
        let bands = self.bands(param.module);
        let bands = if names.len() == 1 { vec![bands.iter().sum()] } else { bands };
        let stored = |(name, rows)| (format!("{start}{name}.{end}"), self.shape_of_rows(param, rows));
        names.iter().zip(bands).map(stored).collect()
    }

    pub fn parameters(&self) -> usize {
        self.params().into_iter().map(|param| self.shape(param).iter().product::<usize>()).sum()
    }

    /// For each pair of a head's values: its angle per position, unscaled, and what the scaling divides that by.
    /// Value `i` pairs with `i + head_dim / 2`.
    pub fn rotations(&self, theta: f64) -> impl Iterator<Item = (f64, f64)> {
        let half = self.head_dim / 2;
        (0..half).map(move |pair| {
            let frequency = theta.powf(-(pair as f64) / half as f64);
            let slowing = self.rope_scaling.map_or(1.0, |scaling| {
                let turns = scaling.original_positions * frequency / std::f64::consts::TAU;
                let fast =
                    (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
                let fast = fast.clamp(0.0, 1.0);
                ((1.0 - fast) / scaling.factor + fast).recip()
            });
            (frequency, slowing)
        })
    }

    pub fn frequencies(&self, theta: f64) -> Vec<f32> {
        self.rotations(theta).map(|(frequency, slowing)| (frequency / slowing) as f32).collect()
    }
}
