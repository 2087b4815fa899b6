//! Staged bundles: `staged/NAME/DIGEST/`. Beside them are `selected.json`, the version that the name stands for,
//! and marks such as `DIGEST.protected`.

mod bundle;
pub mod card;
mod channel;
mod evidence;
mod gc;
mod leaderboard;
pub mod ledger;
mod lifecycle;
pub mod signature;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use bundle::Bundle;
pub use channel::Channel;
pub use evidence::Evidence;
pub use leaderboard::{Entry, Status};
pub use lifecycle::Checks;

use crate::error::{bad_input, describe, suggest};
use crate::log;
use crate::store::{self, Digest, atomic, folder_names};

pub struct Registry {
    artifacts: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub digest: Digest,
    /// Of what the recipe said of the artifact when this version was selected.
    pub settings: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    /// The digest's start.
    pub short: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Protected,
    Retired,
    Replaced,
    TornDown,
}

impl Version {
    pub fn new(name: impl ToString, digest: &Digest) -> Self {
        Self { name: name.to_string(), short: digest.short().into() }
    }

    pub fn of(bundle: &Bundle) -> Self {
        Self::new(&bundle.manifest.name, &bundle.evidence.digest)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.short)
    }
}

impl Registry {
    pub fn new(artifacts: &Path) -> Self {
        Self { artifacts: artifacts.into() }
    }

    /// Apart from the lock of a run, so that a promotion need not wait for training.
    pub fn lock(&self) -> Result<std::fs::File> {
        std::fs::create_dir_all(&self.artifacts)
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
        self.path(version).with_extension(format!("{mark:?}").to_lowercase())
    }

    pub fn has(&self, version: &Version, mark: Mark) -> bool {
        self.mark_file(version, mark).exists()
    }

    fn mark(&self, version: &Version, mark: Mark, on: bool) -> Result<()> {
        match (self.has(version, mark), on) {
            (false, true) => atomic::write(&self.mark_file(version, mark), ""),
            (true, false) => Ok(std::fs::remove_file(self.mark_file(version, mark))?),
            _ => Ok(()),
        }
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
        signer: &signature::Signer,
    ) -> Result<PathBuf> {
        let (_lock, version, text) =
            (self.lock()?, Version::new(&evidence.name, &evidence.digest), evidence.to_text()?);
        atomic::write_folder(&self.path(&version), |aside| {
            atomic::copy_folder(exported, aside)?;
            atomic::write(&aside.join(card::FILE), card)?;
            atomic::write(&aside.join(signature::FILE), signer.sign(text.as_bytes()))?;
            atomic::write(&aside.join(Evidence::FILE), text)?;
            ledger::append(&self.artifacts, &ledger::Event::new("stage", &version))
        })?;
        if self.has(&version, Mark::TornDown) {
            [Mark::Retired, Mark::TornDown]
                .into_iter()
                .try_for_each(|mark| self.mark(&version, mark, false))?;
        }
        Ok(self.path(&version))
    }

    /// The earlier measurements of a version that is staged again. They are about to be signed anew, so any that
    /// the user's key did not sign are only put aside.
    pub fn history(&self, version: &Version) -> Result<Vec<evidence::Earlier>> {
        let (path, aside) = (self.path(version), self.path(version).with_extension("unverified.json"));
        if !path.join(Evidence::FILE).exists() {
            return Ok(Vec::new());
        }
        match Bundle::signed(&path, &signature::PublicKey::trusted(&[])?) {
            Ok(bundle) => Ok(bundle.evidence.into_history()),
            Err(_) => {
                log::warn(format_args!(
                    "{version}: its earlier evidence does not verify, and is kept only as {}",
                    aside.display()
                ));
                atomic::copy(&path.join(Evidence::FILE), &aside).map(|()| Vec::new())
            }
        }
    }

    pub fn selection(&self, name: &str) -> Option<Selection> {
        store::read_json(&self.folder(name).join("selected.json")).ok()
    }

    pub fn select(&self, name: &str, selection: Selection) -> Result<()> {
        if self.selection(name).as_ref() == Some(&selection) {
            return Ok(());
        }
        atomic::write_json(&self.folder(name).join("selected.json"), &selection)
    }

    fn versions(&self, name: &str) -> Vec<Version> {
        let shorts = folder_names(&self.folder(name))
            .into_iter()
            .filter(|short| short.bytes().all(|byte| byte.is_ascii_hexdigit()));
        shorts.map(|short| Version { name: name.into(), short }).collect()
    }

    /// Every version of every artifact. One that cannot be opened is warned of.
    pub fn bundles(&self) -> Vec<Bundle> {
        let versions = folder_names(&self.folder("")).into_iter().flat_map(|name| self.versions(&name));
        versions
            .filter_map(|version| {
                Bundle::open(&self.path(&version)).inspect_err(|error| log::warn(describe(error))).ok()
            })
            .collect()
    }

    /// The channel that `TASK:CHANNEL` names, which must have been promoted to.
    pub fn held_channel(&self, reference: &str) -> Result<Channel> {
        let found = self.channels().into_iter().find(|channel| channel.to_string() == reference);
        let help = || match self.channels() {
            none if none.is_empty() => {
                "there is no channel yet; `toolkit promote REF --to CHANNEL` makes one".into()
            }
            channels => suggest(reference, channels.iter().map(Channel::to_string)),
        };
        found.ok_or_else(|| bad_input(format!("there is no channel `{reference}`"), help()))
    }

    /// `NAME`, `NAME@DIGEST` with any unique start of the digest, or `TASK:CHANNEL`. `None` for a bundle folder.
    pub fn version(&self, reference: &str) -> Result<Option<Version>> {
        let (name, prefix) =
            reference.split_once('@').map_or((reference, None), |(name, prefix)| (name, Some(prefix)));
        let names = folder_names(&self.folder(""));
        if !names.iter().any(|known| known == name) {
            if Path::new(reference).is_dir() {
                return Ok(None);
            } else if reference.contains(':') {
                return Ok(self.held_channel(reference)?.holder());
            }
            let help = if names.is_empty() {
                "nothing is staged; run `toolkit phase all`".into()
            } else {
                suggest(name, names)
            };
            return Err(bad_input(
                format!("`{reference}` is not staged in {}, and is not a folder", self.artifacts.display()),
                help,
            ));
        }
        let (mut versions, selected) =
            (self.versions(name), || self.selection(name).map(|selection| selection.digest.short().into()));
        let choices = format!(
            "name one of its versions: {}",
            versions.iter().map(Version::to_string).collect::<Vec<_>>().join(", ")
        );
        let prefix = prefix
            .map(str::to_lowercase)
            .or_else(selected)
            .ok_or_else(|| bad_input(format!("no version of `{name}` is selected"), &choices))?;
        let whole = |version: &Version| {
            store::read_json::<serde_json::Value>(&self.path(version).join(Evidence::FILE)).ok()?["digest"]
                .as_str()
                .map(str::to_owned)
        };
        versions.retain(|version| {
            version.short.starts_with(&prefix)
                || (prefix.starts_with(&version.short)
                    && whole(version).is_none_or(|digest| digest.starts_with(&prefix)))
        });
        match versions.len() {
            1 => Ok(versions.pop()),
            0 => Err(bad_input(format!("`{name}` has no version {prefix}"), &choices)),
            _ => Err(bad_input(format!("`{reference}` fits several versions"), &choices)),
        }
    }
}
