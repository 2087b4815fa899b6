//! What a step is called: one phase, applied to one task, model or artifact.

use std::fmt;

use serde::{Deserialize, Serialize};

// In the order that they run. The spellings name folders under `work/`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Prepare,
    Train,
    Evaluate,
    Export,
    Validate,
    Calibrate,
    Stage,
}

impl Phase {
    pub fn of(self, name: impl fmt::Display) -> StepId {
        StepId { phase: self, name: name.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId {
    pub phase: Phase,
    pub name: String,
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.phase, self.name)
    }
}
