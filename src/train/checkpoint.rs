//! All that a run needs to carry on, in one file, so that it is replaced whole or not at all.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::optimizer::AdamW;
use crate::model::{TensorFile, Transformer, Weights, write_tensors};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The loss of each step taken.
    pub losses: Vec<f32>,
    /// The validation score after each epoch.
    pub scores: Vec<f64>,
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
    /// The weights of the best epoch so far.
    pub best: Weights,
    pub history: History,
}

impl State {
    pub fn save(&self, path: &Path) -> Result<()> {
        let [now, first, second] =
            [&self.model.tensors, &self.optimizer.first, &self.optimizer.second].map(Transformer::download);
        let (now, first, second) = (now?, first?, second?);
        let finite = [&now, &first, &second]
            .iter()
            .flat_map(|set| set.values())
            .flatten()
            .all(|value| value.is_finite());
        anyhow::ensure!(finite, "training diverged: the weights are not finite; lower `learning_rate`");
        let sets = [("now/", &now), ("first/", &first), ("second/", &second), ("best/", &self.best)];
        write_tensors(path, &sets, ("history", serde_json::to_string(&self.history)?))
    }

    /// Leaves `self` as it is if the file cannot be read.
    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let (file, Transformer { architecture, device, .. }) = (TensorFile::open(path)?, &self.model);
        let read = |prefix: &str| -> Result<Weights> {
            architecture
                .slots()
                .map(|slot| Ok((slot, file.matrix(&format!("{prefix}{slot}"), architecture.shape(slot))?)))
                .collect()
        };
        let upload = |prefix| read(prefix).map(|weights| Transformer::upload(&weights, device));
        *self = Self {
            model: Transformer { tensors: upload("now/")?, ..self.model.clone() },
            optimizer: AdamW { first: upload("first/")?, second: upload("second/")? },
            best: read("best/")?,
            history: serde_json::from_str(file.note("history").context("the checkpoint has no history")?)?,
        };
        Ok(())
    }
}
