//! Staging a bundle, and finding those that are staged. `selected.json` has the version that a name stands for.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::describe;
use toolkit_store::{self as store, atomic, log};

use super::bundle::Bundle;
use super::card;
use super::evidence::{Earlier, Evidence};
use super::folders::Registry;
use super::journal::{Change, Effect};
use super::ledger::{Action, Event};
use super::signature::{self, PublicKey, Signer};
use super::version::Version;

const SELECTION_FILE: &str = "selected.json";

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub digest: Digest,
    /// Of what the recipe said of the artifact when this version was selected.
    pub settings: Digest,
}

impl Registry {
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
        let effect = Effect::Staged(Digest::of(&text));
        let change = Change { event: Event::new(Action::Stage, &version), version, effect };
        self.commit(vec![change], || {
            atomic::write_folder(&path, |aside| {
                atomic::copy_folder(exported, aside)?;
                atomic::write(&aside.join(card::FILE), card)?;
                atomic::write(&aside.join(signature::FILE), signer.sign(text.as_bytes()))?;
                atomic::write(&aside.join(Evidence::FILE), text)
            })
        })?;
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
        let versions: Vec<Version> = self.names().iter().flat_map(|name| self.versions(name)).collect();
        let open = |version: &Version| {
            Bundle::open(&self.path(version)).inspect_err(|error| log::warn(describe(error)))
        };
        versions.par_iter().filter_map(|version| open(version).ok()).collect()
    }
}
