//! `manifest.json`: what a bundle is, how to prompt it, and the digest of each of its files.
//! It holds no time or host, so the same model always gives the same manifest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle_files::BundleFiles;
use crate::choices::{Decoding, Export};
use crate::columns::{Columns, Kind};
use crate::decode::options::DecodeOptions;
use crate::digest::Digest;
use crate::engine::runtime::Runtime;
use crate::error::{bad_input, rejected};
use crate::files::stays_inside;
use crate::head::Head;

/// Holds the head of a GGUF bundle, where llama.cpp cannot apply it.
pub const HEAD_FILE: &str = "head.safetensors";
pub const STAGE_AGAIN: &str = "name a whole bundle folder, or stage it again with `toolkit phase all`";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub name: String,
    pub task: String,
    pub kind: Kind,
    pub export: Export,
    /// What it was proven in, if not in its export's usual runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// Whether the usual runtime of its export cannot load it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_native: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduce_range: Option<bool>,
    /// The matrices whose quantization error was too large in plain int8, and the scheme that each got instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repairs: BTreeMap<String, String>,
    #[serde(flatten)]
    pub origin: Origin,
    pub columns: Columns,
    pub decoding: Decoding,
    #[serde(flatten)]
    pub head: Head,
    /// The novelty above which no label is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abstain_novelty: Option<f64>,
    pub model_file: String,
    /// Where llama.cpp cannot apply the head: the file that holds it, and how it is applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separate_head: Option<SeparateHead>,
    pub files: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeparateHead {
    pub file: String,
    pub steps: Vec<String>,
}

/// What a model was cut from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The hub id, or the folder's name.
    pub base: String,
    /// The hub's commit, or a digest of the folder's files.
    pub base_revision: String,
    pub layers: Vec<usize>,
    /// Of a BERT that is narrower than the base, and was distilled from those layers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub width: Option<usize>,
}

impl Origin {
    /// Of a model that keeps some of this one's `layers`.
    pub fn cut(&self, layers: &[usize]) -> Self {
        Self {
            layers: layers.iter().filter_map(|layer| self.layers.get(*layer).copied()).collect(),
            ..self.clone()
        }
    }
}

impl Manifest {
    pub const FILE: &str = "manifest.json";
    /// The latest. Version 2 adds records, chosen fields, nested spans, typed values and withheld spans.
    const VERSION: u32 = 2;

    /// The oldest version that says all of a bundle, so that a runtime which would misread it refuses it.
    pub fn version_for(head: &Head, columns: &Columns) -> u32 {
        let rules = head.schema().rules();
        let withholds_values = !rules.is_empty() && head.abstain().is_some();
        let has_types = !columns.types.fields.is_empty() || rules.iter().any(|rule| rule.is_chosen());
        if head.is_stock() && !withholds_values && !has_types { 1 } else { Self::VERSION }
    }

    pub fn read(bundle: &Path) -> Result<Self> {
        Self::read_from(&BundleFiles::Folder(bundle.to_owned()))
    }

    pub fn read_from(files: &BundleFiles) -> Result<Self> {
        let fault = |cause: String, help| bad_input(format!("{}: {cause}", files.place(Self::FILE)), help);
        let json = files.json(Self::FILE, STAGE_AGAIN)?;
        let version = &json["format_version"];
        if !(1..=Self::VERSION).any(|known| version == known) {
            return Err(fault(format!("format_version {version} is not known"), "use a newer toolkit"));
        }
        let manifest: Self =
            serde_json::from_value(json).map_err(|error| fault(error.to_string(), STAGE_AGAIN))?;
        match manifest.unusable_name() {
            Some(cause) => Err(fault(cause, STAGE_AGAIN)),
            None => Ok(manifest),
        }
    }

    /// Its names become paths, which must not lead out of the bundle or the registry.
    fn unusable_name(&self) -> Option<String> {
        if let Some(name) = self.files.keys().find(|name| !stays_inside(name)) {
            return Some(format!("{name} is outside the bundle"));
        }
        for name in [&self.name, &self.task] {
            if !stays_inside(name) || name.contains('/') {
                return Some(format!("`{name}` cannot be a name"));
            }
        }
        if !self.files.contains_key(&self.model_file) {
            return Some(format!("{} is not among the files", self.model_file));
        }
        None
    }

    pub fn runtime(&self) -> Runtime {
        self.runtime.unwrap_or(Runtime::of(self.export))
    }

    /// How `predict` asks.
    pub fn decode_options(&self) -> DecodeOptions {
        self.head.variants(self.decoding)[0]
    }

    /// `hash` may answer from a cache.
    pub fn verify(&self, bundle: &Path, hash: impl Fn(&Path) -> Result<Digest>) -> Result<()> {
        self.verify_with(&BundleFiles::Folder(bundle.to_owned()), |name| hash(&bundle.join(name)))
    }

    pub fn verify_files(&self, files: &BundleFiles) -> Result<()> {
        self.verify_with(files, |name| files.digest(name))
    }

    fn verify_with(&self, files: &BundleFiles, hash: impl Fn(&str) -> Result<Digest>) -> Result<()> {
        for (name, digest) in &self.files {
            if !hash(name).is_ok_and(|found| found == *digest) {
                let place = files.place(name);
                let remedy = "copy the bundle again, or stage it again with `toolkit phase all`";
                return Err(rejected(format!("{place} is missing or does not match the manifest; {remedy}")));
            }
        }
        Ok(())
    }
}
