//! `evidence.json`: what was measured of a bundle, on what, and the gates that it passed.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::host::Host;
use toolkit_runtime::manifest::Origin;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::counts::Counts;
use toolkit_runtime::score::metrics::Metrics;
use toolkit_runtime::text::words;

use crate::measure::gates::GateResult;
use crate::measure::{
    Abstention, Benchmark, Drift, Level, Outcome, PairedComparison, Plan, Quality, Succession, Tally,
    Trimming,
};
use crate::recipe::Lane;
use crate::runtime::worker::Check;

/// Past this many rows, their counts would make up most of the file.
const MAX_COUNTED_ROWS: usize = 20_000;
const KEY_LENGTH: usize = 5;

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
    /// That public half, in base64. It shows that the evidence is whole, but not that it can be trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer_key: Option<String>,
    pub created: String,
    pub toolkit: String,
    /// Of the recipe's text with any `--set`.
    pub recipe_sha256: Digest,
    /// The SHA-256 of each of the task's files.
    pub data: BTreeMap<String, Digest>,
    /// By split, how many of those files' rows each large model labelled.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub model_labelled: BTreeMap<String, BTreeMap<String, usize>>,
    /// Of the labels or fields that the task describes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub descriptions: BTreeMap<String, String>,
    #[serde(flatten)]
    pub origin: Origin,
    /// The SHA-256 of each of the bundle's files, as in the manifest.
    pub files: BTreeMap<String, Digest>,
    /// The tensors of a GGUF file whose width its blocks do not divide, and the type that each has instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fallbacks: BTreeMap<String, String>,
    pub runtime: String,
    pub host: Host,
    pub lane: Lane,
    /// `test`, `validation` where the task has no test set, or `label names` where it has no labelled rows to spare.
    pub judged_on: String,
    /// What the main metric counts.
    pub rule: String,
    pub metrics: Quality,
    /// On the task's further sets, as `predict` answers.
    pub sets: BTreeMap<String, Metrics>,
    /// How the threshold of `abstain.accuracy` was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abstention: Option<Abstention>,
    /// The answers to the judged rows, which `serve` shows beside its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
    pub drift: Drift,
    /// What the trimmed vocabulary costs on the judged rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trimming: Option<Trimming>,
    #[serde(rename = "calibration")]
    pub benchmark: Benchmark,
    pub plan: Plan,
    /// Under load, if the recipe asks for that.
    pub load: Vec<Level>,
    pub gates: Vec<GateResult>,
    pub training: Value,
    /// Shared by the artifacts of a sweep that differ only in their seed.
    pub seed_group: Option<String>,
    /// Of the rows that were judged.
    pub rows_sha256: Digest,
    /// Five characters of a digest of each one's text, by which `promote` finds the rows that two versions share.
    /// Left out of a private task, and of a set of over 20,000 rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_keys: Option<String>,
    /// Each of those rows' `hits/extra/missed`, parted by spaces. Left out of a set of over 20,000 rows.
    pub row_counts: Option<String>,
    /// Made-up rows with their ids, logits and answers, by which a port can check itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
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
    #[serde(rename = "calibration")]
    pub benchmark: Benchmark,
    pub gates: Vec<GateResult>,
}

impl Evidence {
    pub const FILE: &str = "evidence.json";
    pub const VERSION: u32 = 1;
    /// As `judged_on`.
    pub const NAMES: &str = "label names";

    /// What a reader of the scores must know about the rows, a sentence for each thing. `spell` is for a model's name.
    pub fn provenance(&self, spell: fn(&str) -> String) -> Vec<String> {
        let mut notes = Vec::new();
        for (split, models) in &self.model_labelled {
            notes.extend(models.iter().map(|(model, rows)| {
                format!("{rows} {split} rows are model-labelled, by {}.", spell(model))
            }));
        }
        if self.judged_on == Self::NAMES {
            notes.push("No labelled row was held out, so the accuracy on real texts is not measured.".into());
        } else if self.is_model_labelled(&self.judged_on) {
            notes.push("On such rows, a score measures agreement with that model.".into());
        }
        if self.abstention.is_some() && self.is_model_labelled("validation") {
            notes.push("The threshold for abstaining was found on such rows, so it promises agreement with that model.".into());
        }
        notes
    }

    /// A split that has no file of its own is taken from training's.
    fn is_model_labelled(&self, split: &str) -> bool {
        let has_own_file = self.data.keys().any(|file| file.split(' ').next() == Some(split));
        self.model_labelled.contains_key(if has_own_file { split } else { "train" })
    }

    /// One line for each key: indented throughout, the file would be twice the size.
    pub fn to_text(&self) -> Result<String> {
        let members: Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        let lines: Vec<String> = members.iter().map(|(key, value)| format!("  \"{key}\": {value}")).collect();
        Ok(format!("{{\n{}\n}}\n", lines.join(",\n")))
    }

    /// An ample estimate of the file and the card together. The task's rows are like `sample`. `judged` of them are
    /// scored, and `groups` further sets and slices.
    pub fn expected_bytes(sample: &[Row], judged: usize, groups: usize, requests: usize) -> usize {
        let names: HashSet<&str> =
            sample.iter().flat_map(|row| row.answer.items()).map(|(name, _)| name).collect();
        let spelled: usize = names.iter().map(|name| name.len()).sum();
        let text = sample.iter().map(|row| row.text.len().min(1200)).sum::<usize>() / sample.len().max(1);
        // An extractor's checks have logits for each token, and the answers that drift quote the text.
        let (checks, drift) = if sample.iter().any(|row| row.answer.fields().is_some()) {
            ((3000 + 700 * names.len()).min(46_000), 25 * (100 + 3 * text))
        } else {
            (6000, 25 * (160 + text))
        };
        let rows = if judged <= MAX_COUNTED_ROWS { judged * (KEY_LENGTH + "0/0/0 ".len()) } else { 0 };
        let scores = (2 + groups) * (1000 + spelled + 80 * names.len());
        12_000 + checks + drift + rows + scores + 130 * requests
    }

    pub fn rows_digest(rows: &[Row]) -> Digest {
        Digest::of_json(
            &rows.iter().map(|row| (&row.text, row.answer.items_with_offsets())).collect::<Vec<_>>(),
        )
    }

    pub fn spell_keys(rows: &[Row]) -> Option<String> {
        (rows.len() <= MAX_COUNTED_ROWS).then(|| rows.iter().map(row_key).collect())
    }

    /// Those of `rows` that this version was judged on, as far as the evidence tells.
    pub fn judged_among(&self, rows: &[Row]) -> Vec<Row> {
        let keys: HashSet<&[u8]> =
            self.row_keys.iter().flat_map(|keys| keys.as_bytes().chunks(KEY_LENGTH)).collect();
        rows.iter().filter(|row| keys.contains(row_key(row).as_bytes())).cloned().collect()
    }

    pub fn spell_counts(counts: &[Counts]) -> Option<String> {
        if counts.len() > MAX_COUNTED_ROWS {
            return None;
        }
        let rows: Vec<String> =
            counts.iter().map(|Counts { tp, fp, fn_ }| format!("{tp}/{fp}/{fn_}")).collect();
        Some(rows.join(" "))
    }

    pub fn counts(&self) -> Option<Vec<Counts>> {
        self.row_counts.as_ref()?.split(' ').map(parse_counts).collect()
    }

    /// Head to head from the evidence alone, if both were judged on the same rows.
    pub fn compare(&self, other: &Self) -> Option<PairedComparison> {
        if self.rows_sha256 != other.rows_sha256 {
            return None;
        }
        Some(PairedComparison::new(&self.counts()?, &other.counts()?))
    }

    /// As [`Self::compare`], with each label.
    pub fn succeed(&self, holder: &Self) -> Option<Succession> {
        Some(Succession::new(
            self.compare(holder)?,
            true,
            &self.metrics.first.metrics,
            &holder.metrics.first.metrics,
        ))
    }

    /// Every measurement so far, for the evidence that follows this one. The labels and slices are left
    /// behind: they would grow the bundle with each measurement.
    pub fn into_history(self) -> Vec<Earlier> {
        let Self { created, runtime, host, data, mut metrics, benchmark, gates, mut earlier, .. } = self;
        for scored in metrics.variants.values_mut().chain([&mut metrics.first]) {
            scored.metrics.per_label.clear();
            scored.metrics.slices.clear();
        }
        earlier.push(Earlier { created, runtime, host, data, metrics, benchmark, gates });
        earlier
    }
}

fn row_key(row: &Row) -> String {
    let mut key = BASE64_STANDARD.encode(words::hash(&[&row.text]).to_le_bytes());
    key.truncate(KEY_LENGTH);
    key
}

fn parse_counts(row: &str) -> Option<Counts> {
    let mut numbers = row.split('/');
    let mut next = || {
        let number: u32 = numbers.next()?.parse().ok()?;
        Some(number as usize)
    };
    Some(Counts { tp: next()?, fp: next()?, fn_: next()? })
}
