//! Runs a training, for every head and device, and tries again if a GPU fails.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::error::contain_panic;
use toolkit_runtime::example::Example;
use toolkit_runtime::model::weights::Weights;
use toolkit_store::log;

use crate::adapters;
use crate::batcher::Batcher;
use crate::checkpoint::{History, State};
use crate::device::{Diverged, OutOfMemory, StepLimits, classify};
use crate::epochs::{Course, Epochs};
use crate::learner::keep_freed_memory;
use crate::options::Precision;
use crate::teacher::TeacherAnswers;
use crate::training::Training;

/// The most validation rows that a trial is judged on.
const TRIAL_ROWS: usize = 256;

pub struct Trained {
    pub weights: Weights,
    pub history: History,
    pub limits: StepLimits,
    pub unlabelled_used: usize,
}

impl Training<'_> {
    /// Gives the best epoch's weights, or the last's. `checkpoint` is written as training goes, and resumed from if it is there.
    pub fn run(self, teacher: Option<TeacherAnswers>, checkpoint: &Path) -> Result<Trained> {
        let epochs = self.settings.epochs;
        let joins = !self.spare.is_empty() && epochs > 1;
        let all_rows = if joins { [self.train, self.spare].concat() } else { Vec::new() };
        let mut course = Course { held_out: Batcher::new(&self, self.train, teacher.as_ref()), all: None };
        if joins {
            course.all = Some((Batcher::new(&self, &all_rows, teacher.as_ref()), epochs / 2));
        }
        let batcher = &course.held_out;
        let attempt = |limits: StepLimits| {
            let mut state = self.begin(batcher, limits)?;
            if checkpoint.exists() {
                self.resume(&mut state, checkpoint);
            }
            Epochs::new(&self, &course, checkpoint, state).run()
        };
        let ((mut weights, history), limits) = self.with_fallbacks(attempt)?;
        adapters::merge(&mut weights, &self.opened)?;
        Ok(Trained { weights, history, limits, unlabelled_used: batcher.unlabelled_used() })
    }

    /// The loss on some validation rows after a sixteenth of the steps, by which cuts of a base are compared.
    pub fn trial(&self) -> Result<f32> {
        let batcher = Batcher::new(self, self.train, None);
        let batches = batcher.batches(0)?;
        let steps = (batcher.steps_per_epoch() * self.settings.epochs / 16).clamp(10, 100);
        let rows = self.validation.iter().step_by(self.validation.len().div_ceil(TRIAL_ROWS));
        let held_out: Vec<Example> =
            rows.flat_map(|row| self.task.examples(row, 0).unwrap_or_default()).collect();
        let attempt = |limits: StepLimits| {
            let mut learner = self.begin(&batcher, limits)?.learner;
            for (step, batch) in batches.iter().cycle().take(steps).enumerate() {
                learner.step(batch, step, self.settings.schedule(steps).rate_at(step))?;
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
        let mut setup = self.settings.setup(arch, (self.start)(arch)?, self.opened.clone(), limits);
        setup.objective.class_weights = batcher.class_weights();
        Ok(State::new(setup, |setup| self.device.learner(setup, limits.precision)))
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
