//! The training loop, for every head and device.

mod adapters;
mod checkpoint;
pub mod device;
mod lessons;
mod loss;
mod optimizer;
pub mod prototypes;
mod settings;
mod swap;
mod teacher;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use burn::tensor::Tensor;

pub use checkpoint::History;
use checkpoint::State;
use device::{Chosen, Diverged, Effort};
use lessons::Lessons;
use loss::Objective;
use optimizer::AdamW;
pub use settings::Settings;
pub use teacher::Teacher;

use crate::data::Row;
use crate::error::contain_panic;
use crate::log;
use crate::model::{Architecture, BurnEngine, Dropout, Slot, Transformer, Weights, ops};
use crate::store::interrupt::Deferred;
use crate::task::{Example, Reply, Task, Way, metrics};

/// A GPU's losses are read after this many steps, so that it is not made to wait in between.
const STEPS_UNREAD: usize = 16;

type Starter<'a> = dyn Fn(&Architecture) -> Result<Weights> + 'a;

pub struct Training<'a> {
    pub name: &'a str,
    pub task: &'a Task,
    pub train: &'a [Row],
    pub validation: &'a [Row],
    pub settings: Settings,
    pub device: &'a Chosen,
    pub architecture: Architecture,
    /// For each twin token, its word; see `task::answer_tokens`.
    pub opened: Arc<[usize]>,
    /// Gives the weights to start from. A GPU that runs out of memory asks again.
    pub start: Box<Starter<'a>>,
}

pub struct Trained {
    pub weights: Weights,
    pub history: History,
    pub effort: Effort,
    pub unlabelled_used: usize,
}

impl Training<'_> {
    /// Gives the best epoch's weights. `checkpoint` is written as training goes, and resumed from if it is there.
    pub fn run(self, teacher: Option<Teacher>, checkpoint: &Path) -> Result<Trained> {
        let lessons = Lessons::new(self.task, self.train, &self.settings, teacher.as_ref())?;
        let ((mut weights, history), effort) =
            self.with_fallbacks(|effort| self.epochs(&lessons, effort, checkpoint))?;
        adapters::merge(&mut weights, &self.opened)?;
        Ok(Trained { weights, history, effort, unlabelled_used: lessons.unlabelled_used() })
    }

    /// The loss on some validation rows after a sixteenth of the steps, by which cuts of a base are compared.
    pub fn trial(&self) -> Result<f32> {
        let lessons = Lessons::new(self.task, self.train, &self.settings, None)?;
        let (batches, steps) =
            (lessons.batches(0)?, (lessons.steps_per_epoch() * self.settings.epochs / 16).clamp(10, 100));
        let rows = self.validation.iter().step_by(self.validation.len().div_ceil(256));
        let held_out: Vec<Example> =
            rows.flat_map(|row| self.task.examples(row, 0).unwrap_or_default()).collect();
        let attempt = |effort: Effort| {
            let (mut state, objective) = self.begin(&lessons, effort)?;
            for (step, batch) in batches.iter().cycle().take(steps).enumerate() {
                let _ = self.step(&mut state, &objective, batch, step, steps)?;
            }
            objective.loss(&state.model, if held_out.is_empty() { &batches[0] } else { &held_out })
        };
        Ok(self.with_fallbacks(attempt)?.0)
    }

    fn with_fallbacks<T>(&self, attempt: impl Fn(Effort) -> Result<T>) -> Result<(T, Effort)> {
        keep_freed_memory();
        let mut effort = Effort { pass_tokens: self.settings.micro_batch, products: self.device.products };
        loop {
            let error = match contain_panic(|| attempt(effort)) {
                Ok(result) => return Ok((result, effort)),
                Err(error) => error,
            };
            let Some(next) = self.device.fall_back(effort, &error) else { return Err(error) };
            log::warn(format_args!("train {}: {error:#}; carrying on with {next}", self.name));
            effort = next;
        }
    }

    fn begin(&self, lessons: &Lessons, effort: Effort) -> Result<(State, Objective)> {
        let (Self { architecture: shape, settings, .. }, device, mut weights) =
            (self, &self.device.device, (self.start)(&self.architecture)?);
        adapters::attach(shape, &mut weights, self.opened.len(), settings);
        let objective = Objective {
            trained: weights.keys().copied().filter(|slot| settings.share(shape, *slot) > 0.0).collect(),
            smoothing: settings.label_smoothing as f32,
            class_weights: lessons.class_weights(),
            dropout: (settings.dropout > 0.0)
                .then(|| Dropout::new(settings.dropout, shape.hidden_size, settings.seed, device)),
            pass_tokens: effort.pass_tokens,
        };
        let model = Transformer {
            products: effort.products,
            opened: self.opened.clone(),
            ..Transformer::new(shape, weights, device)
        };
        let optimizer = AdamW::new(&model.tensors, &objective.trained);
        Ok((State { model, optimizer, best: Weights::new(), history: History::default() }, objective))
    }

    fn epochs(&self, lessons: &Lessons, effort: Effort, checkpoint: &Path) -> Result<(Weights, History)> {
        let ((mut state, objective), name) = (self.begin(lessons, effort)?, self.name);
        let (epochs, per_epoch) = (self.settings.epochs, lessons.steps_per_epoch());
        if checkpoint.exists() {
            match state.restore(checkpoint) {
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
            let (began, mut tokens, mut unread) = (Instant::now(), 0, Vec::new());
            let (batches, done, interrupt) =
                (lessons.batches(epoch)?, state.history.losses.len(), Deferred::begin());
            for (step, batch) in (epoch * per_epoch..).zip(&batches).filter(|(step, _)| *step >= done) {
                unread.push(self.step(&mut state, &objective, batch, step, epochs * per_epoch)?);
                tokens += batch.iter().map(|example| example.ids.len()).sum::<usize>();
                let due = interrupt.is_pending()
                    || saved.elapsed().as_secs_f64() >= self.settings.checkpoint_seconds;
                if self.device.is_cpu() || due || unread.len() == STEPS_UNREAD || (step + 1) % per_epoch == 0
                {
                    let loss = read_losses(std::mem::take(&mut unread), &mut state.history, checkpoint)?;
                    let speed = tokens as f64 / began.elapsed().as_secs_f64();
                    bar.set_message(format!(
                        "epoch {}/{epochs}, loss {loss:.3}, {speed:.0} tokens/s,",
                        epoch + 1
                    ));
                    bar.set_position(step as u64 + 1);
                }
                if due {
                    state.save(checkpoint)?;
                    saved = Instant::now();
                }
                if due && interrupt.is_pending() {
                    log::info(format_args!(
                        "train {name}: stopped after step {}; the next run carries on from there",
                        step + 1
                    ));
                    break;
                }
            }
            drop(interrupt);
            let speed = tokens as f64 / began.elapsed().as_secs_f64();
            let score =
                metrics::main_score(self.validation, &validate(self.task, &state.model, self.validation)?);
            state.history.scores.push(score);
            state.history.seconds.push(began.elapsed().as_secs_f64());
            if state.history.best_epoch() == Some(epoch + 1) {
                state.best.clear();
                for slot in objective.trained.iter().filter(|_| epoch + 1 < epochs) {
                    state.best.insert(*slot, ops::download(state.model.tensors[slot].clone())?);
                }
            }
            if epoch + 1 < epochs {
                state.save(checkpoint)?;
                saved = Instant::now();
            }
            let loss = state.history.losses[epoch * per_epoch..].iter().sum::<f32>() / per_epoch as f32;
            log::info(format_args!(
                "train {name}: epoch {}/{epochs}, loss {loss:.4}, validation {score:.4}, {speed:.0} tokens/s",
                epoch + 1
            ));
        }
        let State { model, mut best, history, .. } = state;
        for (slot, tensor) in model.tensors {
            if let std::collections::btree_map::Entry::Vacant(entry) = best.entry(slot) {
                entry.insert(ops::download(tensor)?);
            }
        }
        Ok((best, history))
    }

    /// Gives the loss and the gradients' norm, as [1, 2].
    fn step(
        &self,
        state: &mut State,
        objective: &Objective,
        batch: &[Example],
        step: usize,
        steps: usize,
    ) -> Result<Tensor<2>> {
        let (settings, (loss, gradients)) = (&self.settings, objective.gradients(&state.model, batch, step)?);
        let rates = |slot: Slot| {
            let rate = settings.rate_at(step, steps) * settings.share(&self.architecture, slot);
            (rate, if slot.is_vector() { 0.0 } else { settings.weight_decay })
        };
        let norm = state.optimizer.step(&mut state.model.tensors, gradients, settings.clip, step, rates)?;
        Ok(Tensor::cat(vec![loss, norm], 1))
    }
}

/// Adds the steps' losses to the history, and returns the last. It fails before a bad step can be saved.
fn read_losses(steps: Vec<Tensor<2>>, history: &mut History, checkpoint: &Path) -> Result<f32> {
    for step in ops::download(Tensor::cat(steps, 0))?.rows() {
        if !step.iter().all(|value| value.is_finite()) {
            let kept = if checkpoint.exists() {
                format!(", keeping {}", checkpoint.display())
            } else {
                String::new()
            };
            return Err(anyhow!(Diverged)
                .context(format!("training stopped at step {}{kept}", history.losses.len() + 1)));
        }
        history.losses.push(step[0]);
    }
    Ok(history.losses.last().copied().unwrap_or_default())
}

/// The replies under the constraint, with the rows shared out among the prompt formats.
pub fn validate(task: &Task, model: &Transformer, rows: &[Row]) -> Result<Vec<Reply>> {
    let (mut engine, formats) = (BurnEngine::new(model.clone()), task.spec.formats());
    let mut replies = vec![Reply::default(); rows.len()];
    for prompt in 0..formats {
        let texts: Vec<&str> =
            rows.iter().skip(prompt).step_by(formats).map(|row| row.text.as_str()).collect();
        let found = task.answer(&mut engine, &texts, Way { prompt, ..Way::FIRST })?;
        replies.iter_mut().skip(prompt).step_by(formats).zip(found).for_each(|(reply, found)| *reply = found);
    }
    Ok(replies)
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
