//! Staged bundles: `staged/NAME/DIGEST/`. Beside them are `selected.json`, the version that the name stands for,
//! and marks such as `DIGEST.protected`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, describe};
use toolkit_store::{self as store, atomic, log};

use super::bundle::Bundle;
use super::card;
use super::evidence::{Earlier, Evidence};
use super::ledger::{self, Action, Event};
use super::signature::{self, PublicKey, Signer};
use super::version::{Mark, Version};

const SELECTION_FILE: &str = "selected.json";

pub struct Registry {
    pub(super) artifacts: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub digest: Digest,
    /// Of what the recipe said of the artifact when this version was selected.
    pub settings: Digest,
}

impl Registry {
    pub fn new(artifacts: &Path) -> Self {
        Self { artifacts: artifacts.into() }
    }

    /// Apart from the lock of a run, so that a promotion need not wait for training.
    pub fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.artifacts)
            .with_context(|| format!("cannot create {}", self.artifacts.display()))?;
        store::lock(&self.artifacts.join("registry.lock"))
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.artifacts.join("staged").join(name)
    }

    pub fn path(&self, version: &Version) -> PathBuf {
        self.folder(&version.name).join(&version.short)
    }

    fn mark_file(&self, version: &Version, mark: Mark) -> PathBuf {
        self.path(version).with_extension(mark.to_string())
    }

    pub(super) fn has(&self, version: &Version, mark: Mark) -> bool {
        self.mark_file(version, mark).exists()
    }

    pub(super) fn mark(&self, version: &Version, mark: Mark) -> Result<()> {
        if !self.has(version, mark) {
            atomic::write(&self.mark_file(version, mark), "")?;
        }
        Ok(())
    }

    pub(super) fn unmark(&self, version: &Version, mark: Mark) -> Result<()> {
        if self.has(version, mark) {
            fs::remove_file(self.mark_file(version, mark))?;
        }
        Ok(())
    }

    /// Undoes a retirement and a teardown.
    pub(super) fn reinstate(&self, version: &Version) -> Result<()> {
        self.unmark(version, Mark::Retired)?;
        self.unmark(version, Mark::TornDown)
    }

    /// The caller holds the lock.
    pub(super) fn record(&self, event: &Event) -> Result<()> {
        ledger::append(&self.artifacts, event)
    }

    /// The path of a version that still has its model.
    pub fn whole(&self, version: &Version) -> Result<PathBuf> {
        if self.has(version, Mark::TornDown) {
            return Err(bad_input(
                format!("{version} has been torn down"),
                "stage it again with `toolkit phase all` and the recipe that made it",
            ));
        }
        Ok(self.path(version))
    }

    /// Copies an export's files, and adds the card and the signed evidence.
    pub fn stage(
        &self,
        exported: &Path,
        card: &str,
        evidence: &Evidence,
        signer: &Signer,
    ) -> Result<PathBuf> {
        let _lock = self.lock()?;
        let version = Version::new(&evidence.name, &evidence.digest);
        let text = evidence.to_text()?;
        let path = self.path(&version);
        atomic::write_folder(&path, |aside| {
            atomic::copy_folder(exported, aside)?;
            atomic::write(&aside.join(card::FILE), card)?;
            atomic::write(&aside.join(signature::FILE), signer.sign(text.as_bytes()))?;
            atomic::write(&aside.join(Evidence::FILE), text)?;
            self.record(&Event::new(Action::Stage, &version))
        })?;
        if self.has(&version, Mark::TornDown) {
            self.reinstate(&version)?;
        }
        Ok(path)
    }

    /// The earlier measurements of a version that is staged again. They are about to be signed anew, so any that
    /// the user's key did not sign are only put aside.
    pub fn history(&self, version: &Version) -> Result<Vec<Earlier>> {
        let path = self.path(version);
        let evidence_file = path.join(Evidence::FILE);
        if !evidence_file.exists() {
            return Ok(Vec::new());
        }
        let trusted = PublicKey::trusted(&[])?;
        if let Ok(bundle) = Bundle::signed(&path, &trusted) {
            return Ok(bundle.evidence.into_history());
        }
        let aside = path.with_extension("unverified.json");
        log::warn(format_args!(
            "{version}: its earlier evidence does not verify, and is kept only as {}",
            aside.display()
        ));
        atomic::copy(&evidence_file, &aside)?;
        Ok(Vec::new())
    }

    pub fn selection(&self, name: &str) -> Option<Selection> {
        store::read_json(&self.folder(name).join(SELECTION_FILE)).ok()
    }

    pub fn select(&self, name: &str, selection: Selection) -> Result<()> {
        if self.selection(name).as_ref() == Some(&selection) {
            return Ok(());
        }
        atomic::write_json(&self.folder(name).join(SELECTION_FILE), &selection)
    }

    /// Of the artifacts that have been staged.
    pub(super) fn names(&self) -> Vec<String> {
        store::folder_names(&self.folder(""))
    }

    pub(super) fn versions(&self, name: &str) -> Vec<Version> {
        store::folder_names(&self.folder(name))
            .into_iter()
            .filter(|short| short.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .map(|short| Version { name: name.into(), short })
            .collect()
    }

    /// Every version of every artifact. One that cannot be opened is warned of.
    pub fn bundles(&self) -> Vec<Bundle> {
        let mut bundles = Vec::new();
        for name in self.names() {
            for version in self.versions(&name) {
                match Bundle::open(&self.path(&version)) {
                    Ok(bundle) => bundles.push(bundle),
                    Err(error) => log::warn(describe(&error)),
                }
            }
        }
        bundles
    }
}
