//! Keeps the ledger true to the registry, wherever a kill falls. A change is noted in `pending.json`, then made by one
//! rename or one new file, and only then written to the ledger. Whoever takes the lock next finishes what is noted:
//! a change that was made gets its line, and one that was not is dropped.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;
use toolkit_store::{self as store, atomic};

use super::evidence::Evidence;
use super::folders::Registry;
use super::ledger::{self, Event};
use super::version::{Mark, Version};

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub event: Event,
    pub version: Version,
    pub effect: Effect,
}

/// What holds of the version once the change is made.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// It holds a channel, in place of another version.
    Holds {
        task: String,
        channel: String,
        replaced: Option<Version>,
    },
    Marked(Mark),
    Unmarked(Mark),
    /// Its evidence has this digest.
    Staged(Digest),
}

#[derive(Serialize, Deserialize)]
struct Pending {
    /// Before any of the changes was written to it.
    ledger_bytes: u64,
    changes: Vec<Change>,
}

impl Registry {
    fn pending_file(&self) -> PathBuf {
        self.artifacts.join("pending.json")
    }

    /// Apart from the lock of a run, so that a promotion need not wait for training.
    pub fn lock(&self) -> Result<std::fs::File> {
        std::fs::create_dir_all(&self.artifacts)
            .with_context(|| format!("cannot create {}", self.artifacts.display()))?;
        let lock = store::lock(&self.artifacts.join("registry.lock"))?;
        self.finish_pending()?;
        Ok(lock)
    }

    /// With the lines of a change that a kill has cut off.
    pub fn events(&self) -> Result<Vec<Event>> {
        if self.pending_file().exists() {
            self.lock()?;
        }
        ledger::read(&self.artifacts)
    }

    /// The caller holds the lock, and `make` makes the changes.
    pub(super) fn commit(&self, changes: Vec<Change>, make: impl FnOnce() -> Result<()>) -> Result<()> {
        let pending = Pending { ledger_bytes: ledger::length(&self.artifacts)?, changes };
        atomic::write_json(&self.pending_file(), &pending)?;
        let made = make();
        made.and(self.finish_pending())
    }

    /// Sets or clears a mark on each version. The caller holds the lock.
    pub(super) fn commit_marks(&self, mark: Mark, on: bool, events: Vec<(Version, Event)>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let versions: Vec<Version> = events.iter().map(|(version, _)| version.clone()).collect();
        let effect = || if on { Effect::Marked(mark) } else { Effect::Unmarked(mark) };
        let changes = events.into_iter().map(|(version, event)| Change { event, version, effect: effect() });
        self.commit(changes.collect(), || self.set_marks(&versions, mark, on))
    }

    fn finish_pending(&self) -> Result<()> {
        let file = self.pending_file();
        if !file.exists() {
            return Ok(());
        }
        let Pending { ledger_bytes, changes } =
            store::read_input_json(&file, "remove it; the ledger may then lack a line")?;
        let mut events = Vec::new();
        for change in changes {
            if self.follow_up(&change)? {
                events.push(change.event);
            }
        }
        ledger::append_missing(&self.artifacts, ledger_bytes, &events)?;
        atomic::remove(&file)
    }

    /// Returns whether the change was made. If so, it sets the marks that go with it.
    fn follow_up(&self, Change { version, effect, .. }: &Change) -> Result<bool> {
        match effect {
            Effect::Marked(mark) => Ok(self.has(version, *mark)),
            Effect::Unmarked(mark) => Ok(!self.has(version, *mark)),
            Effect::Holds { task, channel, replaced } => {
                if self.channel(task, channel)?.holder().as_ref() != Some(version) {
                    return Ok(false);
                }
                self.reinstate(version)?;
                self.set_marks(replaced.as_slice(), Mark::Replaced, true)?;
                Ok(true)
            }
            Effect::Staged(evidence) => {
                let found = Digest::of_file(&self.path(version).join(Evidence::FILE));
                let is_staged = found.is_ok_and(|found| found == *evidence);
                if is_staged && self.has(version, Mark::TornDown) && self.is_whole(version) {
                    self.reinstate(version)?;
                }
                Ok(is_staged)
            }
        }
    }
}
