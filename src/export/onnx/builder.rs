//! What every part of a model's graph is built from, and the values that the parts share.

use std::collections::BTreeMap;

use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::trained::Model;

use super::graph::Graph;
use crate::export::scheme::QuantOverrides;

#[derive(Clone, Copy)]
pub enum Precision<'a> {
    F32,
    Int8 { reduce_range: bool, overrides: &'a QuantOverrides },
}

pub struct Builder<'a> {
    pub graph: Graph,
    pub model: &'a Model,
    pub arch: &'a Architecture,
    pub precision: Precision<'a>,
    /// The values that [`Self::once`] has built.
    shared: BTreeMap<String, String>,
}

impl<'a> Builder<'a> {
    pub fn new(model: &'a Model, precision: Precision<'a>) -> Self {
        Self { graph: Graph::default(), model, arch: &model.architecture, precision, shared: BTreeMap::new() }
    }

    /// Builds a value once, however many layers ask for it.
    pub fn once(&mut self, key: &str, build: impl FnOnce(&mut Self) -> String) -> String {
        if let Some(value) = self.shared.get(key) {
            return value.clone();
        }
        let value = build(self);
        self.shared.insert(key.into(), value.clone());
        value
    }
}
