//! How each matrix of an int8 graph is quantized.

use std::collections::BTreeMap;

use ndarray::Array1;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId};

/// How a matrix of an int8 graph is multiplied, from the cheapest to the most exact.
#[derive(Clone, Debug, PartialEq)]
pub enum QuantScheme {
    /// Weights have four bits, and weights and inputs a scale for each block of 32.
    Int4,
    Int8,
    /// Each input channel is divided by its factor, and the weights multiplied, which tames large channels.
    Smoothed(Array1<f32>),
    /// Weights and inputs have a scale for each block of 32.
    Blocks,
    Float,
}

/// The matrices that are not plain int8.
pub type QuantOverrides = BTreeMap<ParamId, QuantScheme>;

impl QuantScheme {
    /// As a manifest's `repairs` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Int4 => "int4",
            Self::Int8 => "int8",
            Self::Smoothed(_) => "smoothed",
            Self::Blocks => "8-bit blocks",
            Self::Float => "float",
        }
    }
}

/// What makes a graph `onnx-int4`. The head is small and close to the logits, and stays in int8, as does a token
/// table that is the head too.
pub fn four_bits(arch: &Architecture) -> QuantOverrides {
    let is_large = |param: &ParamId| param.layer.is_some() || arch.is_table(*param);
    let params = arch.params().into_iter().filter(is_large);
    let matrices = params.filter(|param| !param.is_vector() && *param != arch.head());
    matrices.map(|param| (param, QuantScheme::Int4)).collect()
}

/// In a gated MLP some tokens are far larger than others. Dynamic quantization takes one scale for them all, so
/// each token is brought to the same size before that product, and back afterwards.
pub fn scales_per_token(arch: &Architecture, param: ParamId) -> bool {
    param.module == Module::Down && arch.family.gated
}
