//! `evidence.json`: what was measured of a bundle, on what, and the gates that it passed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::measure::gates::Verdict;
use crate::measure::{Calibration, Quality};
use crate::runtime::host::Host;
use crate::store::Digest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evidence {
    pub format_version: u32,
    pub name: String,
    /// The manifest's SHA-256.
    pub digest: Digest,
    pub card_sha256: Digest,
    pub created: String,
    pub toolkit: String,
    /// `test`, or `validation` where the task has no test set.
    pub judged_on: String,
    /// What the main metric counts.
    pub rule: String,
    pub metrics: Quality,
    pub calibration: Calibration,
    pub gates: Vec<Verdict>,
    pub runtime: String,
    pub host: Host,
    /// The SHA-256 of each of the task's files.
    pub data: BTreeMap<String, Digest>,
    pub training: Value,
    /// Earlier measurements of the same bundle, oldest first.
    pub earlier: Vec<Earlier>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    pub created: String,
    pub runtime: String,
    pub host: Host,
    pub data: BTreeMap<String, Digest>,
    pub metrics: Quality,
    pub calibration: Calibration,
    pub gates: Vec<Verdict>,
}

impl Evidence {
    pub const FILE: &str = "evidence.json";
    pub const VERSION: u32 = 1;

    /// Every measurement so far, for the evidence that follows this one. The per-label tables are left
    /// behind: they would grow the bundle with each measurement.
    pub fn into_history(self) -> Vec<Earlier> {
        let Self { created, runtime, host, data, mut metrics, calibration, gates, mut earlier, .. } = self;
        for scored in [&mut metrics.first].into_iter().chain(metrics.variants.values_mut()) {
            scored.metrics.per_label.clear();
        }
        earlier.push(Earlier { created, runtime, host, data, metrics, calibration, gates });
        earlier
    }
}
