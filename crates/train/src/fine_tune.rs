//! The training loop, for every head and device.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::error::contain_panic;
use toolkit_runtime::example::Example;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics;
use toolkit_runtime::task::Task;
use toolkit_store::interrupt::Deferred;
use toolkit_store::log;

use crate::adapters;
use crate::batcher::Batcher;
use crate::checkpoint::{History, State};
use crate::device::{Diverged, OutOfMemory, StepLimits, TrainDevice, classify};
use crate::learner::{Rates, Setup};
use crate::model::dropout;
use crate::model::inference::Inference;
use crate::objective::Objective;
use crate::options::Precision;
use crate::settings::Settings;
use crate::teacher::Teacher;

/// A GPU's losses are read after this many steps, so that it is not made to wait in between.
const STEPS_UNREAD: usize = 16;
/// The most validation rows that a trial is judged on.
const TRIAL_ROWS: usize = 256;

type Starter<'a> = dyn Fn(&Architecture) -> Result<Weights> + 'a;

pub struct Training<'a> {
    pub name: &'a str,
    pub task: &'a Task,
    pub train: &'a [Row],
    pub validation: &'a [Row],
    pub settings: Settings,
    pub device: &'a TrainDevice,
    pub architecture: Architecture,
    /// For each twin token, its word; see `decode::answer_tokens`.
    pub opened: Arc<[usize]>,
    /// Gives the weights to start from. A GPU that runs out of memory asks again.
    pub start: Box<Starter<'a>>,
}

pub struct Trained {
    pub weights: Weights,
    pub history: History,
    pub limits: StepLimits,
    pub unlabelled_used: usize,
}

impl Training<'_> {
    /// Gives the best epoch's weights. `checkpoint` is written as training goes, and resumed from if it is there.
    pub fn run(self, teacher: Option<Teacher>, checkpoint: &Path) -> Result<Trained> {
        let batcher = Batcher::new(self.task, self.train, &self.settings, teacher.as_ref())?;
        let attempt = |limits: StepLimits| self.epochs(&batcher, limits, checkpoint);
        let ((mut weights, history), limits) = self.with_fallbacks(attempt)?;
        adapters::merge(&mut weights, &self.opened)?;
        Ok(Trained { weights, history, limits, unlabelled_used: batcher.unlabelled_used() })
    }

    /// The loss on some validation rows after a sixteenth of the steps, by which cuts of a base are compared.
    pub fn trial(&self) -> Result<f32> {
        let batcher = Batcher::new(self.task, self.train, &self.settings, None)?;
        let batches = batcher.batches(0)?;
        let steps = (batcher.steps_per_epoch() * self.settings.epochs / 16).clamp(10, 100);
        let rows = self.validation.iter().step_by(self.validation.len().div_ceil(TRIAL_ROWS));
        let held_out: Vec<Example> =
            rows.flat_map(|row| self.task.examples(row, 0).unwrap_or_default()).collect();
        let attempt = |limits: StepLimits| {
            let mut learner = self.begin(&batcher, limits)?.learner;
            for (step, batch) in batches.iter().cycle().take(steps).enumerate() {
                learner.step(batch, step, self.settings.rate_at(step, steps))?;
            }
            let loss = learner.loss(if held_out.is_empty() { &batches[0] } else { &held_out })?;
            // In f32, a loss that is not finite speaks against the cut itself.
            if loss.is_finite() || limits.precision == Precision::F32 {
                Ok(loss)
            } else {
                Err(Diverged.into())
            }
        };
        let (loss, _) = self.with_fallbacks(attempt)?;
        Ok(loss)
    }

    /// Tries again within narrower limits, for as long as the device has any to offer.
    fn with_fallbacks<T>(&self, attempt: impl Fn(StepLimits) -> Result<T>) -> Result<(T, StepLimits)> {
        keep_freed_memory();
        let mut limits =
            StepLimits { pass_tokens: self.settings.micro_batch, precision: self.device.precision };
        loop {
            let error = match contain_panic(|| attempt(limits)) {
                Ok(result) => return Ok((result, limits)),
                Err(error) if self.device.is_cpu() => return Err(error),
                Err(error) => classify(error),
            };
            let Some(next) = self.device.fall_back(limits, &error) else {
                let advice = "even one row at a time does not fit; keep fewer `layers`, or set `lora` or device = \"cpu\"";
                return Err(if error.is::<OutOfMemory>() { error.context(advice) } else { error });
            };
            log::warn(format_args!("train {}: {error:#}; carrying on with {next}", self.name));
            limits = next;
        }
    }

    fn begin(&self, batcher: &Batcher, limits: StepLimits) -> Result<State> {
        let arch = &self.architecture;
        let settings = &self.settings;
        let mut weights = (self.start)(arch)?;
        adapters::attach(arch, &mut weights, self.opened.len(), settings);
        let rates = |param: &ParamId| {
            let weight_decay = if param.is_vector() { 0.0 } else { settings.weight_decay };
            (*param, Rates { share: settings.share(arch, *param), weight_decay })
        };
        let setup = Setup {
            architecture: arch.clone(),
            trained: weights.keys().map(rates).filter(|(_, rates)| rates.share > 0.0).collect(),
            weights,
            opened: self.opened.clone(),
            objective: Objective {
                smoothing: settings.label_smoothing as f32,
                class_weights: batcher.class_weights(),
                pass_tokens: limits.pass_tokens,
            },
            masks: (settings.dropout > 0.0)
                .then(|| dropout::masks(settings.dropout, arch.hidden_size, settings.seed)),
            clip: settings.clip,
        };
        Ok(State::new(setup, |setup| self.device.learner(setup, limits.precision)))
    }

    fn epochs(&self, batcher: &Batcher, limits: StepLimits, checkpoint: &Path) -> Result<(Weights, History)> {
        let mut state = self.begin(batcher, limits)?;
        if checkpoint.exists() {
            self.resume(&mut state, checkpoint);
        }
        let steps = self.settings.epochs * batcher.steps_per_epoch();
        let steps_taken = state.history.losses.len();
        let bar = log::bar(format_args!("train {}", self.name), steps).with_position(steps_taken as u64);
        bar.reset_eta();

        let remaining = state.history.scores.len()..self.settings.epochs;
        let mut run = Run { training: self, batcher, checkpoint, state, bar, saved: Instant::now() };
        for epoch in remaining {
            run.epoch(epoch)?;
        }
        run.state.finish()
    }

    fn resume(&self, state: &mut State, checkpoint: &Path) {
        let name = self.name;
        match state.restore(checkpoint) {
            Ok(()) => {
                log::info(format_args!("train {name}: resuming after step {}", state.history.losses.len()))
            }
            Err(error) => log::warn(format_args!("train {name}: starting over: {error:#}")),
        }
    }
}

/// One attempt at the epochs that remain. Epochs and steps count from 0, and in messages from 1.
struct Run<'a> {
    training: &'a Training<'a>,
    batcher: &'a Batcher<'a>,
    checkpoint: &'a Path,
    state: State,
    bar: ProgressBar,
    /// When the checkpoint was last written.
    saved: Instant,
}

impl Run<'_> {
    fn epoch(&mut self, epoch: usize) -> Result<()> {
        let Training { name, task, validation, .. } = *self.training;
        let epochs = self.training.settings.epochs;
        let is_last = epoch + 1 == epochs;
        let began = Instant::now();
        let tokens = self.take_steps(epoch, began)?;
        let speed = tokens_per_second(tokens, began);

        let predictions = validate(task, self.state.learner.model(), validation)?;
        let score = metrics::main_score(validation, &predictions);
        self.state.history.scores.push(score);
        self.state.history.seconds.push(began.elapsed().as_secs_f64());
        if self.state.history.best_epoch() == Some(epoch + 1) {
            self.state.best.clear();
            // The last epoch's weights stay in the model, and need no copy.
            if !is_last {
                self.state.keep_as_best()?;
            }
        }
        if !is_last {
            self.save()?;
        }

        let per_epoch = self.batcher.steps_per_epoch();
        let loss = self.state.history.losses[epoch * per_epoch..].iter().sum::<f32>() / per_epoch as f32;
        log::info(format_args!(
            "train {name}: epoch {}/{epochs}, loss {loss:.4}, validation {score:.4}, {speed:.0} tokens/s",
            epoch + 1
        ));
        Ok(())
    }

    /// Takes those of the epoch's steps that the history lacks, and returns the number of their tokens. An interrupt
    /// is held back until the step is over and saved, and takes effect as this returns.
    fn take_steps(&mut self, epoch: usize, began: Instant) -> Result<usize> {
        let training = self.training;
        let epochs = training.settings.epochs;
        let per_epoch = self.batcher.steps_per_epoch();
        let batches = self.batcher.batches(epoch)?;
        let steps_taken = self.state.history.losses.len();
        let interrupt = Deferred::begin();
        let mut tokens = 0;
        let mut unread = 0;
        for (step, batch) in (epoch * per_epoch..).zip(&batches).filter(|(step, _)| *step >= steps_taken) {
            self.state.learner.step(batch, step, training.settings.rate_at(step, epochs * per_epoch))?;
            unread += 1;
            tokens += batch.iter().map(|example| example.ids.len()).sum::<usize>();
            let must_save = interrupt.is_pending()
                || self.saved.elapsed().as_secs_f64() >= training.settings.checkpoint_seconds;
            let ends_epoch = (step + 1) % per_epoch == 0;
            if training.device.is_cpu() || must_save || unread == STEPS_UNREAD || ends_epoch {
                let loss = self.read_losses()?;
                unread = 0;
                let speed = tokens_per_second(tokens, began);
                self.bar.set_message(format!(
                    "epoch {}/{epochs}, loss {loss:.3}, {speed:.0} tokens/s,",
                    epoch + 1
                ));
                self.bar.set_position(step as u64 + 1);
            }
            if must_save {
                self.save()?;
                if interrupt.is_pending() {
                    log::info(format_args!(
                        "train {}: stopped after step {}; the next run carries on from there",
                        training.name,
                        step + 1
                    ));
                    break;
                }
            }
        }
        drop(interrupt);
        Ok(tokens)
    }

    /// Adds the steps' losses to the history, and returns the last. It fails before a bad step can be saved.
    fn read_losses(&mut self) -> Result<f32> {
        let losses = &mut self.state.history.losses;
        for step in self.state.learner.read_steps()? {
            if !step.loss.is_finite() || !step.gradient_norm.is_finite() {
                let mut message = format!("training stopped at step {}", losses.len() + 1);
                if self.checkpoint.exists() {
                    message += &format!(", keeping {}", self.checkpoint.display());
                }
                return Err(anyhow!(Diverged).context(message));
            }
            losses.push(step.loss);
        }
        Ok(losses.last().copied().unwrap_or_default())
    }

    fn save(&mut self) -> Result<()> {
        self.state.save(self.checkpoint)?;
        self.saved = Instant::now();
        Ok(())
    }
}

fn tokens_per_second(tokens: usize, since: Instant) -> f64 {
    tokens as f64 / since.elapsed().as_secs_f64()
}

/// The predictions under the constraint, with the rows shared out among the prompt formats.
pub fn validate(task: &Task, model: &dyn Inference, rows: &[Row]) -> Result<Vec<Prediction>> {
    let mut engine = model.engine();
    let formats = task.head.formats();
    let mut predictions = vec![Prediction::default(); rows.len()];
    for prompt in 0..formats {
        let texts: Vec<&str> =
            rows.iter().skip(prompt).step_by(formats).map(|row| row.text.as_str()).collect();
        let found =
            task.predict(engine.as_mut(), &texts, DecodeOptions { prompt, ..DecodeOptions::FIRST })?;
        for (prediction, found) in predictions.iter_mut().skip(prompt).step_by(formats).zip(found) {
            *prediction = found;
        }
    }
    Ok(predictions)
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
