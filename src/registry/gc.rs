//! What `gc` retires and what it tears down.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::bundle::PAPERS;
use super::ledger::Event;
use super::{Bundle, Mark, Registry, Version};
use crate::measure::Duel;
use crate::runtime::Runtime;
use crate::store;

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
        let _locks = (!dry_run && self.artifacts.exists())
            .then(|| Ok::<_, anyhow::Error>((store::lock(&self.artifacts.join("lock"))?, self.lock()?)))
            .transpose()?;
        let (bundles, mut swept) =
            (self.bundles(), Swept { old_work: old_work(&self.artifacts), ..Swept::default() });
        swept.bytes = swept.old_work.iter().map(|path| store::size(path)).sum();
        for bundle in &bundles {
            let version = Version::of(bundle);
            if self.has(&version, Mark::TornDown) || self.is_needed(&version)? {
                continue;
            } else if self.has(&version, Mark::Retired) {
                swept.bytes += store::size(&bundle.path)
                    - PAPERS.iter().map(|name| store::size(&bundle.path.join(name))).sum::<u64>();
                swept.torn_down.push(version);
            } else if let Some((better, duel)) = self.outdone(bundle, &bundles) {
                swept.retired.push((version, format!("against {}: {duel}", better.title())));
            }
        }
        if !dry_run {
            for (version, why) in &swept.retired {
                self.mark_retired(version, Some(why.clone()))?;
            }
            swept.torn_down.iter().try_for_each(|version| self.tear_down(version))?;
            for path in &swept.old_work {
                std::fs::remove_dir_all(path).or_else(|_| std::fs::remove_file(path))?;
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

    /// A version underperforms if another live one, in the same runtime and on the same rows,
    /// is significantly better while at most a twentieth larger and a quarter slower.
    fn outdone<'a>(&self, bundle: &Bundle, others: &'a [Bundle]) -> Option<(&'a Bundle, Duel)> {
        let (own, runtime) = (&bundle.evidence.calibration, Runtime::of(bundle.manifest.export));
        let rivals = others.iter().filter(|other| {
            let (theirs, version) = (&other.evidence.calibration, Version::of(other));
            let as_quick =
                theirs.latency_p50.zip(own.latency_p50).is_some_and(|(theirs, own)| theirs <= 1.25 * own);
            let live = !self.has(&version, Mark::Retired) && !self.has(&version, Mark::TornDown);
            live && as_quick
                && theirs.size_mib <= 1.05 * own.size_mib
                && other.manifest.task == bundle.manifest.task
                && Runtime::of(other.manifest.export) == runtime
        });
        rivals
            .filter_map(|other| Some((other, bundle.evidence.duel(&other.evidence)?)))
            .find(|(_, duel)| duel.is_significantly_worse())
    }

    /// Removes the model's files, and keeps its papers.
    fn tear_down(&self, version: &Version) -> Result<()> {
        self.record(Event::new("tear down", version))?;
        self.mark(version, Mark::TornDown, true)?;
        let files = store::files_below(&self.path(version))?
            .into_iter()
            .filter(|name| !PAPERS.contains(&name.as_str()));
        files.map(|name| self.path(version).join(name)).try_for_each(|file| Ok(std::fs::remove_file(file)?))
    }
}
