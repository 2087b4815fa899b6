//! One description of a transformer, which every family maps onto, and the shapes of its tensors.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::family::{Entry, Family};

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
    pub reach: Option<usize>,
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

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// The next token.
    Tokens,
    Label {
        labels: Vec<String>,
        several: bool,
    },
    /// A tag for each token.
    Tags(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Embedding,
    Positions,
    TokenTypes,
    EmbeddingNorm,
    AttentionNorm,
    /// The query, key and value matrices, stacked.
    Qkv,
    QueryNorm,
    KeyNorm,
    Output,
    MlpNorm,
    /// With a gate, its matrix is stacked above.
    Up,
    Down,
    FinalNorm,
    Dense,
    DenseNorm,
    Head,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Weight,
    Bias,
    /// The rest exist only during training, and are merged into the weight afterwards.
    LoraDown,
    LoraUp,
    /// What an opening quote adds to a token's row; see `task::answer_tokens`.
    Opening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub layer: Option<usize>,
    pub part: Part,
    pub role: Role,
}

impl Part {
    pub fn slot(self) -> Slot {
        Slot { layer: None, part: self, role: Role::Weight }
    }

    pub fn of(self, layer: usize) -> Slot {
        Slot { layer: Some(layer), ..self.slot() }
    }

    pub fn is_in_layer(self) -> bool {
        (Self::AttentionNorm..=Self::Down).contains(&self)
    }

    pub fn is_norm(self) -> bool {
        use Part::*;
        matches!(self, EmbeddingNorm | AttentionNorm | QueryNorm | KeyNorm | MlpNorm | FinalNorm | DenseNorm)
    }
}

impl Slot {
    pub fn with(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Held as a matrix of one row.
    pub fn is_vector(self) -> bool {
        self.part.is_norm() || matches!(self.role, Role::Bias | Role::Opening)
    }
}

/// The same for every family, unlike a checkpoint's names.
impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layer = self.layer.map(|layer| format!("layers.{layer}.")).unwrap_or_default();
        f.write_str(&format!("{layer}{:?}.{:?}", self.part, self.role).to_lowercase())
    }
}

impl Architecture {
    fn head_entries(&self) -> &'static [Entry] {
        match self.output {
            Output::Tokens if self.tie_word_embeddings || !self.family.decoder => &[],
            Output::Tokens => const { &[Entry::new(Part::Head, &["lm_head"])] },
            Output::Label { .. } => self.family.label_head,
            Output::Tags(_) => self.family.tag_head,
        }
    }

    fn entry(&self, part: Part) -> Option<&'static Entry> {
        self.family.body.iter().chain(self.head_entries()).find(|entry| entry.part == part)
    }

    pub fn has(&self, slot: Slot) -> bool {
        // The embedding's norm then stands right before the first layer, which goes without.
        let twice_normed = slot.layer == Some(0)
            && slot.part == Part::AttentionNorm
            && !self.family.norm_after
            && self.entry(Part::EmbeddingNorm).is_some();
        let held = |entry: &Entry| slot.role == Role::Weight || (slot.role == Role::Bias && entry.bias);
        !twice_normed && self.entry(slot.part).is_some_and(held)
    }

    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::new();
        for Entry { part, .. } in self.family.body.iter().chain(self.head_entries()) {
            match part.is_in_layer() {
                true => slots.extend((0..self.layers.len()).map(|layer| part.of(layer))),
                false => slots.push(part.slot()),
            }
        }
        let both = slots.into_iter().flat_map(|slot| [slot, slot.with(Role::Bias)]);
        both.filter(|slot| self.has(*slot)).collect()
    }

    /// The matrix that gives the logits.
    pub fn head(&self) -> Slot {
        if self.has(Part::Head.slot()) { Part::Head.slot() } else { Part::Embedding.slot() }
    }

    /// Has one row for each token.
    pub fn is_table(&self, slot: Slot) -> bool {
        slot.part == Part::Embedding || (slot.part == Part::Head && self.output == Output::Tokens)
    }

    /// Belongs to a label or tag head.
    pub fn is_classifier(&self, slot: Slot) -> bool {
        slot.part >= Part::Dense && self.output != Output::Tokens
    }

    pub fn classifier_slots(&self) -> Vec<Slot> {
        self.slots().into_iter().filter(|slot| self.is_classifier(*slot)).collect()
    }

    /// Whether Transformers' tokenizer gives `token_type_ids`, as BERT's does and RoBERTa's does not.
    pub fn takes_token_types(&self) -> bool {
        self.has(Part::TokenTypes.slot()) && self.position_offset == 0
    }

    pub fn classes(&self) -> usize {
        match &self.output {
            Output::Tokens => self.vocab_size,
            Output::Label { labels: names, .. } | Output::Tags(names) => names.len(),
        }
    }

    /// The rows of each of the matrices that are stacked in a part.
    fn bands(&self, part: Part) -> Vec<usize> {
        let keys = self.num_key_value_heads * self.head_dim;
        match part {
            Part::Embedding => vec![self.vocab_size],
            Part::Positions => vec![self.position_offset + self.positions],
            Part::TokenTypes => vec![self.type_vocab_size],
            Part::Qkv => vec![self.num_attention_heads * self.head_dim, keys, keys],
            Part::QueryNorm | Part::KeyNorm => vec![self.head_dim],
            Part::Up => vec![self.intermediate_size; 1 + usize::from(self.family.gated)],
            Part::Head => vec![self.classes()],
            _ => vec![self.hidden_size],
        }
    }

    /// [outputs, inputs], as Transformers stores a matrix.
    fn shape_of_rows(&self, slot: Slot, rows: usize) -> [usize; 2] {
        match slot.part {
            _ if slot.is_vector() => [1, rows],
            Part::Output => [rows, self.num_attention_heads * self.head_dim],
            Part::Down => [rows, self.intermediate_size],
            _ => [rows, self.hidden_size],
        }
    }

    pub fn shape(&self, slot: Slot) -> [usize; 2] {
        self.shape_of_rows(slot, self.bands(slot.part).iter().sum())
    }

    /// The names and shapes of the tensors in a Transformers checkpoint that make up a slot, in order.
    pub fn stored(&self, slot: Slot) -> Vec<(String, [usize; 2])> {
        let (family, names) = (self.family, self.entry(slot.part).map_or(&[][..], |entry| entry.names));
        let start = match slot.layer {
            Some(layer) => format!("{}{}.{layer}.", family.prefix, family.layers),
            None if slot.part < Part::Dense => family.prefix.into(),
            None => String::new(),
        };
        let end = if slot.role == Role::Bias { "bias" } else { "weight" };
        let bands = self.bands(slot.part);
        let bands = if names.len() == 1 { vec![bands.iter().sum()] } else { bands };
        let stored = |(name, rows)| (format!("{start}{name}.{end}"), self.shape_of_rows(slot, rows));
        names.iter().zip(bands).map(stored).collect()
    }

    pub fn parameters(&self) -> usize {
        self.slots().into_iter().map(|slot| self.shape(slot).iter().product::<usize>()).sum()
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
