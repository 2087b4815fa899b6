//! Dropout whose masks follow from the seed, the step, the example and the position alone. So a resumed run, a
//! batch cut into smaller passes and another device all drop the same values.

use burn::tensor::{Device, Tensor};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::kernels::Matrix;

use crate::model::ops::{indices, upload};

/// A token takes one of this many masks, which is far cheaper than drawing each value.
const MASKS: usize = 2048;

#[derive(Clone)]
pub struct Dropout {
    masks: Tensor<2>,
    /// One for each token of the pass.
    keys: Vec<u64>,
}

/// SplitMix64's finalizer.
fn mix(a: u64, b: u64) -> u64 {
    let x = a.wrapping_add(b.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

impl Dropout {
    pub fn new(rate: f64, width: usize, seed: u64, device: &Device) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let kept = (1.0 - rate).recip() as f32;
        let draw = || if random.random_bool(rate) { 0.0 } else { kept };
        let masks = Matrix::from_shape_simple_fn((MASKS, width), draw);
        Self { masks: upload(masks, device).autodiff(), keys: Vec::new() }
    }

    /// `sequences` gives each one's number within the step, and its length.
    pub fn for_pass(&self, step: usize, sequences: impl Iterator<Item = (usize, usize)>) -> Self {
        let step_key = mix(0, step as u64);
        let mut keys = Vec::new();
        for (number, length) in sequences {
            let sequence_key = mix(step_key, number as u64);
            keys.extend((0..length).map(|position| mix(sequence_key, position as u64)));
        }
        Self { masks: self.masks.clone(), keys }
    }

    /// `rows` says which of the pass's tokens `hidden` holds. Each `site` in the model has masks of its own.
    pub(super) fn apply(&self, hidden: Tensor<2>, rows: &[usize], site: usize) -> Tensor<2> {
        let chosen = rows.iter().map(|row| mix(self.keys[*row], site as u64) as usize % MASKS);
        let chosen = indices(chosen, &hidden.device());
        hidden * self.masks.clone().select(0, chosen)
    }
}
