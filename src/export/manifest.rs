//! `manifest.json`: what a bundle is, how to prompt it, and the digest of each of its files.
//! It holds no time or host, so the same model always gives the same manifest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::data::Columns;
use crate::error::{Rejected, bad_input};
use crate::recipe::{Decoding, Export, Kind};
use crate::store::{self, Digest};
use crate::task::{Spec, Way};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub name: String,
    pub task: String,
    pub kind: Kind,
    pub export: Export,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduce_range: Option<bool>,
    /// The matrices that plain int8 harmed, and what was done with each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub repairs: BTreeMap<String, String>,
    #[serde(flatten)]
    pub origin: Origin,
    pub columns: Columns,
    pub decoding: Decoding,
    #[serde(flatten)]
    pub spec: Spec,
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
}

impl Manifest {
    pub const FILE: &str = "manifest.json";
    pub const VERSION: u32 = 1;

    pub fn read(bundle: &Path) -> Result<Self> {
        let (path, help) = (
            bundle.join(Self::FILE),
            "name a whole bundle folder, or stage it again with `toolkit phase all`",
        );
        let fault = |cause: String, help| bad_input(format!("{}: {cause}", path.display()), help);
        let json: Value = store::read_input_json(&path, help)?;
        if json["format_version"] != Self::VERSION {
            return Err(fault(
                format!("format_version {} is not known", json["format_version"]),
                "use a newer toolkit",
            ));
        }
        let manifest: Self = serde_json::from_value(json).map_err(|error| fault(error.to_string(), help))?;
        if let Some(name) = manifest.files.keys().find(|name| !store::stays_inside(name)) {
            return Err(fault(format!("{name} is outside the bundle"), help));
        } else if let Some(name) = [&manifest.name, &manifest.task]
            .into_iter()
            .find(|name| !store::stays_inside(name) || name.contains('/'))
        {
            return Err(fault(format!("`{name}` cannot be a name"), help));
        } else if !manifest.files.contains_key(&manifest.model_file) {
            return Err(fault(format!("{} is not among the files", manifest.model_file), help));
        }
        Ok(manifest)
    }

    /// How `predict` asks.
    pub fn way(&self) -> Way {
        self.spec.ways(self.decoding)[0]
    }

    pub fn verify(&self, bundle: &Path, hash: impl Fn(&Path) -> Result<Digest>) -> Result<()> {
        for (name, digest) in &self.files {
            let path = bundle.join(name);
            if !hash(&path).is_ok_and(|found| found == *digest) {
                let remedy = "copy the bundle again, or stage it again with `toolkit phase all`";
                return Err(Rejected(format!(
                    "{} is missing or does not match the manifest; {remedy}",
                    path.display()
                ))
                .into());
            }
        }
        Ok(())
    }
}
