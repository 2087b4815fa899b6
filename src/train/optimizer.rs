//! AdamW with one clip over all gradients, as PyTorch computes them. burn's own clips each tensor apart.

use anyhow::{Context, Result};
use burn::backend::Flex;
use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::model::ops::{self, vector};
use crate::model::{Matrix, Slot, Tensors};

const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const EPSILON: f32 = 1e-8;
/// Values in one thread's share of a tensor.
const SHARE: usize = 1 << 14;

/// Running means of the gradients and of their squares.
pub struct AdamW {
    pub first: Tensors,
    pub second: Tensors,
}

/// The factors of one tensor's update.
#[derive(Clone, Copy)]
struct Update {
    decay: f32,
    step_size: f32,
    second_correction: f32,
}

impl AdamW {
    pub fn new(weights: &Tensors, trained: &[Slot]) -> Self {
        let zeros = || trained.iter().map(|slot| (*slot, weights[slot].zeros_like())).collect();
        Self { first: zeros(), second: zeros() }
    }

    /// `step` counts from 0, and `rates` gives a slot's learning rate and weight decay. Returns the gradients'
    /// norm as [1, 1], without reading anything from a GPU.
    pub fn step(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        clip: f64,
        step: usize,
        rates: impl Fn(Slot) -> (f64, f64),
    ) -> Result<Tensor<2>> {
        let fused = gradients.values().all(|gradient| ops::is_cpu(&gradient.device()));
        self.step_either_way(weights, gradients, clip, step, rates, fused)
    }

    fn step_either_way(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        clip: f64,
        step: usize,
        rates: impl Fn(Slot) -> (f64, f64),
        fused: bool,
    ) -> Result<Tensor<2>> {
        let squares = gradients.values().map(|gradient| summed_squares(gradient.clone(), fused));
        let norm = Tensor::cat(squares.collect(), 0).sum_dim(0).sqrt();
        let factor = norm.clone().add_scalar(1e-6).recip().mul_scalar(clip).clamp_max(1.0);
        for (slot, gradient) in gradients {
            let (rate, decay) = rates(slot);
            let update = Update {
                decay: (1.0 - rate * decay) as f32,
                step_size: (rate / (1.0 - BETA1.powf((step + 1) as f64))) as f32,
                second_correction: (1.0 - BETA2.powf((step + 1) as f64)).sqrt().recip() as f32,
            };
            let take = |from: &mut Tensors| {
                from.remove(&slot).with_context(|| format!("{slot} has no optimizer state"))
            };
            let state = [take(weights)?, take(&mut self.first)?, take(&mut self.second)?];
            let [weight, first, second] = match fused {
                true => update.in_one_pass(state, gradient, ops::download(factor.clone())?.sum()),
                false => update.on_device(state, gradient * factor.clone()),
            };
            weights.insert(slot, weight);
            self.first.insert(slot, first);
            self.second.insert(slot, second);
        }
        Ok(norm)
    }
}

fn summed_squares(gradient: Tensor<2>, fused: bool) -> Tensor<2> {
    if !fused {
        // A GPU sums a whole tensor with few threads, and rows with one each.
        return gradient.square().sum_dim(1).sum().reshape([1, 1]);
    }
    let (device, values) = (gradient.device(), ops::on_host(gradient));
    let shares = values.as_slice::<f32>().unwrap_or_default().par_chunks(SHARE);
    let sums: Vec<f32> = shares
        .map(|share| {
            vector::vectorized(
                #[inline(always)]
                || vector::dot(share, share),
            )
        })
        .collect();
    ops::upload(Matrix::from_elem((1, 1), sums.iter().sum()), &device)
}

impl Update {
    fn on_device(self, [weight, first, second]: [Tensor<2>; 3], gradient: Tensor<2>) -> [Tensor<2>; 3] {
        let first = first.mul_scalar(BETA1) + gradient.clone().mul_scalar(1.0 - BETA1);
        let second = second.mul_scalar(BETA2) + gradient.square().mul_scalar(1.0 - BETA2);
        let spread = second.clone().sqrt().mul_scalar(self.second_correction).add_scalar(EPSILON);
        [weight.mul_scalar(self.decay) - first.clone().mul_scalar(self.step_size) / spread, first, second]
    }

    /// The same sums, in place. On the CPU, a dozen passes over memory would cost as much as the step's products.
    fn in_one_pass(self, state: [Tensor<2>; 3], gradient: Tensor<2>, factor: f32) -> [Tensor<2>; 3] {
        let (gradient, mut state) = (ops::on_host(gradient), state.map(ops::on_host));
        let [weight, first, second] =
            state.each_mut().map(|tensor| tensor.storage_mut::<f32>().par_chunks_mut(SHARE));
        let gradient = gradient.as_slice::<f32>().unwrap_or_default().par_chunks(SHARE);
        (weight, first, second, gradient).into_par_iter().for_each(|(weight, first, second, gradient)| {
            vector::vectorized(
                #[inline(always)]
                || {
                    // The means of a rare token's row decay towards subnormal numbers, which are slow.
                    let flushed = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
                    for (((weight, first), second), gradient) in
                        weight.iter_mut().zip(first).zip(second).zip(gradient)
                    {
                        let gradient = gradient * factor;
                        *first = flushed(*first * BETA1 as f32 + gradient * (1.0 - BETA1) as f32);
                        *second =
                            flushed(*second * BETA2 as f32 + gradient * gradient * (1.0 - BETA2) as f32);
                        *weight = *weight * self.decay
                            - *first * self.step_size / (second.sqrt() * self.second_correction + EPSILON);
                    }
                },
            )
        });
        state.map(Tensor::from_primitive::<Flex>)
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::model::Part;

    #[test]
    fn both_paths_clip_globally_and_take_adams_steps() {
        let slots = [Part::Embedding.slot(), Part::FinalNorm.slot()];
        let tensors = |values: [f32; 2]| -> Tensors {
            slots.into_iter().zip(values.map(|value| Tensor::from_data([[value]], &Device::flex()))).collect()
        };
        for fused in [true, false] {
            let mut weights = tensors([1.0, 1.0]);
            let (mut adam, rates) =
                (AdamW::new(&weights, &slots), |slot: Slot| (0.1, if slot.is_vector() { 0.0 } else { 0.5 }));
            let norm =
                adam.step_either_way(&mut weights, tensors([3.0, -4.0]), 1.0, 0, rates, fused).unwrap();
            let found = weights.into_values().chain(adam.first.into_values()).chain([norm]);
            // Adam's first step is the rate.
            for (found, expected) in
                found.map(|one| ops::download(one).unwrap().sum()).zip([0.85, 1.1, 0.06, -0.08, 5.0])
            {
                assert!((found - expected).abs() < 1e-6, "{found} against {expected}");
            }
        }
    }
}
