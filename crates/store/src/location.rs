//! Where a checkpoint's files are: in a folder, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::{read_input_json, stays_inside};
use toolkit_runtime::model::stored::missing;
use toolkit_runtime::model::trained::Model;

use crate::hub::Repo;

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

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        self.fetch(name)?.ok_or_else(|| missing(self, name))
    }

    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        // A cached index is taken without asking the hub whether there is a single file too.
        let single =
            if self.held(INDEX).is_some() { self.held(Model::WEIGHTS) } else { self.fetch(Model::WEIGHTS)? };
        match single {
            Some(single) => Ok(vec![single]),
            None => self.shards(),
        }
    }

    fn shards(&self) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let path = self.fetch(INDEX)?.ok_or_else(|| missing(self, Model::WEIGHTS))?;
        let index: Index = read_input_json(&path, "download or save the checkpoint again")?;
        let names: BTreeSet<&String> = index.weight_map.values().collect();
        let mut shards = Vec::new();
        for name in names {
            if !stays_inside(name) {
                return Err(bad_input(
                    format!("{} names {name}, outside its folder", path.display()),
                    "use a checkpoint that you trust",
                ));
            }
            shards.push(self.require(name)?);
        }
        Ok(shards)
    }

    /// `tokenizer.json`, or else a BERT's `vocab.txt` and, if there is one, its `tokenizer_config.json`.
    pub fn tokenizer_files(&self) -> Result<Vec<PathBuf>> {
        if let Some(whole) = self.fetch("tokenizer.json")? {
            return Ok(vec![whole]);
        }
        let words = self.fetch("vocab.txt")?.ok_or_else(|| missing(self, "tokenizer.json"))?;
        let mut files = vec![words];
        if let Some(config) = self.fetch("tokenizer_config.json")? {
            files.push(config);
        }
        Ok(files)
    }

    /// Every file that training reads.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = vec![self.require("config.json")?];
        files.extend(self.tokenizer_files()?);
        files.extend(self.weight_files()?);
        Ok(files)
    }
}
