//! What `gc` retires and what it tears down.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::score::counts::Counts;
use toolkit_store as store;

use super::bundle::{Bundle, METADATA_FILES};
use super::folders::Registry;
use super::ledger::{Action, Event};
use super::version::{Mark, Version};
use crate::measure::PairedComparison;

/// A version is tested against this many of the best that could replace it.
const RIVALS: usize = 3;

#[derive(Default)]
pub struct Swept {
    /// Each with the reason.
    pub retired: Vec<(Version, String)>,
    pub torn_down: Vec<Version>,
    pub old_work: Vec<PathBuf>,
    pub bytes: u64,
}

impl Registry {
    /// What one run retires, the next tears down, so there is time to protect it. `old_work` lists the results of
    /// steps that are to go as well. A version that is among the `pins` stays.
    pub fn gc(&self, dry_run: bool, pins: &[String], old_work: fn(&Path) -> Vec<PathBuf>) -> Result<Swept> {
        if dry_run || !self.artifacts.exists() {
            return self.plan_sweep(pins, old_work);
        }
        let _run_lock = store::lock(&self.artifacts.join("lock"))?;
        let _registry_lock = self.lock()?;
        let swept = self.plan_sweep(pins, old_work)?;
        let event = |action, version: &Version, reason| {
            (version.clone(), Event { reason, ..Event::new(action, version) })
        };
        let retired =
            swept.retired.iter().map(|(version, why)| event(Action::Retire, version, Some(why.clone())));
        self.commit_marks(Mark::Retired, true, retired.collect())?;
        let unmarked = swept.torn_down.iter().filter(|version| !self.has(version, Mark::TornDown));
        self.commit_marks(
            Mark::TornDown,
            true,
            unmarked.map(|version| event(Action::TearDown, version, None)).collect(),
        )?;
        for version in &swept.torn_down {
            self.model_files(version)?.iter().try_for_each(fs::remove_file)?;
        }
        for path in &swept.old_work {
            fs::remove_dir_all(path).or_else(|_| fs::remove_file(path))?;
        }
        Ok(swept)
    }

    fn plan_sweep(&self, pins: &[String], old_work: fn(&Path) -> Vec<PathBuf>) -> Result<Swept> {
        let bundles = self.bundles();
        let old_work = old_work(&self.artifacts);
        let bytes = old_work.iter().map(|path| store::size(path)).sum();
        let mut swept = Swept { old_work, bytes, ..Swept::default() };
        let needed = self.needed()?;
        let mut live = Vec::new();
        for bundle in &bundles {
            let version = Version::of(bundle);
            let is_needed = needed.contains(&version)
                || pins.contains(&version.to_string())
                || self.has(&version, Mark::Protected);
            if !self.has(&version, Mark::Retired) && !self.has(&version, Mark::TornDown) {
                live.push(Contender::new(bundle, is_needed));
            } else if !is_needed {
                // A version that is marked as torn down still has files if a kill came first.
                let files = self.model_files(&version)?;
                if !files.is_empty() || !self.has(&version, Mark::TornDown) {
                    swept.bytes += files.iter().map(|file| store::size(file)).sum::<u64>();
                    swept.torn_down.push(version);
                }
            }
        }
        swept.retired = outperformed(&live);
        Ok(swept)
    }

    /// The versions that hold a channel, or that a rollback would go to.
    fn needed(&self) -> Result<BTreeSet<Version>> {
        let mut needed = BTreeSet::new();
        for channel in self.channels() {
            needed.extend(channel.holder().into_iter().chain(channel.rollback_target()?));
        }
        Ok(needed)
    }

    /// All but those that describe it.
    fn model_files(&self, version: &Version) -> Result<Vec<PathBuf>> {
        let folder = self.path(version);
        let names = store::files_below(&folder)?.into_iter();
        Ok(names
            .filter(|name| !METADATA_FILES.contains(&name.as_str()))
            .map(|name| folder.join(name))
            .collect())
    }
}

/// A version that is neither retired nor torn down.
struct Contender<'a> {
    bundle: &'a Bundle,
    score: f64,
    counts: Option<Vec<Counts>>,
    must_stay: bool,
}

impl<'a> Contender<'a> {
    fn new(bundle: &'a Bundle, must_stay: bool) -> Self {
        let (_, score) = bundle.evidence.metrics.first.metrics.main();
        Self { bundle, score, counts: bundle.evidence.counts(), must_stay }
    }
}

/// Each version that another could replace, and is significantly better than on the same rows, with the reason.
fn outperformed(live: &[Contender]) -> Vec<(Version, String)> {
    let mut by_rows: BTreeMap<&Digest, Vec<&Contender>> = BTreeMap::new();
    for contender in live {
        by_rows.entry(&contender.bundle.evidence.rows_sha256).or_default().push(contender);
    }
    for rivals in by_rows.values_mut() {
        rivals.sort_by(|a, b| b.score.total_cmp(&a.score));
    }
    let reason = |own: &Contender| {
        let rivals =
            by_rows[&own.bundle.evidence.rows_sha256].iter().take_while(|rival| rival.score > own.score);
        rivals.filter(|rival| could_replace(rival.bundle, own.bundle)).take(RIVALS).find_map(|rival| {
            let comparison = PairedComparison::new(own.counts.as_ref()?, rival.counts.as_ref()?);
            comparison
                .is_significantly_worse()
                .then(|| format!("against {}: {comparison}", rival.bundle.title()))
        })
    };
    live.par_iter()
        .filter(|own| !own.must_stay)
        .filter_map(|own| Some((Version::of(own.bundle), reason(own)?)))
        .collect()
}

/// For the same task and runtime, and at most a twentieth larger and a quarter slower.
fn could_replace(other: &Bundle, bundle: &Bundle) -> bool {
    let own = &bundle.evidence.benchmark;
    let theirs = &other.evidence.benchmark;
    let as_quick = theirs.latency_p50.zip(own.latency_p50).is_some_and(|(theirs, own)| theirs <= 1.25 * own);
    let as_small = theirs.size_mib <= 1.05 * own.size_mib;
    let same_task = other.manifest.task == bundle.manifest.task;
    let same_runtime = other.manifest.runtime() == bundle.manifest.runtime();
    as_quick && as_small && same_task && same_runtime
}
