//! A model in training with its optimizer, on whatever device. The optimizer is AdamW with one clip over all
//! gradients, as PyTorch computes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::weights::Weights;

use crate::model::inference::Inference;
use crate::objective::Objective;

pub const BETA1: f64 = 0.9;
pub const BETA2: f64 = 0.999;
pub const EPSILON: f32 = 1e-8;

pub trait Learner {
    /// Learns from one batch. `step` counts from 0. A GPU does not wait for the result.
    fn step(&mut self, batch: &[Example], step: usize, learning_rate: f64) -> Result<()>;

    /// The results of the steps since the last call.
    fn read_steps(&mut self) -> Result<Vec<StepResult>>;

    /// The mean loss, without dropout.
    fn loss(&self, batch: &[Example]) -> Result<f32>;

    fn model(&self) -> &dyn Inference;

    fn read(&self, slot: Slot, param: ParamId) -> Result<Matrix>;

    /// `param` is one that is trained.
    fn write(&mut self, slot: Slot, param: ParamId, matrix: Matrix);

    /// `None` where the loss is not scaled.
    fn loss_scale(&self) -> Result<Option<LossScale>> {
        Ok(None)
    }

    fn set_loss_scale(&mut self, _scale: LossScale) {}
}

/// What a [`Learner`] starts from.
#[derive(Clone)]
pub struct Setup {
    pub architecture: Architecture,
    pub weights: Weights,
    /// For each twin token, its word; see `decode::answer_tokens`.
    pub opened: Arc<[usize]>,
    pub objective: Objective,
    /// Dropout's masks, if there is any.
    pub masks: Option<Matrix>,
    /// The parameters that are not frozen.
    pub trained: BTreeMap<ParamId, Rates>,
    /// The largest norm of all gradients together.
    pub clip: f64,
}

/// One parameter's.
#[derive(Clone, Copy)]
pub struct Rates {
    /// Its share of the learning rate.
    pub share: f64,
    pub weight_decay: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct StepResult {
    pub loss: f32,
    /// Before the clip. It is 0 for a step that was skipped to lower the loss scale.
    pub gradient_norm: f32,
}

/// What is kept for a trained parameter. The spellings are stored in checkpoints.
#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Slot {
    #[strum(serialize = "now")]
    Weight,
    /// The running mean of its gradient.
    #[strum(serialize = "first")]
    FirstMoment,
    /// The running mean of its gradient's square.
    #[strum(serialize = "second")]
    SecondMoment,
}

impl Slot {
    pub const ALL: [Self; 3] = [Self::Weight, Self::FirstMoment, Self::SecondMoment];
}

/// What the loss is multiplied by, so that small gradients do not vanish in f16.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossScale {
    pub factor: f32,
    /// The steps since `factor` last changed.
    pub steady_steps: u32,
}

/// Adam's corrections of its two means, which start at zero: a divisor of the first, and a factor of the second's root.
pub fn bias_corrections(step: usize) -> (f64, f64) {
    let steps = (step + 1) as f64;
    (1.0 - BETA1.powf(steps), (1.0 - BETA2.powf(steps)).sqrt().recip())
}

/// glibc hands large blocks back to the kernel when they are freed, and every step would fault them in again.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt takes no pointers, and holds the allocator's lock while it changes a setting.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}
