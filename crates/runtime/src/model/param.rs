//! Names for a transformer's tensors that are the same in every family.

use std::fmt;

/// In the order of the forward pass, which comparisons rely on. The spellings are stored in ONNX graphs, manifests
/// and checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum Module {
    Embedding,
    Positions,
    /// What each head adds to a score for the distance between two tokens; see `kernels::distance_bias`.
    DistanceBias,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum ParamKind {
    Weight,
    Bias,
    /// The rest exist only during training, and are merged into the weight afterwards.
    LoraDown,
    LoraUp,
    /// What an opening quote adds to a token's row; see `decode::answer_tokens`.
    Opening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ParamId {
    pub layer: Option<usize>,
    pub module: Module,
    pub kind: ParamKind,
}

impl Module {
    /// The weight of a module outside the layers.
    pub fn param(self) -> ParamId {
        ParamId { layer: None, module: self, kind: ParamKind::Weight }
    }

    /// The weight of this module in a layer.
    pub fn of(self, layer: usize) -> ParamId {
        ParamId { layer: Some(layer), ..self.param() }
    }

    pub fn is_in_layer(self) -> bool {
        (Self::AttentionNorm..=Self::Down).contains(&self)
    }

    pub fn is_norm(self) -> bool {
        use Module::*;
        matches!(self, EmbeddingNorm | AttentionNorm | QueryNorm | KeyNorm | MlpNorm | FinalNorm | DenseNorm)
    }
}

impl ParamId {
    pub fn with(self, kind: ParamKind) -> Self {
        Self { kind, ..self }
    }

    /// Held as a matrix of one row.
    pub fn is_vector(self) -> bool {
        self.module.is_norm() || matches!(self.kind, ParamKind::Bias | ParamKind::Opening)
    }
}

impl fmt::Display for ParamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(layer) = self.layer {
            write!(f, "layers.{layer}.")?;
        }
        write!(f, "{}.{}", self.module, self.kind)
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn the_stored_spellings_and_their_order_stay() {
        let modules = "embedding positions distancebias tokentypes embeddingnorm attentionnorm qkv querynorm keynorm \
            output mlpnorm up down finalnorm dense densenorm head";
        assert_eq!(Module::VARIANTS.join(" "), modules);
        assert_eq!(ParamKind::VARIANTS.join(" "), "weight bias loradown loraup opening");
        assert_eq!(Module::MlpNorm.of(3).with(ParamKind::Bias).to_string(), "layers.3.mlpnorm.bias");
    }
}
