//! Every reply of a large model, by its request, so that none is paid for twice.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::digest::Digest;
use toolkit_store::{self as store, atomic};

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    pub fn new(artifacts: &Path) -> Self {
        Self { folder: artifacts.join("annotations") }
    }

    /// A second run waits, and then finds the first one's replies.
    pub fn lock(&self) -> Result<impl Sized + use<>> {
        std::fs::create_dir_all(&self.folder)?;
        store::lock(&self.folder.join("lock"))
    }

    fn path(&self, url: &str, request: &Value) -> PathBuf {
        let digest = Digest::of_json(&json!([url, request]));
        let (shard, rest) = digest.as_str().split_at(2);
        self.folder.join(shard).join(format!("{rest}.json"))
    }

    pub fn get(&self, url: &str, request: &Value) -> Option<Value> {
        store::read_json(&self.path(url, request)).ok()
    }

    pub fn put(&self, url: &str, request: &Value, reply: &Value) -> Result<()> {
        atomic::write(&self.path(url, request), reply.to_string())
    }
}
