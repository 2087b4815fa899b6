//! A recipe's tables of gates: a limit for each metric.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::metric::Metric;

pub type Gates = BTreeMap<Metric, Limit>;

/// The gates as a recipe spells them, under any names.
pub(super) type WrittenGates = BTreeMap<String, Limit>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a limit such as { min = 0.9 } or { max = 50 }")]
pub struct Limit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}

impl Limit {
    pub fn at_most(max: f64) -> Self {
        Self { min: None, max: Some(max) }
    }

    pub fn allows(self, value: f64) -> bool {
        self.min.is_none_or(|min| value >= min) && self.max.is_none_or(|max| value <= max)
    }
}

/// A name that is no metric's is left for `check` to refuse: the choices depend on which table holds it.
pub(super) fn known_gates<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Gates, D::Error> {
    WrittenGates::deserialize(deserializer).map(known)
}

pub(super) fn known_gates_by_name<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, Gates>, D::Error> {
    let tables = BTreeMap::<String, WrittenGates>::deserialize(deserializer)?;
    Ok(tables.into_iter().map(|(name, written)| (name, known(written))).collect())
}

fn known(written: WrittenGates) -> Gates {
    written.into_iter().filter_map(|(name, limit)| Some((name.parse().ok()?, limit))).collect()
}
