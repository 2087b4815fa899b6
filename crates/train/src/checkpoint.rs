//! All that a run needs to carry on, in one file, so that it is replaced whole or not at all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::weights::{TensorFile, Weights};
use toolkit_store::checkpoint::write_tensors;

use crate::finish::Calibration;
use crate::learner::{Learner, LossScale, Setup, Slot};
use crate::schedule::Cut;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The loss of each step taken.
    pub losses: Vec<f32>,
    /// The steps that had been taken at the end of each epoch.
    #[serde(default)]
    pub epoch_ends: Vec<usize>,
    /// The validation score after each epoch, for as long as those rows are held out.
    pub scores: Vec<f64>,
    /// Where the schedule was shortened.
    #[serde(default)]
    pub cuts: Vec<Cut>,
    /// From just before the validation rows joined training, if they did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<Calibration>,
    /// The seconds of a time budget that are gone.
    #[serde(rename = "spent_seconds", default)]
    pub spent: f64,
    /// The seconds that each epoch took, validation included. A resumed one counts only its last part.
    pub seconds: Vec<f64>,
    /// After the last step, in f16.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss_scale: Option<LossScale>,
}

impl History {
    /// Counts from 1. Of equal epochs the later wins, having had more training.
    pub fn best_epoch(&self) -> Option<usize> {
        (1..).zip(&self.scores).max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(epoch, _)| epoch)
    }

    pub fn last_epoch(&self) -> Option<usize> {
        Some(self.epoch_ends.len()).filter(|count| *count > 0)
    }

    /// A model that has nothing right yet has not begun to learn, and so has not stopped.
    pub fn epochs_without_gain(&self) -> usize {
        let best = self.scores.iter().copied().fold(0.0, f64::max);
        let since_best = self.scores.iter().skip_while(|score| **score < best).skip(1);
        if best > 0.0 { since_best.count() } else { 0 }
    }

    /// What the last epoch added to the best score before it.
    pub fn last_gain(&self) -> Option<f64> {
        let (last, earlier) = self.scores.split_last()?;
        Some(last - earlier.iter().copied().reduce(f64::max)?)
    }
}

pub struct State {
    pub learner: Box<dyn Learner>,
    params: Vec<ParamId>,
    /// With their shapes.
    trained: BTreeMap<ParamId, [usize; 2]>,
    /// The trained weights of the best epoch so far, unless that is the last.
    pub best: Weights,
    pub history: History,
}

impl State {
    pub fn new(setup: Setup, learner: impl FnOnce(Setup) -> Box<dyn Learner>) -> Self {
        let shape = |param: &ParamId| (*param, setup.weights[param].dim().into());
        Self {
            params: setup.weights.keys().copied().collect(),
            trained: setup.trained.keys().map(shape).collect(),
            learner: learner(setup),
            best: Weights::new(),
            history: History::default(),
        }
    }

    pub fn keep_as_best(&mut self) -> Result<()> {
        for param in self.trained.keys() {
            self.best.insert(*param, self.learner.read(Slot::Weight, *param)?);
        }
        Ok(())
    }

    /// Frozen weights are left out: the base has them.
    pub fn save(&mut self, path: &Path) -> Result<()> {
        self.history.loss_scale = self.learner.loss_scale()?;
        let mut shapes = Vec::new();
        let mut on_device = Vec::new();
        for slot in Slot::ALL {
            for (param, shape) in &self.trained {
                shapes.push((format!("{slot}/{param}"), shape.to_vec()));
                on_device.push((slot, *param));
            }
        }
        for (param, matrix) in &self.best {
            shapes.push((format!("best/{param}"), matrix.shape().to_vec()));
        }
        let read = on_device.into_iter().map(|(slot, param)| self.learner.read(slot, param));
        let values = read.chain(self.best.values().cloned().map(Ok));
        write_tensors(path, shapes, ("history", serde_json::to_string(&self.history)?), values)
    }

    /// Leaves `self` as it is if the file cannot be read.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let file = TensorFile::open(path)?;
        let history = file.note("history").context("the checkpoint has no history")?;
        let history: History = serde_json::from_str(history)?;
        let mut sets = Vec::new();
        for slot in Slot::ALL {
            sets.push((slot, self.read_set(&file, &slot.to_string())?));
        }
        let has_best = file.names().iter().any(|name| name.starts_with("best/"));
        let best = if has_best { self.read_set(&file, "best")? } else { Weights::new() };

        for (slot, set) in sets {
            for (param, matrix) in set {
                self.learner.write(slot, param, matrix);
            }
        }
        if let Some(scale) = history.loss_scale {
            self.learner.set_loss_scale(scale);
        }
        self.best = best;
        self.history = history;
        Ok(())
    }

    /// A matrix for each trained parameter.
    fn read_set(&self, file: &TensorFile, set: &str) -> Result<Weights> {
        let mut weights = Weights::new();
        for (param, shape) in &self.trained {
            weights.insert(*param, file.matrix(&format!("{set}/{param}"), *shape)?);
        }
        Ok(weights)
    }

    /// Every weight as it was after the best epoch, and the history.
    pub fn finish(self) -> Result<(Weights, History)> {
        let Self { learner, params, mut best, mut history, .. } = self;
        history.loss_scale = learner.loss_scale()?;
        for param in params {
            if let Entry::Vacant(entry) = best.entry(param) {
                entry.insert(learner.read(Slot::Weight, param)?);
            }
        }
        Ok((best, history))
    }
}
