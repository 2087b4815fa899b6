//! Where a version is kept: `staged/NAME/DIGEST/`, with marks such as `DIGEST.protected` beside it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::manifest::Manifest;
use toolkit_store::atomic;

use super::version::{Mark, Version};

pub struct Registry {
    pub(super) artifacts: PathBuf,
}

impl Registry {
    pub fn new(artifacts: &Path) -> Self {
        Self { artifacts: artifacts.into() }
    }

    pub(super) fn folder(&self, name: &str) -> PathBuf {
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

    /// A mark is an empty file, so it is there whole or not at all.
    pub(super) fn set_marks(&self, versions: &[Version], mark: Mark, on: bool) -> Result<()> {
        let mut changed = BTreeSet::new();
        for version in versions.iter().filter(|version| self.has(version, mark) != on) {
            let file = self.mark_file(version, mark);
            let folder = self.folder(&version.name);
            let result = if on {
                fs::create_dir_all(&folder).and_then(|()| File::create(&file).map(drop))
            } else {
                fs::remove_file(&file)
            };
            result.with_context(|| format!("cannot write {}", file.display()))?;
            changed.insert(folder);
        }
        changed.iter().try_for_each(|folder| atomic::sync_folder(folder))
    }

    /// Undoes a retirement and a teardown.
    pub(super) fn reinstate(&self, version: &Version) -> Result<()> {
        let version = std::slice::from_ref(version);
        self.set_marks(version, Mark::Retired, false)?;
        self.set_marks(version, Mark::TornDown, false)
    }

    /// Whether each file that its manifest names is there.
    pub(super) fn is_whole(&self, version: &Version) -> bool {
        let path = self.path(version);
        Manifest::read(&path).is_ok_and(|manifest| manifest.files.keys().all(|name| path.join(name).exists()))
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
}
