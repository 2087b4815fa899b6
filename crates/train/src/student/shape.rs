//! The shapes that a search chooses among.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::config;
use toolkit_runtime::model::output::Reads;

/// Widths and depths. Each width is a whole number of quantized blocks. A label hangs mostly on which words there are,
/// and a tag on where they stand, which takes depth.
const FOR_LABELS: [(usize, usize); 7] = [(32, 1), (64, 1), (96, 1), (128, 2), (192, 2), (256, 3), (384, 4)];
const FOR_TAGS: [(usize, usize); 7] = [(32, 2), (64, 2), (96, 3), (128, 3), (192, 3), (256, 3), (384, 4)];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// A BERT of its own width, whatever the base's family.
    Narrow { width: usize, depth: usize },
    /// Some of the base's layers, with one in `thinning` of their MLPs' neurons.
    Pruned { depth: usize, thinning: usize },
}

/// As a candidate's name ends.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Narrow { width, depth } => write!(f, "{depth}l-{width}w"),
            Self::Pruned { depth, thinning: 1 } => write!(f, "{depth}l"),
            Self::Pruned { depth, thinning: 2 } => write!(f, "{depth}l-half"),
            Self::Pruned { depth, .. } => write!(f, "{depth}l-quarter"),
        }
    }
}

impl Shape {
    /// Those that are smaller than the `full` model, the smallest first.
    pub fn all_below(full: &Architecture) -> Vec<Self> {
        let whole = full.layers.len();
        let pruned = |depth, thinning| Self::Pruned { depth, thinning };
        if full.output.generates() {
            return (1..whole).map(|depth| pruned(depth, 1)).collect();
        }
        let mut shapes: Vec<Self> = Vec::new();
        let mut larger: Vec<Self> = Vec::new();
        // A decoder's states are too unlike a BERT's, and a BERT reads a pair by its token types.
        if full.family.decoder || (full.pair_separator.is_some() && !full.takes_token_types()) {
            larger.extend((1..=whole).flat_map(|depth| [4, 2, 1].map(|thinning| pruned(depth, thinning))));
            larger.sort_by_key(|shape| shape.layer_weights(full));
        } else {
            let sizes = if full.output.reads == Reads::Pooled { FOR_LABELS } else { FOR_TAGS };
            let narrower = sizes.into_iter().filter(|(width, _)| *width < full.hidden_size);
            shapes.extend(narrower.map(|(width, depth)| Self::Narrow { width, depth: depth.min(whole) }));
            let most = (2 * whole).div_ceil(3);
            larger.extend([pruned(whole.div_ceil(2), 4), pruned(most, 2), pruned(most, 1)]);
        }
        // Shapes that are nearer than this score too much alike to be worth a training each.
        let is_well_above =
            |shape: Self, below: Self| 5 * shape.layer_weights(full) >= 7 * below.layer_weights(full);
        for shape in larger {
            if shape != pruned(whole, 1) && shapes.last().is_none_or(|last| is_well_above(shape, *last)) {
                shapes.push(shape);
            }
        }
        shapes
    }

    fn depth(self) -> usize {
        let (Self::Narrow { depth, .. } | Self::Pruned { depth, .. }) = self;
        depth
    }

    /// If it is not the base's.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Narrow { width, .. } => Some(width),
            Self::Pruned { .. } => None,
        }
    }

    fn neurons(self, full: &Architecture) -> usize {
        match self {
            Self::Narrow { width, .. } if width < 256 => 2 * width,
            Self::Narrow { width, .. } => 3 * width,
            // Quantized blocks hold 32 values of a row.
            Self::Pruned { thinning, .. } => (full.intermediate_size / thinning).next_multiple_of(32),
        }
        .min(full.intermediate_size)
    }

    fn layer_weights(self, full: &Architecture) -> usize {
        let width = self.width().unwrap_or(full.hidden_size);
        self.depth() * width * (4 * width + 2 * self.neurons(full))
    }

    /// `cut` is the base with as many layers as this shape has. A narrow one keeps only `context` positions.
    pub fn architecture(
        self,
        cut: Architecture,
        context: usize,
        may_pool_mean: bool,
    ) -> Result<Architecture> {
        let intermediate_size = self.neurons(&cut);
        let Self::Narrow { width, depth } = self else {
            return Ok(Architecture { intermediate_size, ..cut });
        };
        let head_size = 1 << cut.head_dim.min(32).ilog2();
        let bert = config::parse(json!({
            "model_type": "bert", "vocab_size": cut.vocab_size, "hidden_size": width, "num_hidden_layers": depth,
            "num_attention_heads": width / head_size, "intermediate_size": intermediate_size, "hidden_act": "gelu",
            "max_position_embeddings": context, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
        }))?;
        let pools_mean = may_pool_mean && cut.output.reads == Reads::Pooled;
        Ok(Architecture {
            pooling: if pools_mean { Pooling::Mean } else { Pooling::First },
            pair_separator: cut.pair_separator,
            output: cut.output,
            ..bert
        })
    }
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::output::{Loss, Output};
    use toolkit_runtime::model::trained::Model;

    use super::*;

    fn names(family: &str, output: Output, width: usize, depth: usize) -> String {
        let mut full = Model::sample(family, output, true).architecture;
        full.hidden_size = width;
        full.intermediate_size = 4 * width;
        full.layers = vec![full.layers[0]; depth];
        Shape::all_below(&full).iter().map(Shape::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_encoder_is_narrowed_and_a_decoder_only_pruned() {
        let labels = || Output::pooled(vec!["a".into(), "b".into()], Loss::Softmax);
        assert_eq!(
            names("bert", labels(), 384, 6),
            "1l-32w 1l-64w 1l-96w 2l-128w 2l-192w 3l-256w 4l-half 4l"
        );
        assert!(names("mpnet", labels(), 768, 12).ends_with("3l-256w 4l-384w 6l-quarter 8l-half 8l"));
        assert_eq!(names("llama", labels(), 384, 3), "1l-quarter 1l 3l-quarter");
        assert_eq!(names("llama", Output::next_token(), 384, 3), "1l 2l");
    }
}
