//! Stands in for `gpu` in a build without that feature, where no GPU is ever found.

use anyhow::Result;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::weights::Weights;

use crate::learner::{Learner, Setup};
use crate::model::inference::Inference;
use crate::options::Precision;

#[derive(Clone)]
pub enum Gpu {}

pub fn count() -> usize {
    0
}

pub fn open(_software: bool) -> Result<Option<Gpu>> {
    Ok(None)
}

impl Gpu {
    pub fn name(&self) -> &str {
        match *self {}
    }

    pub fn supports(&self, _precision: Precision) -> bool {
        match *self {}
    }

    pub fn has_tensor_cores(&self, _precision: Precision) -> bool {
        match *self {}
    }

    pub fn load(&self, _architecture: &Architecture, _weights: Weights) -> Box<dyn Inference> {
        match *self {}
    }

    pub fn learner(&self, _setup: Setup, _precision: Precision) -> Box<dyn Learner> {
        match *self {}
    }

    pub fn release_memory(&self) {}
}
