//! How long a training step takes on a device, from a few steps of a shallow model of the same shape.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::example::{Example, Target};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::Module;
use toolkit_runtime::model::weights::Weights;

use crate::device::{StepLimits, TrainDevice};
use crate::learner::{Learner, keep_freed_memory};
use crate::settings::Settings;

const LAYERS: usize = 3;
/// On a CPU, a pass of this many tokens is as efficient as a longer one.
const CPU_TOKENS: usize = 768;
const REPEATS: usize = 3;

#[derive(Clone, Copy)]
pub struct Speed {
    /// Seconds for each multiplication of the forward pass, with the backward pass that follows it.
    pub per_product: f64,
    /// Seconds of a step for each parameter, whatever its batch holds.
    pub per_parameter: f64,
}

/// The size of one example.
#[derive(Clone, Copy)]
pub struct Size {
    pub tokens: usize,
    pub targets: usize,
}

impl Size {
    pub fn of(example: &Example) -> Self {
        Self { tokens: example.ids.len() - example.shared, targets: example.targets.len() }
    }

    /// The multiplications of its forward pass.
    pub fn products(self, arch: &Architecture) -> f64 {
        let size = |module: Module| arch.shape(module.of(0)).iter().product::<usize>();
        let attention = 2 * self.tokens * arch.heads(0).width();
        let after_qkv = size(Module::Output) + size(Module::Up) + size(Module::Down);
        let depth = arch.layers.len();
        // The last layer finishes only the tokens that the head reads.
        let reads_all = arch.output.reads == Reads::Pooled && arch.pooling == Pooling::Mean;
        let finished =
            (depth - 1) * self.tokens + if reads_all { self.tokens } else { self.targets.min(self.tokens) };
        let in_layers = depth * self.tokens * (size(Module::Qkv) + attention) + finished * after_qkv;
        (in_layers + self.targets * arch.classes() * arch.hidden_size) as f64
    }
}

impl Speed {
    /// `examples` are typical ones, and are not empty. No weights are needed.
    pub fn measure(
        arch: &Architecture,
        settings: &Settings,
        examples: &[Example],
        device: &TrainDevice,
    ) -> Result<Self> {
        keep_freed_memory();
        let mut shallow = arch.clone();
        shallow.layers.truncate(LAYERS);
        let frozen = settings.freeze * shallow.layers.len() / arch.layers.len();
        let settings = Settings { freeze: frozen, ..settings.clone() };
        let limits = StepLimits { pass_tokens: settings.micro_batch, precision: device.precision };
        let setup = settings.setup(&shallow, random_weights(&shallow), Arc::new([]), limits);
        let mut learner = device.learner(setup, limits.precision);

        let room = if device.is_cpu() { CPU_TOKENS } else { settings.micro_batch };
        let mut batch: Vec<Example> = Vec::new();
        for example in examples.iter().take(settings.batch_size) {
            if batch.iter().map(|one| one.ids.len()).sum::<usize>() < room {
                batch.push(example.clone());
            }
        }
        let target = Target { position: Some(0), classes: vec![(0, 1.0)], ..Target::default() };
        let least = Example { ids: vec![batch[0].ids[0]; 2], shared: 0, targets: vec![target] };
        let whole = step_seconds(learner.as_mut(), &batch)?;
        let fixed = step_seconds(learner.as_mut(), &[least])?.min(0.9 * whole);
        let products: f64 = batch.iter().map(|example| Size::of(example).products(&shallow)).sum();
        Ok(Self {
            per_product: (whole - fixed) / products,
            per_parameter: fixed / shallow.parameters() as f64,
        })
    }
}

/// The median, after one step that allocates and compiles.
fn step_seconds(learner: &mut dyn Learner, batch: &[Example]) -> Result<f64> {
    let mut seconds = Vec::new();
    for step in 0..=REPEATS {
        let began = Instant::now();
        learner.step(batch, step, 1e-6)?;
        learner.read_steps()?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    seconds.remove(0);
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[REPEATS / 2])
}

pub fn random_weights(arch: &Architecture) -> Weights {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut weights = Weights::new();
    for param in arch.params() {
        let centre = f32::from(param.module.is_norm());
        let matrix =
            Matrix::from_shape_simple_fn(arch.shape(param), || centre + random.random_range(-0.03..0.03));
        weights.insert(param, matrix);
    }
    weights
}
