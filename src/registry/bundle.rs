//! A bundle folder: opening it, verifying it and loading it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::signature::{self, PublicKey};
use super::{Evidence, Version, card};
use crate::error::{Rejected, bad_input};
use crate::export::Manifest;
use crate::measure;
use crate::runtime::Predictor;
use crate::runtime::worker::Worker;
use crate::store::{self, Digest};

const REMEDY: &str = "copy the bundle again, or stage it again with `toolkit phase all`";
/// The files that the manifest does not cover: they cover it, or each other.
pub const PAPERS: [&str; 4] = [Manifest::FILE, Evidence::FILE, signature::FILE, card::FILE];

/// Its manifest and evidence belong together; [`Bundle::verify`] checks the rest.
pub struct Bundle {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub evidence: Evidence,
}

fn rejected(path: &Path, fault: impl std::fmt::Display) -> anyhow::Error {
    Rejected(format!("{}: {fault}", path.display())).into()
}

fn paper(path: &Path, name: &str) -> Result<Vec<u8>> {
    Ok(store::read(&path.join(name)).map_err(|error| Rejected(format!("{error:#}; {REMEDY}")))?)
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let (manifest, file) = (Manifest::read(path)?, path.join(Evidence::FILE));
        let json: serde_json::Value = store::read_input_json(&file, REMEDY)?;
        if json["format_version"] != Evidence::VERSION {
            return Err(bad_input(
                format!("{}: format_version {} is not known", file.display(), json["format_version"]),
                "use a newer toolkit",
            ));
        }
        let evidence: Evidence = serde_json::from_value(json)
            .map_err(|error| bad_input(format!("{}: {error}", file.display()), REMEDY))?;
        if evidence.digest != Digest::of_file(&path.join(Manifest::FILE))? {
            return Err(rejected(
                path,
                format_args!("the manifest is not the one that the evidence names; {REMEDY}"),
            ));
        }
        Ok(Self { path: path.canonicalize()?, manifest, evidence })
    }

    /// Opens a bundle only if a trusted key signed its evidence. Nothing of it is parsed before that holds.
    pub(super) fn signed(path: &Path, trusted: &[PublicKey]) -> Result<Self> {
        let (evidence, signature) = (paper(path, Evidence::FILE)?, paper(path, signature::FILE)?);
        if !trusted.iter().any(|key| key.signed(&evidence, &signature)) {
            let remedy = "if it is someone else's, name their public key with --key";
            return Err(rejected(
                path,
                format_args!("the evidence has been changed, or no trusted key signed it; {remedy}"),
            ));
        }
        Ok(Self::open(path).map_err(|error| Rejected(format!("{error:#}")))?)
    }

    /// Opens a bundle only if it is signed, and every file is as it was then.
    pub fn verify(path: &Path, trusted: &[PublicKey]) -> Result<Self> {
        let bundle = Self::signed(path, trusted)?;
        bundle.manifest.verify(path, Digest::of_file)?;
        if Digest::of(paper(path, card::FILE)?) != bundle.evidence.card_sha256 {
            return Err(rejected(
                &path.join(card::FILE),
                format_args!("it does not match the evidence; {REMEDY}"),
            ));
        }
        match store::files_below(path)?
            .iter()
            .find(|name| !bundle.manifest.files.contains_key(*name) && !PAPERS.contains(&name.as_str()))
        {
            Some(added) => Err(rejected(&path.join(added), "this file is not part of the bundle; remove it")),
            None => Ok(bundle),
        }
    }

    /// In this process, once each file has been checked against the manifest.
    pub fn load(&self, threads: usize) -> Result<Predictor> {
        self.manifest.verify(&self.path, Digest::of_file)?;
        Predictor::load(&self.path, &self.manifest, threads)
    }

    /// Starts the artifact here, in a process of its own, and requires an answer to each of a few texts.
    pub fn check_health(&self, threads: usize) -> Result<()> {
        let attempt = || {
            let (mut worker, way) =
                (Worker::spawn(&self.path, threads, Duration::from_secs(120))?, self.manifest.way());
            for text in ["Hello", "Where is my order?", "Please call me in Oslo on 3 May."] {
                let reply = worker.answer(text, way)?;
                ensure!(
                    !measure::failed(&reply, way.decoding),
                    "to {text:?}: {}",
                    reply.error.unwrap_or("the reply is empty".into())
                );
            }
            Ok(())
        };
        attempt().map_err(|error| {
            rejected(&self.path, format_args!("the artifact gives no healthy answer here: {error:#}"))
        })
    }

    /// `NAME@DIGEST`, with the digest's start.
    pub fn title(&self) -> String {
        Version::of(self).to_string()
    }
}
