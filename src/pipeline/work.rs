//! A step's results on disk: `work/PHASE/NAME/KEY/`, one folder for each set of inputs that it has run with,
//! and `last.json`, the latest attempt.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::host::Host;
use toolkit_store::{self as store, DigestCache, atomic};

use super::id::{Phase, StepId};
use super::inputs::Inputs;

const RECORD: &str = "step.json";
const BLOCKED: &str = "blocked";

pub struct Work {
    pub root: PathBuf,
}

/// One run of one step.
pub struct Job<'a> {
    pub folder: &'a Path,
    /// The start of the step's key.
    pub key: &'a str,
    /// Outlives a run that is killed or fails, and is removed once the step succeeds.
    pub checkpoint: &'a Path,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finished {
    #[serde(skip)]
    pub folder: PathBuf,
    pub inputs: Inputs,
    pub files: BTreeMap<String, Digest>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub inputs: Inputs,
    pub failure: Option<String>,
    /// The Slurm node that it ran on.
    pub node: Option<Host>,
    /// What was asked of Slurm, as far as it chooses the node and the threads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_kind: Option<String>,
}

impl Work {
    pub fn new(artifacts: &Path, id: &StepId) -> Self {
        Self { root: artifacts.join("work").join(id.phase.to_string()).join(&id.name) }
    }

    /// The steps of a phase that have left anything, a search's candidates too.
    pub fn names(artifacts: &Path, phase: Phase) -> Vec<String> {
        store::folder_names(&artifacts.join("work").join(phase.to_string()))
    }

    fn folder(&self, inputs: &Inputs) -> PathBuf {
        self.root.join(inputs.key().short())
    }

    pub fn checkpoint(&self, inputs: &Inputs) -> PathBuf {
        self.folder(inputs).with_extension("checkpoint")
    }

    /// The result for these inputs, if there is one and every byte of it is still there.
    pub fn finished(&self, inputs: &Inputs, digests: &DigestCache) -> Option<Finished> {
        let folder = self.folder(inputs);
        let finished: Finished = store::read_json(&folder.join(RECORD)).ok()?;
        let whole = finished.files.iter().all(|(name, digest)| digests.matches(&folder.join(name), digest));
        if finished.inputs == *inputs && whole { Some(Finished { folder, ..finished }) } else { None }
    }

    pub fn produce(&self, inputs: &Inputs, run: impl FnOnce(&Job) -> Result<()>) -> Result<Finished> {
        let folder = self.folder(inputs);
        let checkpoint = self.checkpoint(inputs);
        let finished = atomic::write_folder(&folder, |aside| {
            run(&Job { folder: aside, key: inputs.key().short(), checkpoint: &checkpoint })?;
            let finished = Finished {
                folder: folder.clone(),
                inputs: inputs.clone(),
                files: store::digests_below(aside)?,
            };
            atomic::write_json(&aside.join(RECORD), &finished)?;
            Ok(finished)
        })?;
        let _ = std::fs::remove_file(checkpoint);
        Ok(finished)
    }

    pub fn last(&self) -> Option<Attempt> {
        store::read_json(&self.root.join("last.json")).ok()
    }

    pub fn last_folder(&self) -> Option<PathBuf> {
        Some(self.folder(&self.last()?.inputs))
    }

    pub fn lock(&self) -> Result<std::fs::File> {
        std::fs::create_dir_all(&self.root)
            .with_context(|| format!("cannot create {}", self.root.display()))?;
        store::lock(&self.root.join("lock"))
    }

    pub fn is_locked(&self) -> bool {
        let file = std::fs::File::options().append(true).open(self.root.join("lock"));
        file.is_ok_and(|file| matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)))
    }

    pub fn note(&self, attempt: Attempt) -> Result<()> {
        if self.last().as_ref() == Some(&attempt) {
            Ok(())
        } else {
            atomic::write_json(&self.root.join("last.json"), &attempt)
        }
    }

    /// Whether the last run that was to take this step never came to it.
    pub fn was_blocked(&self) -> bool {
        self.root.join(BLOCKED).exists()
    }

    /// A step that has never run keeps no folder for this.
    pub fn note_blocked(&self, is_blocked: bool) {
        let mark = self.root.join(BLOCKED);
        let _ = if is_blocked { std::fs::write(mark, "") } else { std::fs::remove_file(mark) };
    }

    pub fn why_stale(&self, inputs: &Inputs) -> String {
        match self.last() {
            _ if self.checkpoint(inputs).exists() => {
                "it was interrupted, and will resume from its checkpoint".into()
            }
            _ if self.folder(inputs).exists() => "its results were changed, replaced or removed".into(),
            Some(last) if last.inputs != *inputs => inputs.changes_since(&last.inputs),
            Some(Attempt { failure: Some(_), .. }) => "it failed last time".into(),
            Some(_) => "its results were removed".into(),
            None => "it has not run yet".into(),
        }
    }
}
