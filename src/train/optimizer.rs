//! AdamW with one clip over all gradients, as PyTorch computes them. burn's own clips each tensor apart.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::model::{Slot, Transformer};
use crate::recipe::TrainSettings;

pub type Tensors = BTreeMap<Slot, Tensor<2>>;

const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const EPSILON: f32 = 1e-8;

/// Running means of the gradients and of their squares.
pub struct AdamW {
    pub first: Tensors,
    pub second: Tensors,
}

/// The factors of one tensor's update.
#[derive(Clone, Copy)]
struct Update {
    clip: f32,
    decay: f32,
    step_size: f32,
    second_correction: f32,
}

/// A straight rise over the warm-up, then a straight fall. No step has a rate of zero.
pub fn learning_rate(settings: &TrainSettings, step: usize, steps: usize) -> f64 {
    let warmup = (settings.warmup * steps as f64).ceil() as usize;
    let share = if step < warmup {
        (step + 1) as f64 / warmup as f64
    } else {
        (steps - step) as f64 / (steps - warmup) as f64
    };
    settings.learning_rate * share
}

impl AdamW {
    pub fn new(weights: &Tensors) -> Self {
        let zeros = || weights.iter().map(|(slot, tensor)| (*slot, tensor.zeros_like())).collect();
        Self { first: zeros(), second: zeros() }
    }

    /// `step` counts from 0. Nothing is changed if a gradient is not finite.
    pub fn step(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        settings: &TrainSettings,
        rate: f64,
        step: usize,
        on_cpu: bool,
    ) -> Result<()> {
        let norm = global_norm(&gradients)?;
        ensure!(norm.is_finite(), "the gradient is not finite");
        for (slot, gradient) in gradients {
            let rate = if slot.is_table() { rate * settings.embedding_rate } else { rate };
            let update = Update {
                clip: (settings.clip / (norm + 1e-6)).min(1.0) as f32,
                decay: if slot.is_norm() { 1.0 } else { (1.0 - rate * settings.weight_decay) as f32 },
                step_size: (rate / (1.0 - BETA1.powf((step + 1) as f64))) as f32,
                second_correction: (1.0 - BETA2.powf((step + 1) as f64)).sqrt().recip() as f32,
            };
            let take = |from: &mut Tensors| {
                from.remove(&slot).with_context(|| format!("{slot} has no optimizer state"))
            };
            let state = [take(weights)?, take(&mut self.first)?, take(&mut self.second)?];
            let [weight, first, second] =
                if on_cpu { update.in_one_pass(state, gradient)? } else { update.on_device(state, gradient) };
            weights.insert(slot, weight);
            self.first.insert(slot, first);
            self.second.insert(slot, second);
        }
        Ok(())
    }
}

fn global_norm(gradients: &Tensors) -> Result<f64> {
    let squares = gradients.values().map(|gradient| (gradient.clone() * gradient.clone()).sum()).collect();
    Ok(Transformer::values(Tensor::<1>::cat(squares, 0))?.into_iter().map(f64::from).sum::<f64>().sqrt())
}

impl Update {
    fn on_device(self, [weight, first, second]: [Tensor<2>; 3], gradient: Tensor<2>) -> [Tensor<2>; 3] {
        let gradient = gradient.mul_scalar(self.clip);
        let first = first.mul_scalar(BETA1) + gradient.clone().mul_scalar(1.0 - BETA1);
        let second = second.mul_scalar(BETA2) + (gradient.clone() * gradient).mul_scalar(1.0 - BETA2);
        let spread = second.clone().sqrt().mul_scalar(self.second_correction).add_scalar(EPSILON);
        [weight.mul_scalar(self.decay) - first.clone().mul_scalar(self.step_size) / spread, first, second]
    }

    /// The same sums. On the CPU, a dozen passes over memory would cost as much as the step's products.
    fn in_one_pass(self, state: [Tensor<2>; 3], gradient: Tensor<2>) -> Result<[Tensor<2>; 3]> {
        const CHUNK: usize = 1 << 14;
        let (device, gradient, mut state) =
            (gradient.device(), gradient.into_data(), state.map(Tensor::into_data));
        let [weight, first, second] =
            state.each_mut().map(|data| data.as_mut_slice::<f32>().map_err(|e| anyhow!("{e}")));
        let gradient = gradient.as_slice::<f32>().map_err(|error| anyhow!("{error}"))?;
        (
            weight?.par_chunks_mut(CHUNK),
            first?.par_chunks_mut(CHUNK),
            second?.par_chunks_mut(CHUNK),
            gradient.par_chunks(CHUNK),
        )
            .into_par_iter()
            .for_each(|(weight, first, second, gradient)| {
                for (((weight, first), second), gradient) in
                    weight.iter_mut().zip(first).zip(second).zip(gradient)
                {
                    let gradient = gradient * self.clip;
                    *first = *first * BETA1 as f32 + gradient * (1.0 - BETA1) as f32;
                    *second = *second * BETA2 as f32 + gradient * gradient * (1.0 - BETA2) as f32;
                    *weight = *weight * self.decay
                        - *first * self.step_size / (second.sqrt() * self.second_correction + EPSILON);
                }
            });
        Ok(state.map(|data| Tensor::from_data(data, &device)))
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;

    #[test]
    fn both_paths_clip_globally_and_take_adams_steps() {
        let tensors = |table: f32, norm: f32| -> Tensors {
            [(Slot::Embedding, table), (Slot::FinalNorm, norm)]
                .map(|(slot, value)| (slot, Tensor::from_data([[value]], &Device::flex())))
                .into()
        };
        let settings = TrainSettings { weight_decay: 0.5, embedding_rate: 1.0, ..TrainSettings::default() };
        for on_cpu in [true, false] {
            let mut weights = tensors(1.0, 1.0);
            let mut adam = AdamW::new(&weights);
            adam.step(&mut weights, tensors(3.0, -4.0), &settings, 0.1, 0, on_cpu).unwrap();
            assert!(adam.step(&mut weights, tensors(f32::NAN, 0.0), &settings, 0.1, 1, on_cpu).is_err());
            let flat = |tensors: &Tensors| {
                tensors.values().flat_map(|t| Transformer::values(t.clone()).unwrap()).collect::<Vec<_>>()
            };
            // The gradients' norm is 5. Adam's first step is the rate, and a norm's weight does not decay.
            for (found, expected) in
                [flat(&weights), flat(&adam.first)].concat().iter().zip([0.85, 1.1, 0.06, -0.08])
            {
                assert!((found - expected).abs() < 1e-6, "{found} against {expected}");
            }
        }
    }

    #[test]
    fn the_rate_rises_and_then_falls() {
        let settings = TrainSettings { learning_rate: 4.0, warmup: 0.3, ..TrainSettings::default() };
        assert_eq!(
            (0..6).map(|step| learning_rate(&settings, step, 6)).collect::<Vec<_>>(),
            [2.0, 4.0, 4.0, 3.0, 2.0, 1.0]
        );
    }
}
