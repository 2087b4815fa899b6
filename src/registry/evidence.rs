//! `evidence.json`: what was measured of a bundle, on what, and the gates that it passed.

use std::collections::BTreeMap;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::export::Origin;
use crate::measure::gates::Verdict;
use crate::measure::{Calibration, Drift, Duel, Level, Outcome, Plan, Quality};
use crate::recipe::Lane;
use crate::runtime::host::Host;
use crate::store::Digest;
use crate::task::metrics::{Counts, Metrics};

/// What was measured of a bundle, on what, and the gates that it passed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub format_version: u32,
    pub name: String,
    /// The manifest's SHA-256.
    pub digest: Digest,
    pub card_sha256: Digest,
    /// The SHA-256 of the signing key's public half, in DER. It says whose key to ask for, and proves nothing.
    pub signer: Digest,
    pub created: String,
    pub toolkit: String,
    /// Of the recipe's text with any `--set`.
    pub recipe_sha256: Digest,
    /// The SHA-256 of each of the task's files.
    pub data: BTreeMap<String, Digest>,
    #[serde(flatten)]
    pub origin: Origin,
    /// The SHA-256 of each of the bundle's files, as in the manifest.
    pub files: BTreeMap<String, Digest>,
    pub runtime: String,
    pub host: Host,
    pub lane: Lane,
    /// `test`, or `validation` where the task has no test set.
    pub judged_on: String,
    /// What the main metric counts.
    pub rule: String,
    pub metrics: Quality,
    /// On the task's further sets, as `predict` answers.
    pub sets: BTreeMap<String, Metrics>,
    pub drift: Drift,
    pub calibration: Calibration,
    pub plan: Plan,
    /// Under load, if the recipe asks for that.
    pub load: Vec<Level>,
    pub gates: Vec<Verdict>,
    pub training: Value,
    /// Shared by the artifacts of a sweep that differ only in their seed.
    pub seed_group: Option<String>,
    /// Of the rows that were judged.
    pub rows_sha256: Digest,
    /// Each of those rows' `hits/extra/missed`, parted by spaces. Left out of a set of over 20,000 rows.
    pub row_counts: Option<String>,
    /// Each timed request.
    pub requests: Vec<Outcome>,
    /// Earlier measurements of the same bundle, oldest first.
    pub earlier: Vec<Earlier>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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

    /// One line for each key: indented throughout, the file would be twice the size.
    pub fn to_text(&self) -> Result<String> {
        let members: serde_json::Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        let lines: Vec<String> = members.iter().map(|(key, value)| format!("  \"{key}\": {value}")).collect();
        Ok(format!("{{\n{}\n}}\n", lines.join(",\n")))
    }

    pub fn spell_counts(counts: &[Counts]) -> Option<String> {
        let spelled = counts.iter().map(|Counts { hits, extra, missed }| format!("{hits}/{extra}/{missed}"));
        (counts.len() <= 20_000).then(|| spelled.collect::<Vec<_>>().join(" "))
    }

    pub fn counts(&self) -> Option<Vec<Counts>> {
        let row = |row: &str| {
            let mut numbers =
                row.split('/').map(|number| number.parse::<u32>().ok().map(|number| number as usize));
            Some(Counts { hits: numbers.next()??, extra: numbers.next()??, missed: numbers.next()?? })
        };
        self.row_counts.as_ref()?.split(' ').map(row).collect()
    }

    /// Head to head from the evidence alone, if both were judged on the same rows.
    pub fn duel(&self, other: &Self) -> Option<Duel> {
        Some(Duel::new(&self.counts().filter(|_| self.rows_sha256 == other.rows_sha256)?, &other.counts()?))
    }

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
