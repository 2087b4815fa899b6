//! AdamW in one pass over memory, since a dozen would cost as much as the step's products. burn's own also clips
//! each tensor apart.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use burn::backend::Flex;
use burn::tensor::Tensor;
use rayon::prelude::*;
use toolkit_runtime::kernels::vector;
use toolkit_runtime::model::param::ParamId;

use crate::cpu::ops::on_host;
use crate::cpu::transformer::Tensors;
use crate::learner::{BETA1, BETA2, EPSILON, Rates, bias_corrections};

/// Values in one thread's share of a tensor.
const SHARE: usize = 1 << 14;

pub struct AdamW {
    /// The running means of the gradients.
    pub first: Tensors,
    /// The running means of their squares.
    pub second: Tensors,
    rates: BTreeMap<ParamId, Rates>,
    clip: f64,
}

/// The factors of one tensor's update.
#[derive(Clone, Copy)]
struct Update {
    clipping: f32,
    decay: f32,
    step_size: f32,
    second_correction: f32,
}

impl AdamW {
    pub fn new(weights: &Tensors, rates: BTreeMap<ParamId, Rates>, clip: f64) -> Self {
        let zeros = || rates.keys().map(|param| (*param, weights[param].zeros_like())).collect();
        Self { first: zeros(), second: zeros(), rates, clip }
    }

    /// `step` counts from 0. Returns the gradients' norm.
    pub fn step(
        &mut self,
        weights: &mut Tensors,
        gradients: Tensors,
        step: usize,
        learning_rate: f64,
    ) -> Result<f32> {
        let norm = gradients.values().cloned().map(summed_squares).sum::<f32>().sqrt();
        let clipping = ((norm + 1e-6).recip() * self.clip as f32).min(1.0);
        let (first_correction, second_correction) = bias_corrections(step);
        for (param, gradient) in gradients {
            let Rates { share, weight_decay } = self.rates[&param];
            let rate = learning_rate * share;
            let update = Update {
                clipping,
                decay: (1.0 - rate * weight_decay) as f32,
                step_size: (rate / first_correction) as f32,
                second_correction: second_correction as f32,
            };
            // A tensor that is held only once is changed in place.
            let take = |from: &mut Tensors| {
                from.remove(&param).map(on_host).with_context(|| format!("{param} has no optimizer state"))
            };
            let mut weight = take(weights)?;
            let mut first = take(&mut self.first)?;
            let mut second = take(&mut self.second)?;
            let gradient = on_host(gradient);
            let shares = (
                weight.storage_mut::<f32>().par_chunks_mut(SHARE),
                first.storage_mut::<f32>().par_chunks_mut(SHARE),
                second.storage_mut::<f32>().par_chunks_mut(SHARE),
                gradient.as_slice::<f32>().unwrap_or_default().par_chunks(SHARE),
            );
            shares.into_par_iter().for_each(|(weight, first, second, gradient)| {
                vector::vectorized(
                    #[inline(always)]
                    || update.apply(weight, first, second, gradient),
                )
            });
            weights.insert(param, Tensor::from_primitive::<Flex>(weight));
            self.first.insert(param, Tensor::from_primitive::<Flex>(first));
            self.second.insert(param, Tensor::from_primitive::<Flex>(second));
        }
        Ok(norm)
    }
}

fn summed_squares(gradient: Tensor<2>) -> f32 {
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
    sums.iter().sum()
}

impl Update {
    #[inline(always)]
    fn apply(self, weight: &mut [f32], first: &mut [f32], second: &mut [f32], gradient: &[f32]) {
        // The means of a rare token's row decay towards subnormal numbers, which are slow.
        let flushed = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
        for (((weight, first), second), gradient) in weight.iter_mut().zip(first).zip(second).zip(gradient) {
            let gradient = gradient * self.clipping;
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
    use toolkit_runtime::kernels::Matrix;
    use toolkit_runtime::model::param::Module;

    use super::*;
    use crate::cpu::ops::{download, upload};

    fn assert_close(tensor: &Tensor<2>, expected: f32) {
        let found = download(tensor.clone()).unwrap().sum();
        assert!((found - expected).abs() < 1e-6, "{found} against {expected}");
    }

    #[test]
    fn it_clips_globally_and_takes_adams_steps() {
        let matrix = Module::Embedding.param();
        let vector = Module::FinalNorm.param();
        let single = |value: f32| upload(Matrix::from_elem((1, 1), value), &Device::flex());
        let rates = |weight_decay: f64| Rates { share: 1.0, weight_decay };
        let mut weights = Tensors::from([(matrix, single(1.0)), (vector, single(1.0))]);
        let gradients = Tensors::from([(matrix, single(3.0)), (vector, single(-4.0))]);
        let mut adam = AdamW::new(&weights, [(matrix, rates(0.5)), (vector, rates(0.0))].into(), 1.0);
        assert_eq!(adam.step(&mut weights, gradients, 0, 0.1).unwrap(), 5.0);
        // Adam's first step is the rate.
        assert_close(&weights[&matrix], 0.85);
        assert_close(&weights[&vector], 1.1);
        assert_close(&adam.first[&matrix], 0.06);
        assert_close(&adam.first[&vector], -0.08);
    }
}
