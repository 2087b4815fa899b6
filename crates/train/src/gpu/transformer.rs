//! A model's weights on a GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::weights::Weights;

use crate::gpu::buffer::{Buffer, Queue};
use crate::gpu::kernels::product::Multiplier;
use crate::model::forward::BATCH_TOKENS;

#[derive(Clone)]
pub struct Transformer {
    pub queue: Queue,
    pub multiplier: Multiplier,
    pub architecture: Architecture,
    pub buffers: BTreeMap<ParamId, Buffer>,
    /// With a `ParamKind::Opening`, the tables lack their last rows: those are these tokens' rows plus the opening.
    pub opened: Arc<[usize]>,
    /// Lower in a run whose memory has run out.
    pub batch_tokens: usize,
}

impl Transformer {
    pub fn new(queue: &Queue, architecture: &Architecture, weights: Weights, multiplier: Multiplier) -> Self {
        Self {
            queue: queue.clone(),
            multiplier,
            architecture: architecture.clone(),
            buffers: weights.into_iter().map(|(param, matrix)| (param, queue.upload(matrix))).collect(),
            opened: Arc::default(),
            batch_tokens: BATCH_TOKENS,
        }
    }
}
