//! The length, depth and epochs that a training follows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::schedule::Cut;

/// What was chosen to fit a budget. It is kept, so that a rerun repeats it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub max_length: usize,
    /// How many layers are kept, from the first.
    pub layers: usize,
    pub epochs: usize,
    /// Where the last epoch is not whole.
    pub steps: Option<usize>,
    /// What the clock made of the schedule, once a run has finished.
    pub cuts: Option<Vec<Cut>>,
}

/// As the keys of a recipe that would train in the same way.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { max_length, layers, epochs, steps, .. } = self;
        write!(f, "max_length = {max_length}, {layers} layers, epochs = {epochs}")?;
        match steps {
            Some(steps) => write!(f, ", steps = {steps}"),
            None => Ok(()),
        }
    }
}
