//! One step's loss and gradients.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use burn::tensor::activation::log_sigmoid;
use burn::tensor::{FloatDType, Tensor};

use crate::model::ops::{self, CrossEntropy, Operation};
use crate::model::{Dropout, Matrix, Output, Pass, Sequence, Slot, Tensors, Transformer};
use crate::task::Example;

pub struct Objective {
    pub trained: Vec<Slot>,
    pub smoothing: f32,
    /// With several labels, what a label that is there counts for, against one that is not.
    pub class_weights: BTreeMap<u32, f32>,
    pub dropout: Option<Dropout>,
    /// A batch of more tokens runs in several passes, which bounds memory and leaves the result as it is.
    pub pass_tokens: usize,
}

/// The places of an example whose outputs are scored, once its first `skipped` ids are taken off.
pub fn wanted(model: &Transformer, example: &Example, skipped: usize) -> Vec<usize> {
    match model.architecture.output {
        Output::Label { .. } => model.read_from(example.ids.len()),
        _ => example.targets.iter().map(|target| target.place - skipped).collect(),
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
        let scale = if model.products == Some(FloatDType::F16) { 256.0 } else { 1.0 };
        let (total, mut losses, mut sums) = (weight(model, batch), Vec::new(), Tensors::new());
        for (first, examples) in self.passes(batch) {
            let mut tracked = Transformer { device: model.device.clone().autodiff(), ..model.clone() };
            for (slot, tensor) in &mut tracked.tensors {
                *tensor =
                    tensor.clone().autodiff().set_require_grad(self.trained.binary_search(slot).is_ok());
            }
            let loss = self.summed(&tracked, examples, Some((step, first))).div_scalar(total);
            let mut found = loss.clone().mul_scalar(scale).backward();
            for slot in &self.trained {
                let gradient = tracked.tensors[slot]
                    .grad_remove(&mut found)
                    .with_context(|| format!("{slot} got no gradient"))?;
                let gradient = if scale == 1.0 { gradient } else { gradient.div_scalar(scale) };
                let sum =
                    sums.remove(slot).into_iter().fold(gradient, |gradient, earlier| earlier + gradient);
                sums.insert(*slot, sum);
            }
            losses.push(loss.inner());
        }
        Ok((Tensor::cat(losses, 0).sum_dim(0), sums))
    }

    /// The mean loss alone, without dropout.
    pub fn loss(&self, model: &Transformer, batch: &[Example]) -> Result<f32> {
        let losses = self.passes(batch).into_iter().map(|(_, examples)| self.summed(model, examples, None));
        Ok(ops::download(Tensor::cat(losses.collect(), 0))?.sum() / weight(model, batch))
    }

    /// Each with the number of its first example.
    fn passes<'a>(&self, batch: &'a [Example]) -> Vec<(usize, &'a [Example])> {
        let longest = batch.iter().map(|example| example.ids.len()).max().unwrap_or(1);
        let size = batch.len().div_ceil(batch.len().div_ceil((self.pass_tokens / longest).max(1)));
        batch.chunks(size).enumerate().map(|(number, examples)| (number * size, examples)).collect()
    }

    /// `place` is the step, and the number within it of the first example.
    fn summed(&self, model: &Transformer, examples: &[Example], place: Option<(usize, usize)>) -> Tensor<2> {
        // Each prompt's fixed start is computed once, as a sequence that the others look back on.
        let mut starts: BTreeMap<&[u32], Vec<usize>> =
            examples.iter().map(|one| (&one.ids[..one.shared], Vec::new())).collect();
        let mut rows = 0..;
        starts.iter_mut().for_each(|(ids, own)| own.extend(rows.by_ref().take(ids.len())));
        let shared = starts.keys().map(|ids| Sequence { ids, past: &[], wanted: Vec::new() });
        let own = examples.iter().map(|one| {
            let (start, ids) = one.ids.split_at(one.shared);
            Sequence { ids, past: &starts[start], wanted: wanted(model, one, one.shared) }
        });
        let sequences: Vec<Sequence> = shared.chain(own).collect();
        let dropout = self.dropout.as_ref().zip(place).map(|(dropout, (step, first))| {
            let numbers = starts.keys().map(|_| usize::MAX).chain(first..);
            dropout.for_pass(step, numbers.zip(sequences.iter().map(|sequence| sequence.ids.len())))
        });
        let logits = model.logits(&sequences, &mut Pass { dropout, ..Pass::default() });
        let targets = examples
            .iter()
            .flat_map(|example| &example.targets)
            .map(|target| target.classes.clone())
            .collect();
        if has_several_labels(model) {
            return self.each_label_alone(logits, targets);
        }
        CrossEntropy { targets, smoothing: self.smoothing }.apply([logits])
    }

    fn each_label_alone(&self, logits: Tensor<2>, targets: Vec<Vec<(u32, f32)>>) -> Tensor<2> {
        let (mut present, mut absent) = (Matrix::zeros(logits.dims()), Matrix::zeros(logits.dims()));
        for (row, classes) in targets.iter().enumerate() {
            let mut wanted = vec![self.smoothing / 2.0; logits.dims()[1]];
            for (class, probability) in classes {
                wanted[*class as usize] += probability * (1.0 - self.smoothing);
            }
            for (class, wanted) in wanted.into_iter().enumerate() {
                present[(row, class)] = wanted * self.class_weights.get(&(class as u32)).unwrap_or(&1.0);
                absent[(row, class)] = 1.0 - wanted;
            }
        }
        let [present, absent] = [present, absent].map(|weights| ops::upload(weights, &logits.device()));
        (log_sigmoid(logits.clone()) * present + log_sigmoid(logits.neg()) * absent)
            .sum()
            .neg()
            .reshape([1, 1])
    }
}

fn has_several_labels(model: &Transformer) -> bool {
    matches!(model.architecture.output, Output::Label { several: true, .. })
}

/// What the summed loss is divided by.
fn weight(model: &Transformer, batch: &[Example]) -> f32 {
    let classes = batch.iter().flat_map(|example| &example.targets).flat_map(|target| &target.classes);
    if has_several_labels(model) { batch.len() as f32 } else { classes.map(|(_, weight)| weight).sum() }
}

#[cfg(test)]
mod tests;
