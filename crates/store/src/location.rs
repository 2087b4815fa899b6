//! Where a checkpoint's files are: in a folder, or on the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::files::{read_input_json, stays_inside};
use toolkit_runtime::model::stored::missing;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::vocab::read::TokenizerSettings;

use crate::hub::{self, Repo};
use crate::log;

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

    /// A file that a checkpoint can do without. If the hub cannot be asked, what the cache holds is taken for all.
    fn optional(&self, name: &str) -> Option<PathBuf> {
        self.fetch(name).unwrap_or_else(|error| {
            if !hub::offline() {
                log::warn(format_args!("{self} is taken to have no {name}: {error:#}"));
            }
            None
        })
    }

    fn optional_json(&self, name: &str) -> Result<Value> {
        self.optional(name)
            .map_or(Ok(Value::Null), |path| read_input_json(&path, "download or save the checkpoint again"))
    }

    /// Whether it is a sentence-transformers model that takes the mean of its tokens' states.
    pub fn pools_mean(&self) -> Result<bool> {
        let modules = self.optional_json("modules.json")?;
        let is_pooling =
            |module: &&Value| module["type"].as_str().is_some_and(|kind| kind.ends_with(".Pooling"));
        let folder = modules.as_array().and_then(|modules| modules.iter().find(is_pooling)?["path"].as_str());
        let Some(folder) = folder.filter(|folder| stays_inside(folder)) else { return Ok(false) };
        let pooling = self.optional_json(&format!("{folder}/config.json"))?;
        Ok(pooling["pooling_mode_mean_tokens"] == true || pooling["pooling_mode"] == "mean")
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

    /// `tokenizer.json`, or else a BERT's `vocab.txt`.
    pub fn tokenizer_file(&self) -> Result<PathBuf> {
        let whole = match self.held("vocab.txt") {
            Some(_) => self.optional(Model::TOKENIZER),
            None => self.fetch(Model::TOKENIZER)?,
        };
        match whole {
            Some(whole) => Ok(whole),
            None => self.fetch("vocab.txt")?.ok_or_else(|| missing(self, Model::TOKENIZER)),
        }
    }

    pub fn tokenizer_settings(&self) -> Result<TokenizerSettings> {
        Ok(TokenizerSettings {
            config: self.optional_json(Model::TOKENIZER_CONFIG)?,
            added: self.optional_json("added_tokens.json")?,
        })
    }

    /// The files that a folder is known by. Stored digests depend on this list.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let tokenizer = self.tokenizer_file()?;
        let config =
            if tokenizer.ends_with("vocab.txt") { self.optional(Model::TOKENIZER_CONFIG) } else { None };
        let mut files = vec![self.require("config.json")?, tokenizer];
        files.extend(config.into_iter().chain(self.weight_files()?));
        Ok(files)
    }
}
