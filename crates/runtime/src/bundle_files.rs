//! A bundle's files, in a folder or in memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::digest::Digest;
use crate::error::bad_input;
use crate::files;
use crate::model::weights::{Bytes, TensorFile, map_file};

pub enum BundleFiles {
    Folder(PathBuf),
    /// By each file's path within the bundle.
    Memory(BTreeMap<String, Arc<Vec<u8>>>),
}

impl BundleFiles {
    /// What a message calls the file.
    pub fn place(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(name).display().to_string(),
            Self::Memory(_) => name.to_owned(),
        }
    }

    pub fn bytes(&self, name: &str) -> Result<Arc<Vec<u8>>> {
        match self {
            Self::Folder(folder) => files::read(&folder.join(name)).map(Arc::new),
            Self::Memory(files) => files.get(name).cloned().with_context(|| format!("{name} is missing")),
        }
    }

    /// A fault is the user's to mend, as `help` says.
    pub fn json(&self, name: &str, help: &str) -> Result<Value> {
        let bytes = self.bytes(name).map_err(|error| bad_input(format!("{error:#}"), help))?;
        serde_json::from_slice(&bytes)
            .map_err(|error| bad_input(format!("{} is damaged: {error}", self.place(name)), help))
    }

    /// Only the parts that are used are read.
    pub fn mapped(&self, name: &str) -> Result<Bytes> {
        match self {
            Self::Folder(folder) => map_file(&folder.join(name)),
            Self::Memory(_) => Ok(self.bytes(name)?),
        }
    }

    pub fn tensors(&self, name: &str) -> Result<TensorFile> {
        TensorFile::from_bytes(&self.place(name), self.mapped(name)?)
    }

    pub fn digest(&self, name: &str) -> Result<Digest> {
        match self {
            Self::Folder(folder) => Digest::of_file(&folder.join(name)),
            Self::Memory(_) => Ok(Digest::of(self.bytes(name)?.as_slice())),
        }
    }
}
