//! One step's loss and gradients.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use burn::tensor::activation::log_sigmoid;
use burn::tensor::{FloatDType, Tensor};
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::{Loss, Reads};
use toolkit_runtime::model::param::ParamId;

use crate::model::dropout::Dropout;
use crate::model::layout::Sequence;
use crate::model::ops::cross_entropy::CrossEntropy;
use crate::model::ops::{Operation, download, upload};
use crate::model::transformer::{Pass, Tensors, Transformer};

pub struct Objective {
    /// Sorted.
    pub trained: Vec<ParamId>,
    pub smoothing: f32,
    /// With several labels, what a label that is there counts for, against one that is not.
    pub class_weights: BTreeMap<u32, f32>,
    pub dropout: Option<Dropout>,
    /// A batch of more tokens runs in several passes, which bounds memory and leaves the result as it is.
    pub pass_tokens: usize,
}

/// The examples of one pass.
struct MicroBatch<'a> {
    examples: &'a [Example],
    /// The number of the first of them within the batch.
    first: usize,
}

/// The positions of an example whose outputs are scored, once its first `skipped` ids are taken off.
pub fn scored_positions(arch: &Architecture, example: &Example, skipped: usize) -> Vec<usize> {
    match arch.output.reads {
        Reads::Pooled => arch.pooled_positions(example.ids.len()),
        Reads::NextToken | Reads::EachToken => {
            example.targets.iter().map(|target| target.position - skipped).collect()
        }
    }
}

impl Objective {
    /// The mean loss over all of the batch's targets, as [1, 1], and its gradients. Nothing is read from the device.
    pub fn gradients(
        &self,
        model: &Transformer,
        batch: &[Example],
        step: usize,
    ) -> Result<(Tensor<2>, Tensors)> {
        // Small gradients would vanish in f16.
        let scale = if model.matmul_dtype == Some(FloatDType::F16) { 256.0 } else { 1.0 };
        let total = total_weight(&model.architecture, batch);
        let mut losses = Vec::new();
        let mut sums = Tensors::new();
        for micro_batch in self.micro_batches(batch) {
            let tracked = self.tracked(model);
            let loss = self.summed_loss(&tracked, &micro_batch, Some(step)).div_scalar(total);
            let mut found = loss.clone().mul_scalar(scale).backward();
            for param in &self.trained {
                let mut gradient = tracked.tensors[param]
                    .grad_remove(&mut found)
                    .with_context(|| format!("{param} got no gradient"))?;
                if scale != 1.0 {
                    gradient = gradient.div_scalar(scale);
                }
                if let Some(earlier) = sums.remove(param) {
                    gradient = earlier + gradient;
                }
                sums.insert(*param, gradient);
            }
            losses.push(loss.inner());
        }
        Ok((Tensor::cat(losses, 0).sum_dim(0), sums))
    }

    /// The mean loss alone, without dropout.
    pub fn loss(&self, model: &Transformer, batch: &[Example]) -> Result<f32> {
        let micro_batches = self.micro_batches(batch);
        let losses = micro_batches.iter().map(|micro_batch| self.summed_loss(model, micro_batch, None));
        let sum = download(Tensor::cat(losses.collect(), 0))?.sum();
        Ok(sum / total_weight(&model.architecture, batch))
    }

    /// The model under autodiff, with gradients for the trained parameters alone.
    fn tracked(&self, model: &Transformer) -> Transformer {
        let mut tracked = Transformer { device: model.device.clone().autodiff(), ..model.clone() };
        for (param, tensor) in &mut tracked.tensors {
            let is_trained = self.trained.binary_search(param).is_ok();
            *tensor = tensor.clone().autodiff().set_require_grad(is_trained);
        }
        tracked
    }

    /// As few as `pass_tokens` allows, and of about equal size.
    fn micro_batches<'a>(&self, batch: &'a [Example]) -> Vec<MicroBatch<'a>> {
        let longest = batch.iter().map(|example| example.ids.len()).max().unwrap_or(1);
        let largest = (self.pass_tokens / longest).max(1);
        let count = batch.len().div_ceil(largest);
        let size = batch.len().div_ceil(count);
        batch
            .chunks(size)
            .enumerate()
            .map(|(number, examples)| MicroBatch { examples, first: number * size })
            .collect()
    }

    /// `step` chooses the dropout masks. Without one, nothing is dropped.
    fn summed_loss(&self, model: &Transformer, micro_batch: &MicroBatch, step: Option<usize>) -> Tensor<2> {
        let arch = &model.architecture;
        let examples = micro_batch.examples;
        // Each prompt's fixed start is computed once, as a sequence that the others look back on.
        let starts = shared_starts(examples);
        let mut sequences: Vec<Sequence> =
            starts.keys().map(|ids| Sequence { ids, past: &[], wanted: Vec::new() }).collect();
        for example in examples {
            let (start, ids) = example.ids.split_at(example.shared);
            let wanted = scored_positions(arch, example, example.shared);
            sequences.push(Sequence { ids, past: &starts[start], wanted });
        }

        let mut dropout = None;
        if let Some(masks) = &self.dropout
            && let Some(step) = step
        {
            let numbers = std::iter::repeat_n(usize::MAX, starts.len()).chain(micro_batch.first..);
            let lengths = sequences.iter().map(|sequence| sequence.ids.len());
            dropout = Some(masks.for_pass(step, numbers.zip(lengths)));
        }
        let logits = model.logits(&sequences, &mut Pass { dropout, ..Pass::default() });

        let targets = examples.iter().flat_map(|example| &example.targets);
        let targets: Vec<Vec<(u32, f32)>> = targets.map(|target| target.classes.clone()).collect();
        match arch.output.loss {
            Loss::Softmax => CrossEntropy { targets, smoothing: self.smoothing }.apply([logits]),
            Loss::Sigmoid => self.binary_cross_entropy(logits, &targets),
        }
    }

    fn binary_cross_entropy(&self, logits: Tensor<2>, targets: &[Vec<(u32, f32)>]) -> Tensor<2> {
        let mut present = Matrix::zeros(logits.dims());
        let mut absent = Matrix::zeros(logits.dims());
        for (row, classes) in targets.iter().enumerate() {
            let mut smoothed = vec![self.smoothing / 2.0; logits.dims()[1]];
            for (class, probability) in classes {
                smoothed[*class as usize] += probability * (1.0 - self.smoothing);
            }
            for (class, probability) in smoothed.into_iter().enumerate() {
                present[(row, class)] = probability * self.class_weights.get(&(class as u32)).unwrap_or(&1.0);
                absent[(row, class)] = 1.0 - probability;
            }
        }
        let present = upload(present, &logits.device());
        let absent = upload(absent, &logits.device());
        let log_likelihood = log_sigmoid(logits.clone()) * present + log_sigmoid(logits.neg()) * absent;
        log_likelihood.sum().neg().reshape([1, 1])
    }
}

/// The distinct fixed starts of some examples, each with the rows that it takes when they lead a pass in this order.
fn shared_starts(examples: &[Example]) -> BTreeMap<&[u32], Vec<usize>> {
    let mut starts: BTreeMap<&[u32], Vec<usize>> =
        examples.iter().map(|example| (&example.ids[..example.shared], Vec::new())).collect();
    let mut next = 0;
    for (ids, rows) in &mut starts {
        rows.extend(next..next + ids.len());
        next += ids.len();
    }
    starts
}

/// What the summed loss is divided by.
fn total_weight(arch: &Architecture, batch: &[Example]) -> f32 {
    match arch.output.loss {
        Loss::Softmax => {
            let targets = batch.iter().flat_map(|example| &example.targets);
            targets.flat_map(|target| &target.classes).map(|(_, weight)| weight).sum()
        }
        Loss::Sigmoid => batch.len() as f32,
    }
}

#[cfg(test)]
mod tests;
