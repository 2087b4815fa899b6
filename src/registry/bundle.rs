//! A bundle folder: opening it, verifying it and loading it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use toolkit_data::ReadOptions;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;
use toolkit_store::{self as store, log};

use super::card;
use super::evidence::Evidence;
use super::signature::{self, PublicKey, Trust};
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
    /// For a file of texts. A model that was made of label names has no column to insist on.
    pub fn read_options(&self, given: ReadOptions) -> ReadOptions {
        let columns = &self.manifest.columns;
        if self.evidence.data.is_empty() { given.for_new_texts(columns) } else { given.like(columns) }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let manifest = Manifest::read(path)?;
        let evidence = read_evidence(&path.join(Evidence::FILE))?;
        if evidence.digest != Digest::of_file(&path.join(Manifest::FILE))? {
            let fault = format!("the manifest is not the one that the evidence names; {REMEDY}");
            return Err(rejected_at(path, fault));
        }
        let bundle = Self { path: path.canonicalize()?, manifest, evidence };
        if let Some(expected) = Version::at(&bundle.path).filter(|expected| *expected != Version::of(&bundle))
        {
            let fault = format!("this is the place of {expected}, but it holds {}; {REMEDY}", bundle.title());
            return Err(rejected_at(path, fault));
        }
        Ok(bundle)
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
        bundle.check_card()?;
        for name in store::files_below(path)? {
            let belongs =
                bundle.manifest.files.contains_key(&name) || METADATA_FILES.contains(&name.as_str());
            if !belongs {
                return Err(rejected_at(&path.join(name), "this file is not part of the bundle; remove it"));
            }
        }
        Ok(bundle)
    }

    fn check_card(&self) -> Result<()> {
        if Digest::of(read_metadata(&self.path, card::FILE)?) == self.evidence.card_sha256 {
            return Ok(());
        }
        Err(rejected_at(&self.path.join(card::FILE), format!("it does not match the evidence; {REMEDY}")))
    }

    /// What comes before a bundle is run: it must match its signature, and its files the manifest.
    pub fn check(&self, trust: &Trust) -> Result<()> {
        self.check_signature(trust)?;
        // A deployment may leave the card behind.
        if self.path.join(card::FILE).exists() {
            self.check_card()?;
        }
        self.manifest.verify(&self.path, Digest::of_file)
    }

    /// That the evidence is as it was signed.
    pub fn check_signature(&self, trust: &Trust) -> Result<()> {
        let evidence = read_metadata(&self.path, Evidence::FILE)?;
        let signature = read_metadata(&self.path, signature::FILE)?;
        if !trust.keys.iter().any(|key| key.signed(&evidence, &signature)) {
            let signer = &self.evidence.signer;
            let is_whole = |key: PublicKey| key.fingerprint() == *signer && key.signed(&evidence, &signature);
            let own_key = self.evidence.signer_key.as_deref().map(PublicKey::from_base64);
            if trust.keys.iter().any(|key| key.fingerprint() == *signer)
                || own_key.is_some_and(|key| !key.is_some_and(is_whole))
            {
                return Err(rejected_at(&self.path, format!("it does not match its signature; {REMEDY}")));
            }
            let unknown = format!(
                "{} is signed by the key {}, which is not trusted here",
                self.title(),
                signer.short()
            );
            if trust.is_strict {
                return Err(rejected(format!("{unknown}; name that key with --key, if you trust it")));
            }
            log::warn(format_args!("{unknown}; --key names the keys to require"));
        }
        Ok(())
    }

    /// In this process, once it has been checked.
    pub fn load(&self, trust: &Trust, threads: usize) -> Result<Predictor> {
        self.check(trust)?;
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
