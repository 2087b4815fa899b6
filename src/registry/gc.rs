//! What `gc` retires and what it tears down.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_store as store;

use super::bundle::{Bundle, METADATA_FILES};
use super::ledger::{Action, Event};
use super::staged::Registry;
use super::version::{Mark, Version};
use crate::measure::PairedComparison;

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
    /// steps that are to go as well.
    pub fn gc(&self, dry_run: bool, old_work: fn(&Path) -> Vec<PathBuf>) -> Result<Swept> {
        if dry_run || !self.artifacts.exists() {
            return self.plan_sweep(old_work);
        }
        let _run_lock = store::lock(&self.artifacts.join("lock"))?;
        let _registry_lock = self.lock()?;
        let swept = self.plan_sweep(old_work)?;
        for (version, why) in &swept.retired {
            self.mark_retired(version, Some(why.clone()))?;
        }
        for version in &swept.torn_down {
            self.tear_down(version)?;
        }
        for path in &swept.old_work {
            fs::remove_dir_all(path).or_else(|_| fs::remove_file(path))?;
        }
        Ok(swept)
    }

    fn plan_sweep(&self, old_work: fn(&Path) -> Vec<PathBuf>) -> Result<Swept> {
        let bundles = self.bundles();
        let old_work = old_work(&self.artifacts);
        let bytes = old_work.iter().map(|path| store::size(path)).sum();
        let mut swept = Swept { old_work, bytes, ..Swept::default() };
        for bundle in &bundles {
            let version = Version::of(bundle);
            if self.has(&version, Mark::TornDown) || self.is_needed(&version)? {
                continue;
            }
            if self.has(&version, Mark::Retired) {
                let kept: u64 = METADATA_FILES.iter().map(|name| store::size(&bundle.path.join(name))).sum();
                swept.bytes += store::size(&bundle.path) - kept;
                swept.torn_down.push(version);
            } else if let Some((better, comparison)) = self.outperformed_by(bundle, &bundles) {
                swept.retired.push((version, format!("against {}: {comparison}", better.title())));
            }
        }
        Ok(swept)
    }

    /// Whether a version is in use, or a rollback would go to it.
    fn is_needed(&self, version: &Version) -> Result<bool> {
        for channel in self.channels() {
            if channel.rollback_target()?.as_ref() == Some(version) {
                return Ok(true);
            }
        }
        Ok(self.in_use(version).is_some())
    }

    /// The first live version that could replace this one, and is significantly better on the same rows.
    fn outperformed_by<'a>(
        &self,
        bundle: &Bundle,
        others: &'a [Bundle],
    ) -> Option<(&'a Bundle, PairedComparison)> {
        for other in others {
            if self.is_live(&Version::of(other))
                && could_replace(other, bundle)
                && let Some(comparison) = bundle.evidence.compare(&other.evidence)
                && comparison.is_significantly_worse()
            {
                return Some((other, comparison));
            }
        }
        None
    }

    fn is_live(&self, version: &Version) -> bool {
        !self.has(version, Mark::Retired) && !self.has(version, Mark::TornDown)
    }

    /// Removes the model's files, and keeps those that describe it.
    fn tear_down(&self, version: &Version) -> Result<()> {
        self.record(&Event::new(Action::TearDown, version))?;
        self.mark(version, Mark::TornDown)?;
        let folder = self.path(version);
        for name in store::files_below(&folder)? {
            if !METADATA_FILES.contains(&name.as_str()) {
                fs::remove_file(folder.join(name))?;
            }
        }
        Ok(())
    }
}

/// For the same task and runtime, and at most a twentieth larger and a quarter slower.
fn could_replace(other: &Bundle, bundle: &Bundle) -> bool {
    let own = &bundle.evidence.benchmark;
    let theirs = &other.evidence.benchmark;
    let as_quick = theirs.latency_p50.zip(own.latency_p50).is_some_and(|(theirs, own)| theirs <= 1.25 * own);
    let as_small = theirs.size_mib <= 1.05 * own.size_mib;
    let same_task = other.manifest.task == bundle.manifest.task;
    let same_runtime = Runtime::of(other.manifest.export) == Runtime::of(bundle.manifest.export);
    as_quick && as_small && same_task && same_runtime
}
