//! A bundle folder: opening it, verifying it and loading it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;
use toolkit_store as store;

use super::card;
use super::evidence::Evidence;
use super::signature::{self, PublicKey};
use super::version::Version;
use crate::runtime::worker::Worker;
use crate::{measure, runtime};

const REMEDY: &str = "copy the bundle again, or stage it again with `toolkit phase all`";
/// The files that the manifest does not cover: they cover it, or each other.
pub const METADATA_FILES: [&str; 4] = [Manifest::FILE, Evidence::FILE, signature::FILE, card::FILE];

/// Its manifest and evidence belong together; [`Bundle::verify`] checks the rest.
pub struct Bundle {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub evidence: Evidence,
}

impl Version {
    pub fn of(bundle: &Bundle) -> Self {
        Self::new(&bundle.manifest.name, &bundle.evidence.digest)
    }
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let manifest = Manifest::read(path)?;
        let evidence = read_evidence(&path.join(Evidence::FILE))?;
        if evidence.digest != Digest::of_file(&path.join(Manifest::FILE))? {
            let fault = format!("the manifest is not the one that the evidence names; {REMEDY}");
            return Err(rejected_at(path, fault));
        }
        Ok(Self { path: path.canonicalize()?, manifest, evidence })
    }

    /// Opens a bundle only if a trusted key signed its evidence. Nothing of it is parsed before that holds.
    pub(super) fn signed(path: &Path, trusted: &[PublicKey]) -> Result<Self> {
        let evidence = read_metadata(path, Evidence::FILE)?;
        let signature = read_metadata(path, signature::FILE)?;
        if !trusted.iter().any(|key| key.signed(&evidence, &signature)) {
            let remedy = "if it is someone else's, name their public key with --key";
            let fault = format!("the evidence has been changed, or no trusted key signed it; {remedy}");
            return Err(rejected_at(path, fault));
        }
        Self::open(path).map_err(|error| rejected(format!("{error:#}")))
    }

    /// Opens a bundle only if it is signed, and every file is as it was then.
    pub fn verify(path: &Path, trusted: &[PublicKey]) -> Result<Self> {
        let bundle = Self::signed(path, trusted)?;
        bundle.manifest.verify(path, Digest::of_file)?;
        let card = read_metadata(path, card::FILE)?;
        if Digest::of(card) != bundle.evidence.card_sha256 {
            let fault = format!("it does not match the evidence; {REMEDY}");
            return Err(rejected_at(&path.join(card::FILE), fault));
        }
        for name in store::files_below(path)? {
            let belongs =
                bundle.manifest.files.contains_key(&name) || METADATA_FILES.contains(&name.as_str());
            if !belongs {
                return Err(rejected_at(&path.join(name), "this file is not part of the bundle; remove it"));
            }
        }
        Ok(bundle)
    }

    /// In this process, once each file has been checked against the manifest.
    pub fn load(&self, threads: usize) -> Result<Predictor> {
        self.manifest.verify(&self.path, Digest::of_file)?;
        runtime::load(&self.path, &self.manifest, threads)
    }

    /// Starts the artifact here, in a process of its own, and requires an answer to each of a few texts.
    pub fn check_health(&self, threads: usize) -> Result<()> {
        self.predict_samples(threads).map_err(|error| {
            rejected_at(&self.path, format!("the artifact gives no healthy answer here: {error:#}"))
        })
    }

    fn predict_samples(&self, threads: usize) -> Result<()> {
        let mut worker = Worker::spawn(&self.path, threads, Duration::from_secs(120))?;
        let options = self.manifest.decode_options();
        for text in ["Hello", "Where is my order?", "Please call me in Oslo on 3 May."] {
            let prediction = worker.answer(text, options)?;
            if measure::failed(&prediction, options.decoding) {
                let cause = prediction.error.as_deref().unwrap_or("the reply is empty");
                bail!("to {text:?}: {cause}");
            }
        }
        Ok(())
    }

    /// `NAME@DIGEST`, with the digest's start.
    pub fn title(&self) -> String {
        Version::of(self).to_string()
    }
}

fn read_evidence(file: &Path) -> Result<Evidence> {
    let json: Value = store::read_input_json(file, REMEDY)?;
    if json["format_version"] != Evidence::VERSION {
        let message = format!("{}: format_version {} is not known", file.display(), json["format_version"]);
        return Err(bad_input(message, "use a newer toolkit"));
    }
    serde_json::from_value(json).map_err(|error| bad_input(format!("{}: {error}", file.display()), REMEDY))
}

/// A bundle that lacks one of these files fails its verification.
fn read_metadata(bundle: &Path, name: &str) -> Result<Vec<u8>> {
    store::read(&bundle.join(name)).map_err(|error| rejected(format!("{error:#}; {REMEDY}")))
}

fn rejected_at(path: &Path, fault: impl Display) -> anyhow::Error {
    rejected(format!("{}: {fault}", path.display()))
}
