//! One step's loss, gradients and update on the CPU.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use burn::tensor::Tensor;
use burn::tensor::activation::log_sigmoid;
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::param::ParamId;

use crate::cpu::ops::cross_entropy::CrossEntropy;
use crate::cpu::ops::{Operation, download, upload};
use crate::cpu::optimizer::AdamW;
use crate::cpu::transformer::{Pass, Tensors, Transformer};
use crate::learner::{Learner, Rates, Setup, Slot, StepResult};
use crate::model::forward::{self, Cache};
use crate::model::inference::Inference;
use crate::objective::{MicroBatch, Objective, Targets, total_weight};

pub struct CpuLearner {
    model: Transformer,
    objective: Objective,
    masks: Option<Tensor<2>>,
    trained: BTreeMap<ParamId, Rates>,
    optimizer: AdamW,
    unread: Vec<StepResult>,
}

impl CpuLearner {
    pub fn new(setup: Setup) -> Self {
        let Setup { architecture, weights, opened, objective, masks, trained, clip } = setup;
        let model = Transformer { opened, ..Transformer::new(&architecture, weights) };
        let masks = masks.map(|masks| upload(masks, &model.device).autodiff());
        let optimizer = AdamW::new(&model.tensors, trained.clone(), clip);
        Self { model, objective, masks, trained, optimizer, unread: Vec::new() }
    }

    /// The mean loss over all of the batch's targets, and its gradients.
    pub(super) fn gradients(&self, batch: &[Example], step: usize) -> Result<(f32, Tensors)> {
        let arch = &self.model.architecture;
        let total = total_weight(arch, batch);
        let mut losses = Vec::new();
        let mut sums = Tensors::new();
        for micro_batch in self.objective.micro_batches(arch, batch, Some(step)) {
            let tracked = self.tracked();
            let Some(loss) = self.summed_loss(&tracked, micro_batch) else { continue };
            let loss = loss.div_scalar(total);
            let mut found = loss.backward();
            for param in self.trained.keys() {
                let mut gradient = tracked.tensors[param]
                    .grad_remove(&mut found)
                    .with_context(|| format!("{param} got no gradient"))?;
                if let Some(earlier) = sums.remove(param) {
                    gradient = earlier + gradient;
                }
                sums.insert(*param, gradient);
            }
            losses.push(loss.inner());
        }
        Ok((sum(losses)?, sums))
    }

    /// The model under autodiff, with gradients for the trained parameters alone.
    fn tracked(&self) -> Transformer {
        let mut tracked = Transformer { device: self.model.device.clone().autodiff(), ..self.model.clone() };
        for (param, tensor) in &mut tracked.tensors {
            *tensor = tensor.clone().autodiff().set_require_grad(self.trained.contains_key(param));
        }
        tracked
    }

    /// As [1, 1]. `None` if the examples have no target.
    fn summed_loss(&self, model: &Transformer, micro_batch: MicroBatch) -> Option<Tensor<2>> {
        let mut pass = Pass::new(model, &micro_batch.layout);
        pass.dropout = self.masks.as_ref().zip(micro_batch.dropout.as_ref());
        let logits = forward::logits(&pass, &mut Cache::new())?;
        Some(match micro_batch.targets {
            Targets::Softmax { classes, among, smoothing } => {
                CrossEntropy { targets: classes, among, smoothing }.apply([logits])
            }
            Targets::Sigmoid { present, absent } => {
                let present = upload(present, &logits.device());
                let absent = upload(absent, &logits.device());
                let log_likelihood =
                    log_sigmoid(logits.clone()) * present + log_sigmoid(logits.neg()) * absent;
                log_likelihood.sum().neg().reshape([1, 1])
            }
        })
    }
}

fn sum(losses: Vec<Tensor<2>>) -> Result<f32> {
    losses.into_iter().map(|loss| Ok(download(loss)?.sum())).sum()
}

impl Learner for CpuLearner {
    fn step(&mut self, batch: &[Example], step: usize, learning_rate: f64) -> Result<()> {
        let (loss, gradients) = self.gradients(batch, step)?;
        let gradient_norm = self.optimizer.step(&mut self.model.tensors, gradients, step, learning_rate)?;
        self.unread.push(StepResult { loss, gradient_norm });
        Ok(())
    }

    fn read_steps(&mut self) -> Result<Vec<StepResult>> {
        Ok(std::mem::take(&mut self.unread))
    }

    fn loss(&self, batch: &[Example]) -> Result<f32> {
        let arch = &self.model.architecture;
        let micro_batches = self.objective.micro_batches(arch, batch, None).into_iter();
        let losses = micro_batches.filter_map(|micro_batch| self.summed_loss(&self.model, micro_batch));
        Ok(sum(losses.collect())? / total_weight(arch, batch))
    }

    fn model(&self) -> &dyn Inference {
        &self.model
    }

    fn read(&self, slot: Slot, param: ParamId) -> Result<Matrix> {
        let tensors = match slot {
            Slot::Weight => &self.model.tensors,
            Slot::FirstMoment => &self.optimizer.first,
            Slot::SecondMoment => &self.optimizer.second,
        };
        download(tensors[&param].clone())
    }

    fn write(&mut self, slot: Slot, param: ParamId, matrix: Matrix) {
        let tensor = upload(matrix, &self.model.device);
        let tensors = match slot {
            Slot::Weight => &mut self.model.tensors,
            Slot::FirstMoment => &mut self.optimizer.first,
            Slot::SecondMoment => &mut self.optimizer.second,
        };
        tensors.insert(param, tensor);
    }
}
