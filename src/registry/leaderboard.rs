//! Every version with its status, and a rating from head-to-head results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use ndarray::Array1;
use serde::Serialize;
use toolkit_runtime::choices::Export;
use toolkit_runtime::digest::Digest;

use super::bundle::Bundle;
use super::evidence::Evidence;
use super::folders::Registry;
use super::rating::ratings;
use super::version::{Mark, Version};
use crate::measure::{Benchmark, Quality};
use crate::table::{amount, number};

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Staged,
    Deployed,
    Protected,
    /// Retired, or replaced on its channel.
    Inactive,
    #[serde(rename = "torn down")]
    #[strum(to_string = "torn down")]
    TornDown,
}

/// A bundle as `list` and `show` give it.
#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub task: String,
    pub export: Export,
    pub digest: Digest,
    pub path: PathBuf,
    pub status: Status,
    pub protected: bool,
    /// The bare name stands for this version.
    pub selected: bool,
    pub channels: Vec<String>,
    /// Of the rows that it was judged on. Scores on other rows cannot be ranked with its own.
    pub rows_sha256: Digest,
    /// `test`, `validation` or `label names`.
    pub judged_on: String,
    /// Whether it abstains at an accuracy. The baseline answers every row, so the two cannot be compared.
    #[serde(skip)]
    has_threshold: bool,
    /// Absent where no other version was judged on the same rows.
    pub rating: Option<f64>,
    /// Over the artifacts that differ from this one only in their seed.
    pub seeds: Option<Spread>,
    pub metrics: Quality,
    #[serde(rename = "calibration")]
    pub benchmark: Benchmark,
}

/// Entries that can be ranked, with what is to be said above and below them.
pub struct Board {
    pub caption: Option<String>,
    pub table: Vec<Vec<String>>,
    pub note: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Spread {
    pub group: String,
    pub count: usize,
    pub mean: f64,
    /// The sample standard deviation of the main metric.
    pub deviation: f64,
}

impl Entry {
    /// One for each run of a task's entries that were judged on the same rows.
    pub fn boards(entries: &[&Self]) -> Vec<Board> {
        let groups: Vec<_> = entries.chunk_by(|a, b| a.rows_sha256 == b.rows_sha256).collect();
        let mut boards = Vec::new();
        for (number, group) in groups.iter().enumerate() {
            let rows = group[0].metrics.first.metrics.rows;
            let trailing = group
                .iter()
                .filter(|entry| !entry.has_threshold && entry.metrics.first.metrics.trails_baseline());
            let names: Vec<String> =
                trailing.map(|entry| format!("{}@{}", entry.name, &entry.digest.short()[..8])).collect();
            boards.push(Board {
                caption: if group[0].judged_on == Evidence::NAMES {
                    Some(
                        "Judged only on the labels' names, so these scores say nothing of real texts:".into(),
                    )
                } else {
                    (number > 0).then(|| {
                        format!("Judged on {rows} other rows, so not to be ranked with those above:")
                    })
                },
                table: Self::table(group),
                note: (!names.is_empty()).then(|| {
                    let advice = "Try more `minutes` or `epochs`, another `base`, or more rows.";
                    format!(
                        "Not better than the baseline, a linear model on n-grams: {}. {advice}",
                        names.join(", ")
                    )
                }),
            });
        }
        boards
    }

    /// A heading, then a row for each.
    fn table(entries: &[&Self]) -> Vec<Vec<String>> {
        let metric = entries.first().map_or("score", |entry| entry.metrics.first.metrics.main().0);
        let mut heading = vec![
            "artifact",
            "digest",
            "status",
            metric,
            "baseline",
            "drop",
            "rating",
            "TTFT ms",
            "latency ms",
            "tok/s",
            "cold ms",
            "RSS MiB",
            "size MiB",
        ];
        if entries.iter().any(|entry| entry.seeds.is_some()) {
            heading.push("over seeds");
        }
        let mut rows: Vec<Vec<String>> = vec![heading.into_iter().map(String::from).collect()];
        rows.extend(entries.iter().map(|entry| entry.row()));
        rows
    }

    fn row(&self) -> Vec<String> {
        let benchmark = &self.benchmark;
        let mut row = vec![
            self.name.clone(),
            self.digest.short()[..8].into(),
            self.status_with_notes(),
            number(Some(self.main_metric()), 4),
            number(self.metrics.first.metrics.baseline, 4),
            number(Some(self.metrics.first.drop), 4),
            number(self.rating, 0),
            amount(benchmark.ttft_p50),
            amount(benchmark.latency_p50),
            number(benchmark.tok_s, 0),
            number(benchmark.cold_ms, 0),
            number(benchmark.rss_mib, 0),
            amount(Some(benchmark.size_mib)),
        ];
        if let Some(Spread { count, mean, deviation, .. }) = &self.seeds {
            row.push(format!("{mean:.4} ± {deviation:.4} of {count}"));
        }
        row
    }

    fn status_with_notes(&self) -> String {
        let mut parts = vec![self.status.to_string()];
        parts.extend_from_slice(&self.channels);
        if !self.selected {
            parts.push("earlier".into());
        }
        parts.join(", ")
    }

    fn main_metric(&self) -> f64 {
        self.metrics.first.metrics.main().1
    }

    fn is_torn_down(&self) -> bool {
        self.status == Status::TornDown
    }
}

impl Registry {
    /// By task, then by the rows that were judged, with the latest first, and then the best first. `outside` is a bundle that need not be in the registry.
    pub fn leaderboard(&self, outside: Option<&Bundle>) -> Vec<Entry> {
        let staged = self.bundles();
        let mut bundles: Vec<&Bundle> = staged.iter().collect();
        if let Some(outside) = outside {
            bundles.retain(|bundle| bundle.evidence.digest != outside.evidence.digest);
            bundles.push(outside);
        }
        let holders: Vec<_> =
            self.channels().into_iter().map(|channel| (channel.holder(), channel.name)).collect();
        let rated = bundles.iter().zip(ratings(&bundles));
        let mut entries: Vec<Entry> =
            rated.map(|(bundle, rating)| self.entry(bundle, rating, &holders)).collect();
        let spreads = seed_spreads(&bundles, &entries);
        for (entry, spread) in entries.iter_mut().zip(spreads) {
            entry.seeds = spread;
        }
        let mut last_used: BTreeMap<&Digest, &str> = BTreeMap::new();
        for Bundle { evidence, .. } in &bundles {
            let time = last_used.entry(&evidence.rows_sha256).or_default();
            *time = evidence.created.as_str().max(time);
        }
        let in_use: BTreeSet<Digest> =
            entries.iter().filter(|one| one.selected).map(|one| one.rows_sha256.clone()).collect();
        let recency = |entry: &Entry| (last_used[&entry.rows_sha256], in_use.contains(&entry.rows_sha256));
        entries.sort_by(|a, b| {
            a.task
                .cmp(&b.task)
                .then(recency(b).cmp(&recency(a)))
                .then(a.rows_sha256.cmp(&b.rows_sha256))
                .then(a.is_torn_down().cmp(&b.is_torn_down()))
                .then(b.main_metric().total_cmp(&a.main_metric()))
                .then(b.selected.cmp(&a.selected))
        });
        entries
    }

    fn entry(&self, bundle: &Bundle, rating: Option<f64>, holders: &[(Option<Version>, String)]) -> Entry {
        let Bundle { path, manifest, evidence } = bundle;
        let version = Version::of(bundle);
        let held = holders.iter().filter(|(holder, _)| holder.as_ref() == Some(&version));
        let channels: Vec<String> = held.map(|(_, name)| name.clone()).collect();
        let status = if channels.is_empty() { self.undeployed_status(&version) } else { Status::Deployed };
        let selection = self.selection(&manifest.name);
        Entry {
            name: manifest.name.clone(),
            task: manifest.task.clone(),
            export: manifest.export,
            digest: evidence.digest.clone(),
            path: path.clone(),
            status,
            protected: self.has(&version, Mark::Protected),
            selected: selection.is_some_and(|selection| selection.digest == evidence.digest),
            channels,
            rows_sha256: evidence.rows_sha256.clone(),
            judged_on: evidence.judged_on.clone(),
            has_threshold: evidence.abstention.is_some(),
            rating,
            seeds: None,
            metrics: evidence.metrics.clone(),
            benchmark: evidence.benchmark.clone(),
        }
    }

    fn undeployed_status(&self, version: &Version) -> Status {
        if self.has(version, Mark::TornDown) {
            Status::TornDown
        } else if self.has(version, Mark::Protected) {
            Status::Protected
        } else if self.has(version, Mark::Retired) || self.has(version, Mark::Replaced) {
            Status::Inactive
        } else {
            Status::Staged
        }
    }
}

/// For each entry, the spread over its seed group. Only the selected version of an artifact counts.
fn seed_spreads(bundles: &[&Bundle], entries: &[Entry]) -> Vec<Option<Spread>> {
    let groups: Vec<Option<&str>> = bundles
        .iter()
        .zip(entries)
        .map(|(bundle, entry)| if entry.selected { bundle.evidence.seed_group.as_deref() } else { None })
        .collect();
    let mut members: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for (entry, group) in entries.iter().zip(&groups) {
        if let Some(group) = group {
            members.entry(group).or_default().push(entry.main_metric());
        }
    }
    let spread = |group: &str| {
        let scores = Array1::from(members[group].clone());
        let count = scores.len();
        if count < 2 {
            return None;
        }
        Some(Spread {
            group: group.into(),
            count,
            mean: scores.sum() / count as f64,
            deviation: scores.std(1.0),
        })
    };
    groups.iter().map(|group| group.and_then(spread)).collect()
}
