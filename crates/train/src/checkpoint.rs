//! All that a run needs to carry on, in one file, so that it is replaced whole or not at all.

use std::collections::btree_map::Entry;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_runtime::model::weights::{TensorFile, Weights};
use toolkit_store::checkpoint::write_tensors;

use crate::model::ops::{download, upload};
use crate::model::transformer::{Tensors, Transformer};
use crate::optimizer::AdamW;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The loss of each step taken.
    pub losses: Vec<f32>,
    /// The validation score after each epoch.
    pub scores: Vec<f64>,
    /// The seconds that each epoch took, validation included. A resumed one counts only its last part.
    pub seconds: Vec<f64>,
}

impl History {
    /// Counts from 1. Of equal epochs the later wins, having had more training.
    pub fn best_epoch(&self) -> Option<usize> {
        (1..).zip(&self.scores).max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(epoch, _)| epoch)
    }
}

pub struct State {
    pub model: Transformer,
    pub optimizer: AdamW,
    /// The trained weights of the best epoch so far, unless that is the last.
    pub best: Weights,
    pub history: History,
}

impl State {
    /// Frozen weights are left out: the base has them.
    pub fn save(&self, path: &Path) -> Result<()> {
        let sets = [
            ("now", &self.model.tensors),
            ("first", &self.optimizer.first),
            ("second", &self.optimizer.second),
        ];
        let mut shapes = Vec::new();
        let mut on_device = Vec::new();
        for (set, tensors) in sets {
            for param in self.optimizer.first.keys() {
                let tensor = &tensors[param];
                shapes.push((format!("{set}/{param}"), tensor.dims().to_vec()));
                on_device.push(tensor.clone());
            }
        }
        for (param, matrix) in &self.best {
            shapes.push((format!("best/{param}"), matrix.shape().to_vec()));
        }
        let values = on_device.into_iter().map(download).chain(self.best.values().cloned().map(Ok));
        write_tensors(path, shapes, ("history", serde_json::to_string(&self.history)?), values)
    }

    /// Leaves `self` as it is if the file cannot be read.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let file = TensorFile::open(path)?;
        let history = file.note("history").context("the checkpoint has no history")?;
        let history: History = serde_json::from_str(history)?;
        let now = self.upload_set(&file, "now")?;
        let first = self.upload_set(&file, "first")?;
        let second = self.upload_set(&file, "second")?;
        let best = if history.scores.is_empty() { Weights::new() } else { self.read_set(&file, "best")? };

        self.model.tensors.extend(now);
        self.optimizer = AdamW { first, second };
        self.best = best;
        self.history = history;
        Ok(())
    }

    /// A matrix for each trained parameter.
    fn read_set(&self, file: &TensorFile, set: &str) -> Result<Weights> {
        let mut weights = Weights::new();
        for (param, tensor) in &self.optimizer.first {
            weights.insert(*param, file.matrix(&format!("{set}/{param}"), tensor.dims())?);
        }
        Ok(weights)
    }

    fn upload_set(&self, file: &TensorFile, set: &str) -> Result<Tensors> {
        let weights = self.read_set(file, set)?;
        Ok(weights.into_iter().map(|(param, matrix)| (param, upload(matrix, &self.model.device))).collect())
    }

    /// Every weight as it was after the best epoch, and the history.
    pub fn finish(self) -> Result<(Weights, History)> {
        let Self { model, mut best, history, .. } = self;
        for (param, tensor) in model.tensors {
            if let Entry::Vacant(entry) = best.entry(param) {
                entry.insert(download(tensor)?);
            }
        }
        Ok((best, history))
    }
}
