//! An open GPU, and what it can multiply in.

use cubecl::ir::FloatKind;
use cubecl::prelude::*;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::weights::Weights;

use crate::gpu::buffer::Queue;
use crate::gpu::kernels::product::Multiplier;
use crate::gpu::learner::GpuLearner;
use crate::gpu::transformer::Transformer;
use crate::learner::{Learner, Setup};
use crate::model::inference::Inference;
use crate::options::Precision;

#[derive(Clone)]
pub struct Gpu {
    queue: Queue,
    name: String,
}

fn element(precision: Precision) -> ElemType {
    ElemType::Float(match precision {
        Precision::F16 => FloatKind::F16,
        Precision::Bf16 => FloatKind::BF16,
        Precision::F32 | Precision::Auto => FloatKind::F32,
    })
}

impl Gpu {
    pub(super) fn new(client: Client, api: &str) -> Self {
        let name = format!("gpu ({}, {api})", client.properties().identity.name);
        Self { queue: Queue { client }, name }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn supports(&self, precision: Precision) -> bool {
        self.has_tensor_cores(precision) || self.queue.client.properties().supports_type(element(precision))
    }

    pub fn has_tensor_cores(&self, precision: Precision) -> bool {
        self.multiplier(precision).fragment.is_some()
    }

    /// Its products are in f32.
    pub fn load(&self, architecture: &Architecture, weights: Weights) -> Box<dyn Inference> {
        Box::new(Transformer::new(&self.queue, architecture, weights, self.multiplier(Precision::F32)))
    }

    pub fn learner(&self, setup: Setup, precision: Precision) -> Box<dyn Learner> {
        Box::new(GpuLearner::new(&self.queue, setup, self.multiplier(precision), precision == Precision::F16))
    }

    /// Gives back what a failed attempt held. Its errors have been reported by then.
    pub fn release_memory(&self) {
        let _ = cubecl::future::block_on(self.queue.client.sync());
        let _ = self.queue.client.memory_cleanup();
    }

    /// Takes the largest fragment of the tensor cores that sum in f32.
    fn multiplier(&self, precision: Precision) -> Multiplier {
        let sum = element(Precision::F32);
        let element = element(precision);
        let offered = self.queue.client.features().matmul.cmma.iter();
        let fragment = offered
            .filter(|mma| {
                element != sum && mma.a_type == element && mma.b_type == element && mma.cd_type == sum
            })
            .map(|mma| [mma.m, mma.n, mma.k].map(|side| side as usize))
            .filter(|fragment| Multiplier::takes(*fragment))
            .max();
        Multiplier { element, fragment }
    }
}
