//! The shape of a decoder, and the names and shapes of its tensors.

use std::fmt;

/// Fields are named as in `config.json`.
#[derive(Clone, Debug, PartialEq)]
pub struct Architecture {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f64,
    pub tie_word_embeddings: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Embedding,
    Layer(usize, Part),
    FinalNorm,
    /// Absent when the output head is tied to the embedding.
    Head,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    AttentionNorm,
    Query,
    Key,
    Value,
    Output,
    MlpNorm,
    Gate,
    Up,
    Down,
}

impl Slot {
    pub fn is_norm(self) -> bool {
        matches!(self, Self::FinalNorm | Self::Layer(_, Part::AttentionNorm | Part::MlpNorm))
    }

    /// Has one row for each token.
    pub fn is_table(self) -> bool {
        matches!(self, Self::Embedding | Self::Head)
    }
}

/// The tensor's name in a Transformers checkpoint.
impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layer, part) = match self {
            Self::Embedding => return f.write_str("model.embed_tokens.weight"),
            Self::FinalNorm => return f.write_str("model.norm.weight"),
            Self::Head => return f.write_str("lm_head.weight"),
            Self::Layer(layer, part) => (layer, part),
        };
        let part = match part {
            Part::AttentionNorm => "input_layernorm",
            Part::Query => "self_attn.q_proj",
            Part::Key => "self_attn.k_proj",
            Part::Value => "self_attn.v_proj",
            Part::Output => "self_attn.o_proj",
            Part::MlpNorm => "post_attention_layernorm",
            Part::Gate => "mlp.gate_proj",
            Part::Up => "mlp.up_proj",
            Part::Down => "mlp.down_proj",
        };
        write!(f, "model.layers.{layer}.{part}.weight")
    }
}

impl Architecture {
    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        use Part::*;
        let parts = [AttentionNorm, Query, Key, Value, Output, MlpNorm, Gate, Up, Down];
        let layers =
            (0..self.num_hidden_layers).flat_map(move |layer| parts.map(|part| Slot::Layer(layer, part)));
        let head = (!self.tie_word_embeddings).then_some(Slot::Head);
        [Slot::Embedding].into_iter().chain(layers).chain([Slot::FinalNorm]).chain(head)
    }

    /// The matrix that gives the logits.
    pub fn head(&self) -> Slot {
        if self.tie_word_embeddings { Slot::Embedding } else { Slot::Head }
    }

    /// [outputs, inputs], as Transformers stores a matrix. A norm is one row.
    pub fn shape(&self, slot: Slot) -> [usize; 2] {
        let (hidden, queries) = (self.hidden_size, self.num_attention_heads * self.head_dim);
        match slot {
            Slot::Embedding | Slot::Head => [self.vocab_size, hidden],
            Slot::FinalNorm | Slot::Layer(_, Part::AttentionNorm | Part::MlpNorm) => [1, hidden],
            Slot::Layer(_, Part::Query) => [queries, hidden],
            Slot::Layer(_, Part::Key | Part::Value) => [self.num_key_value_heads * self.head_dim, hidden],
            Slot::Layer(_, Part::Output) => [hidden, queries],
            Slot::Layer(_, Part::Gate | Part::Up) => [self.intermediate_size, hidden],
            Slot::Layer(_, Part::Down) => [hidden, self.intermediate_size],
        }
    }

    pub fn parameters(&self) -> usize {
        self.slots().map(|slot| self.shape(slot).iter().product::<usize>()).sum()
    }

    /// The rotary angle per position for each of a head's values. Value `i` pairs with `i + head_dim / 2`.
    pub fn rotary_frequencies(&self) -> Vec<f32> {
        let half = self.head_dim / 2;
        (0..self.head_dim).map(|i| self.rope_theta.powf(-((i % half) as f64) / half as f64) as f32).collect()
    }
}
