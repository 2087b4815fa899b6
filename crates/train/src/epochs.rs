//! One attempt at the epochs that remain. Epochs and steps count from 0, and in messages from 1.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use toolkit_runtime::head::interface::Validation;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::score::metrics;
use toolkit_store::interrupt::Deferred;
use toolkit_store::log;

use crate::batcher::Batcher;
use crate::checkpoint::{History, State};
use crate::device::Diverged;
use crate::finish::Calibration;
use crate::schedule::{Cut, Schedule};
use crate::training::{Clock, ENOUGH_VALIDATION, Training, validate};

/// A GPU's losses are read after this many steps, so that it is not made to wait in between.
const STEPS_UNREAD: usize = 16;
/// The pace is trusted once this share of the budget has been spent at it.
const PACE_SHOWN: f64 = 0.1;
/// From this validation score, further epochs have little to gain.
const SOLVED: f64 = 0.98;

/// The rows of each epoch.
pub struct Course<'a> {
    pub held_out: Batcher<'a>,
    /// With the validation rows among them, and the first epoch that takes those.
    pub all: Option<(Batcher<'a>, usize)>,
}

impl Course<'_> {
    fn joined(&self, epoch: usize) -> Option<&Batcher<'_>> {
        self.all.as_ref().filter(|(_, first)| epoch >= *first).map(|(batcher, _)| batcher)
    }

    fn of(&self, epoch: usize) -> &Batcher<'_> {
        self.joined(epoch).unwrap_or(&self.held_out)
    }
}

pub struct Epochs<'a> {
    training: &'a Training<'a>,
    course: &'a Course<'a>,
    checkpoint: &'a Path,
    state: State,
    planned_steps: usize,
    bar: ProgressBar,
    /// When the checkpoint was last written.
    saved: Instant,
    /// When this attempt began, and the steps that had been taken by then.
    began: (Instant, usize),
    /// By earlier runs that this one resumes.
    spent_before: f64,
}

impl<'a> Epochs<'a> {
    pub fn new(training: &'a Training, course: &'a Course, checkpoint: &'a Path, mut state: State) -> Self {
        let settings = &training.settings;
        let whole: usize = (0..settings.epochs).map(|epoch| course.of(epoch).steps_per_epoch()).sum();
        let planned_steps = whole.min(settings.steps.unwrap_or(usize::MAX));
        if let Clock::Replay(cuts) = &training.clock {
            state.history.cuts.clone_from(cuts);
        }
        let taken = state.history.losses.len();
        Self {
            training,
            course,
            checkpoint,
            planned_steps,
            bar: log::resumed_bar(format_args!("train {}", training.name), planned_steps, taken),
            saved: Instant::now(),
            began: (Instant::now(), taken),
            spent_before: state.history.spent,
            state,
        }
    }

    pub fn run(mut self) -> Result<(Weights, History)> {
        while self.first_step() < self.schedule().end() {
            self.bar.set_length(self.schedule().end() as u64);
            self.epoch()?;
        }
        self.state.finish()
    }

    fn schedule(&self) -> Schedule<'_> {
        Schedule { cuts: &self.state.history.cuts, ..self.training.settings.schedule(self.planned_steps) }
    }

    /// Of the epoch that is under way.
    fn first_step(&self) -> usize {
        self.state.history.epoch_ends.last().copied().unwrap_or_default()
    }

    fn epoch(&mut self) -> Result<()> {
        let name = self.training.name;
        let epoch = self.state.history.epoch_ends.len();
        let first_step = self.first_step();
        let began = Instant::now();
        let tokens = self.take_steps(epoch, began)?;
        let speed = tokens_per_second(tokens, began);
        self.state.history.epoch_ends.push(self.state.history.losses.len());

        let outcome = if self.training.has_seen_validation || self.course.joined(epoch).is_some() {
            "on every row".into()
        } else {
            format!("validation {:.4}", self.score(epoch)?)
        };
        self.state.history.seconds.push(began.elapsed().as_secs_f64());
        let losses = &self.state.history.losses[first_step..];
        let loss = losses.iter().sum::<f32>() / losses.len() as f32;
        let epochs = self.training.settings.epochs;
        let stops_early = self.stop_if_stalled();
        let is_solved = self.stop_if_solved();
        // An epoch that the log shows has been saved.
        if !self.is_over() {
            self.save()?;
        }
        log::info(format_args!(
            "train {name}: epoch {}/{epochs}, loss {loss:.4}, {outcome}, {speed:.0} tokens/s",
            epoch + 1
        ));
        if stops_early {
            let patience = self.training.settings.patience;
            log::info(format_args!(
                "train {name}: stopping early, after one more epoch: validation has not improved for {patience}"
            ));
        }
        if is_solved {
            log::info(format_args!(
                "train {name}: stopping early, after a quarter of an epoch: validation has reached {SOLVED}"
            ));
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.state.history.losses.len() >= self.schedule().end()
    }

    /// Scores the validation rows. If they are about to be trained on, this is the last chance to calibrate on them.
    fn score(&mut self, epoch: usize) -> Result<f64> {
        let Training { task, train, validation, .. } = *self.training;
        let model = self.state.learner.model();
        let score = if self.course.joined(epoch + 1).is_some() && !self.is_over() {
            let held_out = Validation {
                tokenizer: &task.tokenizer,
                load_engine: &|| model.engine(),
                rows: validation,
                foreign_weights: false,
                may_shift_bias: false,
            };
            self.state.history.calibration.insert(Calibration::new(task, train, held_out)?).score
        } else {
            metrics::main_score(validation, &validate(task, model, validation)?)
        };
        self.state.history.scores.push(score);
        if self.training.chooses_epoch() && self.state.history.best_epoch() == Some(epoch + 1) {
            self.state.best.clear();
            // The last epoch's weights stay in the model, and need no copy.
            if !self.is_over() {
                self.state.keep_as_best()?;
            }
        }
        Ok(score)
    }

    /// Returns whether it cut the schedule. The rate still comes down over one more epoch, which is where a stalled
    /// run has most left to gain.
    fn stop_if_stalled(&mut self) -> bool {
        let patience = self.training.settings.patience;
        let has_stalled = self.training.chooses_epoch()
            && patience > 0
            && self.state.history.epochs_without_gain() >= patience
            && self.first_step() > self.schedule().warmup_steps();
        has_stalled && self.end_within(self.course.held_out.steps_per_epoch())
    }

    /// Returns whether it cut the schedule.
    fn stop_if_solved(&mut self) -> bool {
        let is_solved = self.training.stops_when_solved
            && self.training.validation.len() >= ENOUGH_VALIDATION
            && self.state.history.scores.last().is_some_and(|score| *score >= SOLVED);
        is_solved && self.end_within(self.course.held_out.steps_per_epoch().div_ceil(4))
    }

    /// Brings the rate down over these steps, and returns whether that ends the schedule sooner.
    fn end_within(&mut self, steps: usize) -> bool {
        let at = self.first_step();
        let end = at + steps;
        let is_sooner = end < self.schedule().end() && !matches!(self.training.clock, Clock::Replay(_));
        if is_sooner {
            self.state.history.cuts.push(Cut { at, end });
        }
        is_sooner
    }

    /// Shortens the schedule if, at the pace so far, it would end after the budget.
    fn watch_clock(&mut self) {
        let Clock::Budget { began, seconds } = self.training.clock else { return };
        let (since, steps_before) = self.began;
        let at = self.state.history.losses.len();
        let left = seconds - self.spent_before - began.elapsed().as_secs_f64();
        let pace = since.elapsed().as_secs_f64() / (at - steps_before) as f64;
        let is_known = since.elapsed().as_secs_f64() >= PACE_SHOWN * seconds || left <= 0.0;
        // With a margin, so that one cut is enough.
        let end = at + (0.96 * left / pace).max(1.0) as usize;
        let planned_end = self.schedule().end();
        if is_known && (planned_end - at) as f64 * pace > left && end < planned_end {
            self.state.history.cuts.push(Cut { at, end });
            self.bar.set_length(end as u64);
            let name = self.training.name;
            log::info(format_args!(
                "train {name}: to end within `minutes`, the schedule is cut to {end} steps"
            ));
        }
    }

    /// Takes those of the epoch's steps that the history lacks, and returns the number of their tokens. An interrupt
    /// is held back until the step is over and saved, and takes effect as this returns.
    fn take_steps(&mut self, epoch: usize, began: Instant) -> Result<usize> {
        let training = self.training;
        let batches = self.course.of(epoch).batches(epoch)?;
        let first_step = self.first_step();
        let steps_taken = self.state.history.losses.len();
        let interrupt = Deferred::begin();
        let mut tokens = 0;
        let mut unread = 0;
        for (step, batch) in (first_step..).zip(&batches).filter(|(step, _)| *step >= steps_taken) {
            if step >= self.schedule().end() {
                break;
            }
            let rate = self.schedule().rate_at(step);
            self.state.learner.step(batch, step, rate)?;
            unread += 1;
            tokens += batch.iter().map(|example| example.ids.len()).sum::<usize>();
            let must_save = interrupt.is_pending()
                || self.saved.elapsed().as_secs_f64() >= training.settings.checkpoint_seconds;
            let ends_epoch = step + 1 == self.schedule().end().min(first_step + batches.len());
            if training.device.is_cpu() || must_save || unread == STEPS_UNREAD || ends_epoch {
                let loss = self.read_losses()?;
                unread = 0;
                self.watch_clock();
                let speed = tokens_per_second(tokens, began);
                let epochs = training.settings.epochs;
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
        if let Clock::Budget { began, .. } = self.training.clock {
            self.state.history.spent = self.spent_before + began.elapsed().as_secs_f64();
        }
        self.state.save(self.checkpoint)?;
        self.saved = Instant::now();
        Ok(())
    }
}

fn tokens_per_second(tokens: usize, since: Instant) -> f64 {
    tokens as f64 / since.elapsed().as_secs_f64()
}
