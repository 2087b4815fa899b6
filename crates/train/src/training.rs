//! All that one training is made of.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::task::Task;

use crate::device::TrainDevice;
use crate::model::inference::Inference;
use crate::schedule::Cut;
use crate::settings::Settings;
use crate::vocabulary::Fragments;

/// Between epochs, fewer validation rows than this show more noise than difference.
pub const ENOUGH_VALIDATION: usize = 200;

type Starter<'a> = dyn Fn(&Architecture) -> Result<Weights> + 'a;

pub struct Training<'a> {
    pub name: &'a str,
    pub task: &'a Task,
    pub train: &'a [Row],
    pub validation: &'a [Row],
    /// Those of the validation rows that may be trained on, once half of the epochs are over.
    pub spare: &'a [Row],
    /// Whether they are among `train` from the start, so that a score on them would say nothing.
    pub has_seen_validation: bool,
    /// Whatever validation says.
    pub keeps_last_epoch: bool,
    /// Whether it may end as soon as validation is nearly all right.
    pub stops_when_solved: bool,
    pub settings: Settings,
    pub clock: Clock,
    pub device: &'a TrainDevice,
    pub architecture: Architecture,
    /// For each twin token, its word; see `decode::answer_tokens`.
    pub opened: Arc<[usize]>,
    pub fragments: Option<&'a Fragments>,
    /// Gives the weights to start from. A GPU that runs out of memory asks again.
    pub start: Box<Starter<'a>>,
}

/// What may end the schedule before its time.
pub enum Clock {
    Unlimited,
    /// The last step must be over this many seconds after `began`.
    Budget {
        began: Instant,
        seconds: f64,
    },
    /// As an earlier run was cut.
    Replay(Vec<Cut>),
}

impl Training<'_> {
    /// Whether the best epoch on validation is kept, rather than the last.
    pub fn chooses_epoch(&self) -> bool {
        self.validation.len() >= ENOUGH_VALIDATION && !self.has_seen_validation && !self.keeps_last_epoch
    }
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
