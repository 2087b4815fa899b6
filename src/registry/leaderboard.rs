//! Every version with its status, and a rating from head-to-head results.

use std::path::PathBuf;

use serde::Serialize;

use super::{Bundle, Mark, Registry, Version};
use crate::measure::{Calibration, Duel, Quality};
use crate::recipe::Export;
use crate::store::Digest;
use crate::table::figure;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Staged,
    Deployed,
    Protected,
    /// Retired, or replaced on its channel.
    Inactive,
    #[serde(rename = "torn down")]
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
    pub calibration: Calibration,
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
        let heading = [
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
        let swept = entries.iter().any(|entry| entry.seeds.is_some());
        let heading = heading.into_iter().chain(swept.then_some("over seeds")).map(String::from).collect();
        [heading].into_iter().chain(entries.iter().map(|entry| entry.row())).collect()
    }

    fn row(&self) -> Vec<String> {
        let (scored, speed, status) =
            (&self.metrics.first, &self.calibration, serde_json::json!(self.status));
        let notes = self
            .channels
            .iter()
            .map(String::as_str)
            .chain((!self.selected).then_some("earlier"))
            .map(|note| format!(", {note}"));
        let figures = [
            (Some(scored.metrics.main().1), 4),
            (Some(scored.drop), 4),
            (self.rating, 0),
            (speed.ttft_p50, 1),
            (speed.latency_p50, 1),
            (speed.tok_s, 0),
            (speed.cold_ms, 0),
            (speed.rss_mib, 0),
            (Some(speed.size_mib), 1),
        ];
        let seeds = self
            .seeds
            .as_ref()
            .map(|Spread { count, mean, deviation, .. }| format!("{mean:.4} ± {deviation:.4} of {count}"));
        let names = [
            self.name.clone(),
            self.digest.short()[..8].into(),
            status.as_str().unwrap_or_default().to_owned() + &notes.collect::<String>(),
        ];
        names.into_iter().chain(figures.map(|(value, digits)| figure(value, digits))).chain(seeds).collect()
    }
}

impl Registry {
    fn entry(&self, bundle: &Bundle) -> Entry {
        let (version, Bundle { path, manifest, evidence }) = (Version::of(bundle), bundle);
        let held = self.channels().into_iter().filter(|channel| channel.holder().as_ref() == Some(&version));
        let (channels, has): (Vec<String>, _) =
            (held.map(|channel| channel.name).collect(), |mark| self.has(&version, mark));
        Entry {
            name: manifest.name.clone(),
            task: manifest.task.clone(),
            export: manifest.export,
            digest: evidence.digest.clone(),
            path: path.clone(),
            status: match () {
                () if !channels.is_empty() => Status::Deployed,
                () if has(Mark::TornDown) => Status::TornDown,
                () if has(Mark::Protected) => Status::Protected,
                () if has(Mark::Retired) || has(Mark::Replaced) => Status::Inactive,
                () => Status::Staged,
            },
            protected: has(Mark::Protected),
            selected: self
                .selection(&manifest.name)
                .is_some_and(|selection| selection.digest == evidence.digest),
            channels,
            rating: None,
            seeds: None,
            metrics: evidence.metrics.clone(),
            calibration: evidence.calibration.clone(),
        }
    }

    /// By task, and the best first. `outside` is a bundle that need not be in the registry.
    pub fn leaderboard(&self, outside: Option<&Bundle>) -> Vec<Entry> {
        let held = self.bundles();
        let bundles: Vec<&Bundle> = held
            .iter()
            .filter(|one| outside.is_none_or(|outside| one.evidence.digest != outside.evidence.digest))
            .chain(outside)
            .collect();
        let mut entries: Vec<Entry> = bundles.iter().map(|bundle| self.entry(bundle)).collect();
        let score = |entry: &Entry| entry.metrics.first.metrics.main().1;
        let group = |at: usize| bundles[at].evidence.seed_group.as_ref().filter(|_| entries[at].selected);
        let spread = |at: usize| {
            let own = group(at)?;
            let scores = ndarray::Array1::from_iter(
                (0..entries.len())
                    .filter(|other| group(*other) == Some(own))
                    .map(|other| score(&entries[other])),
            );
            (scores.len() > 1).then(|| Spread {
                group: own.clone(),
                count: scores.len(),
                mean: scores.sum() / scores.len() as f64,
                deviation: scores.std(1.0),
            })
        };
        let spreads: Vec<_> = (0..entries.len()).map(spread).collect();
        for ((entry, rating), seeds) in entries.iter_mut().zip(ratings(&bundles)).zip(spreads) {
            (entry.rating, entry.seeds) = (rating, seeds);
        }
        let gone = |entry: &Entry| entry.status == Status::TornDown;
        entries.sort_by(|a, b| {
            (&a.task, gone(a))
                .cmp(&(&b.task, gone(b)))
                .then(score(b).total_cmp(&score(a)))
                .then(b.selected.cmp(&a.selected))
        });
        entries
    }
}

/// Bradley and Terry's strengths, on Elo's scale around 1000: 400 points more means ten times as many rows won.
/// Each pair is granted half a win both ways, which keeps a rating finite.
fn ratings(bundles: &[&Bundle]) -> Vec<Option<f64>> {
    let rows: Vec<_> = bundles.iter().map(|bundle| bundle.evidence.counts()).collect();
    let met = |a: usize, b: usize| {
        let (one, other) = (bundles[a], bundles[b]);
        let comparable = a != b
            && one.manifest.task == other.manifest.task
            && one.evidence.rows_sha256 == other.evidence.rows_sha256;
        let (wins, losses) = Duel::tally(rows[a].as_ref().filter(|_| comparable)?, rows[b].as_ref()?);
        Some((b, wins as f64 + 0.5, (wins + losses) as f64 + 1.0))
    };
    let games: Vec<Vec<_>> =
        (0..bundles.len()).map(|a| (0..bundles.len()).filter_map(|b| met(a, b)).collect()).collect();
    let mut strengths = vec![1.0_f64; bundles.len()];
    for (own, games) in (0..200).flat_map(|_| games.iter().enumerate()).filter(|(_, games)| !games.is_empty())
    {
        let expected: f64 =
            games.iter().map(|(other, _, played)| played / (strengths[own] + strengths[*other])).sum();
        strengths[own] = games.iter().map(|(_, won, _)| won).sum::<f64>() / expected;
    }
    let rating = |(own, games): (usize, &Vec<(usize, f64, f64)>)| {
        let field = games.iter().map(|(other, ..)| *other).chain([own]).map(|one| strengths[one].log10());
        (!games.is_empty()).then(|| {
            (1000.0 + 400.0 * (strengths[own].log10() - field.sum::<f64>() / (games.len() + 1) as f64))
                .round()
        })
    };
    games.iter().enumerate().map(rating).collect()
}
