//! How each matrix of an int8 graph is quantized.

use std::collections::BTreeMap;

use ndarray::Array1;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId};

/// How a matrix of an int8 graph is multiplied, from the cheapest to the most exact.
#[derive(Clone, Debug, PartialEq)]
pub enum QuantScheme {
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
            Self::Int8 => "int8",
            Self::Smoothed(_) => "smoothed",
            Self::Blocks => "8-bit blocks",
            Self::Float => "float",
        }
    }
}

/// In a gated MLP some tokens are far larger than others. Dynamic quantization takes one scale for them all, so
/// each token is brought to the same size before that product, and back afterwards.
pub fn scales_per_token(arch: &Architecture, param: ParamId) -> bool {
    param.module == Module::Down && arch.family.gated
}
