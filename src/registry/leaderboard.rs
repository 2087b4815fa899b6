//! Every version with its status, and a rating from head-to-head results.

use std::path::PathBuf;

use ndarray::Array1;
use serde::Serialize;
use toolkit_runtime::choices::Export;
use toolkit_runtime::digest::Digest;

use super::bundle::Bundle;
use super::rating::ratings;
use super::staged::Registry;
use super::version::{Mark, Version};
use crate::measure::{Benchmark, Quality};
use crate::table::number;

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
    /// Absent where no other version was judged on the same rows.
    pub rating: Option<f64>,
    /// Over the artifacts that differ from this one only in their seed.
    pub seeds: Option<Spread>,
    pub metrics: Quality,
    #[serde(rename = "calibration")]
    pub benchmark: Benchmark,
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
    /// A heading, then a row for each.
    pub fn table<'a>(entries: impl IntoIterator<Item = &'a Self>) -> Vec<Vec<String>> {
        let entries: Vec<&Self> = entries.into_iter().collect();
        let metric = entries.first().map_or("score", |entry| entry.metrics.first.metrics.main().0);
        let mut heading = vec![
            "artifact",
            "digest",
            "status",
            metric,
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
            number(Some(self.metrics.first.drop), 4),
            number(self.rating, 0),
            number(benchmark.ttft_p50, 1),
            number(benchmark.latency_p50, 1),
            number(benchmark.tok_s, 0),
            number(benchmark.cold_ms, 0),
            number(benchmark.rss_mib, 0),
            number(Some(benchmark.size_mib), 1),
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
    /// By task, and the best first. `outside` is a bundle that need not be in the registry.
    pub fn leaderboard(&self, outside: Option<&Bundle>) -> Vec<Entry> {
        let staged = self.bundles();
        let mut bundles: Vec<&Bundle> = staged.iter().collect();
        if let Some(outside) = outside {
            bundles.retain(|bundle| bundle.evidence.digest != outside.evidence.digest);
            bundles.push(outside);
        }
        let rated = bundles.iter().zip(ratings(&bundles));
        let mut entries: Vec<Entry> = rated.map(|(bundle, rating)| self.entry(bundle, rating)).collect();
        let spreads = seed_spreads(&bundles, &entries);
        for (entry, spread) in entries.iter_mut().zip(spreads) {
            entry.seeds = spread;
        }
        entries.sort_by(|a, b| {
            a.task
                .cmp(&b.task)
                .then(a.is_torn_down().cmp(&b.is_torn_down()))
                .then(b.main_metric().total_cmp(&a.main_metric()))
                .then(b.selected.cmp(&a.selected))
        });
        entries
    }

    fn entry(&self, bundle: &Bundle, rating: Option<f64>) -> Entry {
        let Bundle { path, manifest, evidence } = bundle;
        let version = Version::of(bundle);
        let channels = self.channels_held_by(&version);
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
            channels: channels.into_iter().map(|channel| channel.name).collect(),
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
    let spread = |group: &str| {
        let members = entries.iter().zip(&groups).filter(|(_, other)| **other == Some(group));
        let scores: Array1<f64> = members.map(|(entry, _)| entry.main_metric()).collect();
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
