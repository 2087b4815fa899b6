//! Where a checkpoint's files are: in a folder, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::error::bad_input;
use crate::store::{self, hub::Repo};

pub(super) const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone)]
pub enum Location {
    Folder(PathBuf),
    Hub { id: String, commit: String },
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Hub { id, commit } => write!(f, "{id}@{commit}"),
        }
    }
}

impl Location {
    fn held(&self, name: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(name)).filter(|path| path.is_file()),
            Self::Hub { id, commit } => Repo::new(id).cached(commit, name),
        }
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(_) => Ok(self.held(name)),
            Self::Hub { id, commit } => Repo::new(id).file(commit, name),
        }
    }

    pub fn missing(&self, name: &str) -> anyhow::Error {
        let help = "a base needs config.json, tokenizer.json and safetensors weights, as `save_pretrained` writes them";
        bad_input(format!("{self} has no {name}"), help)
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.fetch(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        // A cached index is taken without asking the hub whether there is a single file too.
        let single = if self.held(INDEX).is_some() { self.held(SINGLE) } else { self.fetch(SINGLE)? };
        if let Some(single) = single {
            return Ok(vec![single]);
        }
        let path = self.fetch(INDEX)?.ok_or_else(|| self.missing(SINGLE))?;
        let index: Index = store::read_input_json(&path, "download or save the checkpoint again")?;
        let shard = |name: &String| {
            if store::stays_inside(name) {
                return self.require(name);
            }
            Err(bad_input(
                format!("{} names {name}, outside its folder", path.display()),
                "use a checkpoint that you trust",
            ))
        };
        index.weight_map.values().collect::<BTreeSet<_>>().into_iter().map(shard).collect()
    }

    /// `tokenizer.json`, or else a BERT's `vocab.txt` and, if there is one, its `tokenizer_config.json`.
    pub fn tokenizer_files(&self) -> Result<Vec<PathBuf>> {
        if let Some(whole) = self.fetch("tokenizer.json")? {
            return Ok(vec![whole]);
        }
        let words = self.fetch("vocab.txt")?.ok_or_else(|| self.missing("tokenizer.json"))?;
        Ok([words].into_iter().chain(self.fetch("tokenizer_config.json")?).collect())
    }

    /// Every file that training reads.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        Ok([vec![self.require("config.json")?], self.tokenizer_files()?, self.weight_files()?].concat())
    }
}
