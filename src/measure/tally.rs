//! What a model's answers look like in sum. Those in service are held against those of `validate`, to show drift.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::prediction::Prediction;

/// The upper ends of the bins that scores are counted in.
pub const SCORE_BINS: [f64; 8] = [0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0];

/// Counts of rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub rows: usize,
    /// That were given each label or field.
    pub labels: BTreeMap<String, usize>,
    pub abstained: usize,
    pub truncated: usize,
    /// With a score up to 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99 and 1.
    pub scores: [usize; SCORE_BINS.len()],
    pub score_sum: f64,
}

impl Tally {
    pub fn of(predictions: &[Prediction]) -> Self {
        let mut tally = Self::default();
        for prediction in predictions {
            tally.add(prediction);
        }
        tally
    }

    pub fn add(&mut self, prediction: &Prediction) {
        self.rows += 1;
        self.abstained += usize::from(prediction.withholds_answer());
        self.truncated += usize::from(prediction.truncated);
        let mut items = prediction.given().map(|answer| answer.items()).unwrap_or_default();
        items.dedup_by_key(|(name, _)| *name);
        for (name, _) in items {
            *self.labels.entry(name.into()).or_default() += 1;
        }
        if let Some(score) = prediction.confidence {
            self.score_sum += score;
            for (count, end) in self.scores.iter_mut().zip(SCORE_BINS) {
                *count += usize::from(score.min(1.0) <= end);
            }
        }
    }

    /// The rows that have a score.
    pub fn scored(&self) -> usize {
        self.scores[SCORE_BINS.len() - 1]
    }
}
