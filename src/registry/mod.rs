//! Staged bundles: `staged/NAME/DIGEST/`, and beside them `selected.json`, the version that the name stands for.

pub mod card;
mod evidence;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use evidence::Evidence;

use crate::error::{bad_input, describe, suggest};
use crate::export::Manifest;
use crate::log;
use crate::measure::{Calibration, Quality};
use crate::runtime::Predictor;
use crate::store::{self, Digest, atomic};

pub struct Registry {
    root: PathBuf,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub digest: Digest,
    /// Of what the recipe said of the artifact when this version was selected.
    pub settings: Digest,
}

/// A bundle folder whose manifest and evidence belong together.
pub struct Bundle {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub evidence: Evidence,
}

/// A bundle as `list` and `show` give it.
#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub task: String,
    pub digest: Digest,
    pub path: PathBuf,
    pub status: &'static str,
    /// The bare name stands for this version.
    pub selected: bool,
    pub channels: Vec<String>,
    pub metrics: Quality,
    pub calibration: Calibration,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let help = "copy the bundle again, or stage it again with `toolkit phase all`";
        let (manifest, file) = (Manifest::read(path)?, path.join(Evidence::FILE));
        let evidence: Evidence = store::read_input_json(&file, help)?;
        if evidence.digest != Digest::of_file(&path.join(Manifest::FILE))? {
            let message =
                format!("{}: the manifest is not the one that the evidence names; {help}", path.display());
            return Err(crate::error::Rejected(message).into());
        }
        Ok(Self { path: path.canonicalize()?, manifest, evidence })
    }

    /// In this process, once each file has been checked against the manifest.
    pub fn load(&self, threads: usize) -> Result<Predictor> {
        self.manifest.verify(&self.path, Digest::of_file)?;
        Predictor::load(&self.path, &self.manifest, threads)
    }
}

fn folder_names(folder: &Path) -> Vec<String> {
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

impl Registry {
    pub fn new(artifacts: &Path) -> Self {
        Self { root: artifacts.join("staged") }
    }

    pub fn path(&self, name: &str, digest: &Digest) -> PathBuf {
        self.root.join(name).join(digest.short())
    }

    /// Copies an export's files, and adds the card and the evidence.
    pub fn stage(&self, exported: &Path, card: &str, evidence: &Evidence) -> Result<PathBuf> {
        let path = self.path(&evidence.name, &evidence.digest);
        atomic::write_folder(&path, |aside| {
            for file in store::files_below(exported)? {
                atomic::copy(&exported.join(&file), &aside.join(&file))?;
            }
            atomic::write(&aside.join(card::FILE), card)?;
            atomic::write_json(&aside.join(Evidence::FILE), evidence)
        })?;
        Ok(path)
    }

    pub fn selection(&self, name: &str) -> Option<Selection> {
        store::read_json(&self.root.join(name).join("selected.json")).ok()
    }

    pub fn select(&self, name: &str, selection: Selection) -> Result<()> {
        if self.selection(name).as_ref() == Some(&selection) {
            return Ok(());
        }
        atomic::write_json(&self.root.join(name).join("selected.json"), &selection)
    }

    pub fn entry(&self, bundle: &Bundle) -> Entry {
        let Evidence { name, digest, metrics, calibration, .. } = bundle.evidence.clone();
        let selected = self.selection(&name).is_some_and(|selection| selection.digest == digest);
        let (task, path) = (bundle.manifest.task.clone(), bundle.path.clone());
        Entry {
            name,
            task,
            digest,
            path,
            status: "staged",
            selected,
            channels: Vec::new(),
            metrics,
            calibration,
        }
    }

    fn versions(&self, name: &str) -> Vec<String> {
        let mut versions = folder_names(&self.root.join(name));
        versions.retain(|version| version.bytes().all(|byte| byte.is_ascii_hexdigit()));
        versions
    }

    /// Every version of every artifact: by task, the selected versions first, then the best first.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for name in folder_names(&self.root) {
            for version in self.versions(&name) {
                match Bundle::open(&self.root.join(&name).join(version)) {
                    Ok(bundle) => entries.push(self.entry(&bundle)),
                    Err(error) => log::warn(describe(&error)),
                }
            }
        }
        let score = |entry: &Entry| entry.metrics.first.metrics.main().1;
        entries.sort_by(|a, b| {
            (&a.task, b.selected).cmp(&(&b.task, a.selected)).then(score(b).total_cmp(&score(a)))
        });
        entries
    }

    /// `NAME`, `NAME@DIGEST` with any unique start of the digest, or the path of a bundle folder.
    pub fn resolve(&self, reference: &str) -> Result<Bundle> {
        let (name, prefix) =
            reference.split_once('@').map_or((reference, None), |(name, prefix)| (name, Some(prefix)));
        let names = folder_names(&self.root);
        if !names.iter().any(|known| known == name) {
            if Path::new(reference).is_dir() {
                return Bundle::open(Path::new(reference));
            }
            let help = if names.is_empty() {
                "nothing is staged; run `toolkit phase all`".into()
            } else {
                suggest(name, names)
            };
            return Err(bad_input(
                format!("`{reference}` is not staged in {}, and is not a folder", self.root.display()),
                help,
            ));
        }
        let selected = || self.selection(name).map(|selection| selection.digest.to_string());
        let versions = self.versions(name);
        let choices = format!("name one of its versions as {name}@DIGEST: {}", versions.join(", "));
        let prefix = prefix.map(str::to_lowercase).or_else(selected);
        let prefix =
            prefix.ok_or_else(|| bad_input(format!("no version of `{name}` is selected"), &choices))?;
        let fitting: Vec<&String> = versions
            .iter()
            .filter(|short| short.starts_with(&prefix) || prefix.starts_with(*short))
            .collect();
        let unknown = || bad_input(format!("`{name}` has no version {prefix}"), &choices);
        match fitting[..] {
            [version] => Some(Bundle::open(&self.root.join(name).join(version))?)
                .filter(|bundle| bundle.evidence.digest.as_str().starts_with(&prefix))
                .ok_or_else(unknown),
            [] => Err(unknown()),
            _ => Err(bad_input(format!("`{reference}` fits several versions"), &choices)),
        }
    }
}
