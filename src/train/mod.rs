//! The training loop.

mod batches;
mod checkpoint;
pub mod device;
mod loss;
mod optimizer;
mod swap;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use checkpoint::History;
use checkpoint::State;
use optimizer::AdamW;

use crate::data::Row;
use crate::log;
use crate::model::{Architecture, BurnEngine, Transformer, Weights};
use crate::recipe::{Decoding, TrainSettings};
use crate::task::{Example, Task, metrics};

/// Padded tokens in one forward and backward pass.
const PASS_TOKENS: usize = 4096;

pub struct Training<'a> {
    pub name: &'a str,
    pub task: &'a Task,
    pub train: &'a [Row],
    pub validation: &'a [Row],
    pub settings: &'a TrainSettings,
    pub device: &'a device::Chosen,
    /// Written as training goes, and resumed from if it is there.
    pub checkpoint: &'a Path,
}

impl Training<'_> {
    fn steps_per_epoch(&self) -> usize {
        self.train.len().div_ceil(self.settings.batch_size)
    }

    /// By default a small set gets more epochs, since what counts is the number of steps.
    fn epochs(&self) -> usize {
        self.settings.epochs.unwrap_or_else(|| 300_usize.div_ceil(self.steps_per_epoch()).clamp(4, 40))
    }

    /// Returns the weights of the best epoch.
    pub fn run(&self, architecture: &Architecture, weights: Weights) -> Result<(Weights, History)> {
        keep_freed_memory();
        let model = Transformer::new(architecture, &weights, &self.device.device);
        let mut state = State {
            optimizer: AdamW::new(&model.tensors),
            model,
            best: weights,
            history: History::default(),
        };
        let (name, epochs, per_epoch) = (self.name, self.epochs(), self.steps_per_epoch());
        if self.checkpoint.exists() {
            match state.restore(self.checkpoint) {
                Ok(()) => log::info(format_args!(
                    "train {name}: resuming after step {}",
                    state.history.losses.len()
                )),
                Err(error) => log::warn(format_args!("train {name}: starting over: {error:#}")),
            }
        }
        let bar = log::bar(format_args!("train {name}"), epochs * per_epoch)
            .with_position(state.history.losses.len() as u64);
        bar.reset_eta();
        let mut saved = Instant::now();
        for epoch in state.history.scores.len()..epochs {
            let (began, mut tokens) = (Instant::now(), 0);
            let batches = batches::of_epoch(self.task, self.train, self.settings, epoch)?;
            for batch in batches.iter().skip(state.history.losses.len() - epoch * per_epoch) {
                let loss = self.step(&mut state, batch)?;
                tokens += batch.iter().map(|example| example.ids.len()).sum::<usize>();
                let speed = tokens as f64 / began.elapsed().as_secs_f64();
                bar.set_message(format!(
                    "epoch {}/{epochs}, loss {loss:.3}, {speed:.0} tokens/s,",
                    epoch + 1
                ));
                bar.inc(1);
                if saved.elapsed().as_secs_f64() >= self.settings.checkpoint_seconds {
                    state.save(self.checkpoint)?;
                    saved = Instant::now();
                }
            }
            let speed = tokens as f64 / began.elapsed().as_secs_f64();
            let score = self.validate(&state.model)?;
            state.history.scores.push(score);
            if state.history.best_epoch() == Some(epoch + 1) {
                state.best = Transformer::download(&state.model.tensors)?;
            }
            state.save(self.checkpoint)?;
            saved = Instant::now();
            let loss = state.history.losses[epoch * per_epoch..].iter().sum::<f32>() / per_epoch as f32;
            log::info(format_args!(
                "train {name}: epoch {}/{epochs}, loss {loss:.4}, validation {score:.4}, {speed:.0} tokens/s",
                epoch + 1
            ));
        }
        Ok((state.best, state.history))
    }

    fn step(&self, state: &mut State, batch: &[Example]) -> Result<f32> {
        let step = state.history.losses.len();
        let rate = optimizer::learning_rate(self.settings, step, self.epochs() * self.steps_per_epoch());
        let (loss, gradients) = loss::gradients(&state.model, batch, PASS_TOKENS)?;
        let update = || {
            ensure!(loss.is_finite(), "the loss is {loss}; lower `learning_rate`");
            state.optimizer.step(
                &mut state.model.tensors,
                gradients,
                self.settings,
                rate,
                step,
                self.device.is_cpu,
            )
        };
        update().with_context(|| match self.checkpoint.exists() {
            true => format!("training stopped at step {}, keeping {}", step + 1, self.checkpoint.display()),
            false => format!("training stopped at step {}", step + 1),
        })?;
        state.history.losses.push(loss);
        Ok(loss)
    }

    /// The main metric under the constraint, with the rows shared out among the prompt formats.
    fn validate(&self, model: &Transformer) -> Result<f64> {
        let (mut engine, prompts) = (BurnEngine::new(model.clone()), &self.task.spec.prompts);
        let mut answers = vec![None; self.validation.len()];
        for (turn, prompt) in prompts.iter().enumerate() {
            let texts: Vec<&str> = self
                .validation
                .iter()
                .skip(turn)
                .step_by(prompts.len())
                .map(|row| row.text.as_str())
                .collect();
            let replies = self.task.answer(&mut engine, &texts, prompt, Decoding::Constrained)?;
            for (answer, reply) in answers.iter_mut().skip(turn).step_by(prompts.len()).zip(replies) {
                *answer = reply.answer;
            }
        }
        Ok(metrics::main_score(self.validation, &answers))
    }
}

/// glibc hands large blocks back to the kernel when they are freed, and every step would fault them in again.
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt takes no pointers, and holds the allocator's lock while it changes a setting.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
    }
}
