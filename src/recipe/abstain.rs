//! A model's `abstain`: when no label or value is given.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const USUAL_CONFIDENCE: f64 = 0.9;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a score, or a table with `score`, `novelty`, `accuracy` or `confidence`"
)]
pub enum Abstain {
    /// Below this score.
    Score(f64),
    /// Below this `score`, or above this `novelty`.
    Limits {
        score: Option<f64>,
        novelty: Option<f64>,
        /// In place of `score`: that of the rows which are answered.
        #[serde(skip_serializing_if = "Option::is_none")]
        accuracy: Option<f64>,
        /// With which `accuracy` holds.
        #[serde(skip_serializing_if = "Option::is_none")]
        confidence: Option<f64>,
    },
}

/// How accurate the answered rows are to be, and how surely.
#[derive(Clone, Copy)]
pub struct Promise {
    pub accuracy: f64,
    pub confidence: f64,
}

impl Abstain {
    pub fn score(self) -> Option<f64> {
        match self {
            Self::Score(score) => Some(score),
            Self::Limits { score, .. } => score,
        }
    }

    pub fn novelty(self) -> Option<f64> {
        match self {
            Self::Score(_) => None,
            Self::Limits { novelty, .. } => novelty,
        }
    }

    pub fn promise(self) -> Option<Promise> {
        let Self::Limits { accuracy, confidence, .. } = self else { return None };
        Some(Promise { accuracy: accuracy?, confidence: confidence.unwrap_or(USUAL_CONFIDENCE) })
    }
}
