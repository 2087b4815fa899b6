//! All that a run needs to carry on, in one file, so that it is replaced whole or not at all.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::optimizer::AdamW;
use crate::model::{TensorFile, Tensors, Transformer, Weights, ops, write_tensors};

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
        (1..).zip(&self.scores).max_by(|a, b| a.1.total_cmp(b.1)).map(|(epoch, _)| epoch)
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
        let live = || {
            sets.iter()
                .flat_map(|(name, set)| self.optimizer.first.keys().map(move |slot| (name, slot, &set[slot])))
        };
        let shapes = live().map(|(name, slot, tensor)| (format!("{name}/{slot}"), tensor.dims().to_vec()));
        let shapes = shapes
            .chain(self.best.iter().map(|(slot, matrix)| (format!("best/{slot}"), matrix.shape().to_vec())));
        let values = live()
            .map(|(_, _, tensor)| ops::download(tensor.clone()))
            .chain(self.best.values().cloned().map(Ok));
        write_tensors(path, shapes.collect(), ("history", serde_json::to_string(&self.history)?), values)
    }

    /// Leaves `self` as it is if the file cannot be read.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let file = TensorFile::open(path)?;
        let history: History =
            serde_json::from_str(file.note("history").context("the checkpoint has no history")?)?;
        let read = |set: &str| -> Result<Weights> {
            self.optimizer
                .first
                .iter()
                .map(|(slot, like)| Ok((*slot, file.matrix(&format!("{set}/{slot}"), like.dims())?)))
                .collect()
        };
        let upload = |set| -> Result<Tensors> {
            Ok(read(set)?
                .into_iter()
                .map(|(slot, matrix)| (slot, ops::upload(matrix, &self.model.device)))
                .collect())
        };
        let (now, optimizer) = (upload("now")?, AdamW { first: upload("first")?, second: upload("second")? });
        self.best = if history.scores.is_empty() { Weights::new() } else { read("best")? };
        self.model.tensors.extend(now);
        (self.optimizer, self.history) = (optimizer, history);
        Ok(())
    }
}
