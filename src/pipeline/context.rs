//! What a step may read besides its own settings. The recipe is not here, so no step can use a key that it has not
//! taken into its settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::host::Host;
use toolkit_store::{self as store, DigestCache};

use super::id::StepId;
use super::work::Finished;

#[derive(Clone)]
pub struct Context<'a> {
    pub artifacts: &'a Path,
    pub host: Host,
    /// Only looking: nothing is written or downloaded.
    pub read_only: bool,
    /// Steps may run on other machines than the one that checks them.
    pub remote: bool,
    pub digests: &'a DigestCache,
    pub finished: BTreeMap<StepId, Finished>,
}

/// What a step reads of the steps that it needs.
impl Context<'_> {
    pub fn path(&self, step: &StepId, file: &str) -> PathBuf {
        self.finished[step].folder.join(file)
    }

    pub fn read<T: DeserializeOwned>(&self, step: &StepId, file: &str) -> Result<T> {
        store::read_json(&self.path(step, file))
    }

    /// One digest for those of a step's files whose paths start with `prefix`.
    pub fn digest(&self, step: &StepId, prefix: &str) -> Digest {
        let files: Vec<_> =
            self.finished[step].files.iter().filter(|(name, _)| name.starts_with(prefix)).collect();
        Digest::of_json(&files)
    }
}
