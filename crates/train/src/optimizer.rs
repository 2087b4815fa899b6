//! AdamW with one clip over all gradients, as PyTorch computes them. burn's own clips each tensor apart.

use anyhow::{Context, Result};
use burn::backend::Flex;
use burn::tensor::Tensor;
use rayon::prelude::*;
use toolkit_runtime::kernels::{Matrix, vector};
use toolkit_runtime::model::param::ParamId;

use crate::model::ops::{download, is_cpu, on_host, upload};
use crate::model::transformer::Tensors;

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

/// One parameter's, in one step.
pub struct Rates {
    pub learning_rate: f64,
    pub weight_decay: f64,
}

/// A parameter with its running means.
struct ParamState {
    weight: Tensor<2>,
    first: Tensor<2>,
    second: Tensor<2>,
}

/// The factors of one tensor's update.
#[derive(Clone, Copy)]
struct Update {
    decay: f32,
    step_size: f32,
    second_correction: f32,
}

impl AdamW {
    pub fn new(weights: &Tensors, trained: &[ParamId]) -> Self {
        let zeros = || trained.iter().map(|param| (*param, weights[param].zeros_like())).collect();
        Self { first: zeros(), second: zeros() }
    }

    /// `step` counts from 0. Returns the gradients' norm as [1, 1], without reading anything from a GPU.
    pub fn step(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        clip: f64,
        step: usize,
        rates: impl Fn(ParamId) -> Rates,
    ) -> Result<Tensor<2>> {
        let fused = gradients.values().all(|gradient| is_cpu(&gradient.device()));
        self.step_with(weights, gradients, clip, step, rates, fused)
    }

    /// `fused` chooses the CPU's own kernels over burn's operations.
    fn step_with(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        clip: f64,
        step: usize,
        rates: impl Fn(ParamId) -> Rates,
        fused: bool,
    ) -> Result<Tensor<2>> {
        let squares = gradients.values().map(|gradient| summed_squares(gradient.clone(), fused));
        let norm = Tensor::cat(squares.collect(), 0).sum_dim(0).sqrt();
        let factor = norm.clone().add_scalar(1e-6).recip().mul_scalar(clip).clamp_max(1.0);
        for (param, gradient) in gradients {
            let update = Update::new(rates(param), step);
            let take = |from: &mut Tensors| {
                from.remove(&param).with_context(|| format!("{param} has no optimizer state"))
            };
            let before = ParamState {
                weight: take(weights)?,
                first: take(&mut self.first)?,
                second: take(&mut self.second)?,
            };
            let after = if fused {
                update.fused(before, gradient, download(factor.clone())?.sum())
            } else {
                update.on_device(before, gradient * factor.clone())
            };
            weights.insert(param, after.weight);
            self.first.insert(param, after.first);
            self.second.insert(param, after.second);
        }
        Ok(norm)
    }
}

fn summed_squares(gradient: Tensor<2>, fused: bool) -> Tensor<2> {
    if !fused {
        // A GPU sums a whole tensor with few threads, and rows with one each.
        return gradient.square().sum_dim(1).sum().reshape([1, 1]);
    }
    let device = gradient.device();
    let values = on_host(gradient);
    let shares = values.as_slice::<f32>().unwrap_or_default().par_chunks(SHARE);
    let sums: Vec<f32> = shares
        .map(|share| {
            vector::vectorized(
                #[inline(always)]
                || vector::dot(share, share),
            )
        })
        .collect();
    upload(Matrix::from_elem((1, 1), sums.iter().sum()), &device)
}

impl Update {
    fn new(rates: Rates, step: usize) -> Self {
        let steps = (step + 1) as f64;
        Self {
            decay: (1.0 - rates.learning_rate * rates.weight_decay) as f32,
            step_size: (rates.learning_rate / (1.0 - BETA1.powf(steps))) as f32,
            second_correction: (1.0 - BETA2.powf(steps)).sqrt().recip() as f32,
        }
    }

    fn on_device(self, state: ParamState, gradient: Tensor<2>) -> ParamState {
        let first = state.first.mul_scalar(BETA1) + gradient.clone().mul_scalar(1.0 - BETA1);
        let second = state.second.mul_scalar(BETA2) + gradient.square().mul_scalar(1.0 - BETA2);
        let spread = second.clone().sqrt().mul_scalar(self.second_correction).add_scalar(EPSILON);
        let weight = state.weight.mul_scalar(self.decay) - first.clone().mul_scalar(self.step_size) / spread;
        ParamState { weight, first, second }
    }

    /// The same sums, in place. On the CPU, a dozen passes over memory would cost as much as the step's products.
    fn fused(self, state: ParamState, gradient: Tensor<2>, factor: f32) -> ParamState {
        let gradient = on_host(gradient);
        let mut weight = on_host(state.weight);
        let mut first = on_host(state.first);
        let mut second = on_host(state.second);
        let shares = (
            weight.storage_mut::<f32>().par_chunks_mut(SHARE),
            first.storage_mut::<f32>().par_chunks_mut(SHARE),
            second.storage_mut::<f32>().par_chunks_mut(SHARE),
            gradient.as_slice::<f32>().unwrap_or_default().par_chunks(SHARE),
        );
        shares.into_par_iter().for_each(|(weight, first, second, gradient)| {
            vector::vectorized(
                #[inline(always)]
                || self.apply(weight, first, second, gradient, factor),
            )
        });
        ParamState {
            weight: Tensor::from_primitive::<Flex>(weight),
            first: Tensor::from_primitive::<Flex>(first),
            second: Tensor::from_primitive::<Flex>(second),
        }
    }

    #[inline(always)]
    fn apply(self, weight: &mut [f32], first: &mut [f32], second: &mut [f32], gradient: &[f32], factor: f32) {
        // The means of a rare token's row decay towards subnormal numbers, which are slow.
        let flushed = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
        for (((weight, first), second), gradient) in weight.iter_mut().zip(first).zip(second).zip(gradient) {
            let gradient = gradient * factor;
            *first = flushed(*first * BETA1 as f32 + gradient * (1.0 - BETA1) as f32);
            *second = flushed(*second * BETA2 as f32 + gradient * gradient * (1.0 - BETA2) as f32);
            let spread = second.sqrt() * self.second_correction + EPSILON;
            *weight = *weight * self.decay - *first * self.step_size / spread;
        }
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;
    use toolkit_runtime::model::param::Module;

    use super::*;

    fn assert_close(tensor: &Tensor<2>, expected: f32) {
        let found = download(tensor.clone()).unwrap().sum();
        assert!((found - expected).abs() < 1e-6, "{found} against {expected}");
    }

    #[test]
    fn both_paths_clip_globally_and_take_adams_steps() {
        let matrix = Module::Embedding.param();
        let vector = Module::FinalNorm.param();
        let single = |value: f32| upload(Matrix::from_elem((1, 1), value), &Device::flex());
        let rates = |param: ParamId| Rates {
            learning_rate: 0.1,
            weight_decay: if param.is_vector() { 0.0 } else { 0.5 },
        };
        for fused in [true, false] {
            let mut weights = Tensors::from([(matrix, single(1.0)), (vector, single(1.0))]);
            let gradients = Tensors::from([(matrix, single(3.0)), (vector, single(-4.0))]);
            let mut adam = AdamW::new(&weights, &[matrix, vector]);
            let norm = adam.step_with(&mut weights, gradients, 1.0, 0, rates, fused).unwrap();
            // Adam's first step is the rate.
            assert_close(&weights[&matrix], 0.85);
            assert_close(&weights[&vector], 1.1);
            assert_close(&adam.first[&matrix], 0.06);
            assert_close(&adam.first[&vector], -0.08);
            assert_close(&norm, 5.0);
        }
    }
}
