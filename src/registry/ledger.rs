//! `ledger.jsonl`: who did what and when. Lines are only ever added, and no state is read back from them, so a
//! damaged ledger loses its own lines and nothing else.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_store::{self as store, log};

const FILE: &str = "ledger.jsonl";

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Stage,
    Pull,
    Promote,
    Rollback,
    Protect,
    Unprotect,
    Retire,
    #[strum(to_string = "tear down")]
    TearDown,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Event {
    pub format_version: u32,
    pub time: String,
    pub user: String,
    /// An [`Action`], as text so that the lines of a newer toolkit can still be read.
    pub action: String,
    /// `NAME@DIGEST`.
    pub artifact: String,
    /// `TASK:CHANNEL`, and the version that held it before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    #[serde(default)]
    pub forced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Event {
    pub fn new(action: Action, artifact: impl ToString) -> Self {
        Self {
            format_version: 1,
            time: log::now(),
            user: user(),
            action: action.to_string(),
            artifact: artifact.to_string(),
            ..Self::default()
        }
    }
}

fn user() -> String {
    #[cfg(unix)]
    let nameless = || format!("uid {}", rustix::process::getuid().as_raw());
    #[cfg(not(unix))]
    let nameless = || "unknown".into();
    ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(store::env).unwrap_or_else(nameless)
}

fn open(artifacts: &Path) -> Result<File> {
    let path = artifacts.join(FILE);
    let file = File::options().create(true).read(true).append(true).open(&path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// Fails if the ledger could not be added to.
pub(super) fn length(artifacts: &Path) -> Result<u64> {
    Ok(open(artifacts)?.metadata()?.len())
}

/// Adds those of `events` that do not stand past the byte `from` already. The caller holds the registry's lock.
pub(super) fn append_missing(artifacts: &Path, from: u64, events: &[Event]) -> Result<()> {
    let mut file = open(artifacts)?;
    let start = from.min(file.metadata()?.len()).saturating_sub(1);
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut tail)?;
    let written: HashSet<&[u8]> = tail.split(|byte| *byte == b'\n').collect();
    // A line that was cut short must not take the next one with it.
    let mut text = String::from(if tail.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" });
    for event in events {
        let line = serde_json::to_string(event)?;
        if !written.contains(line.as_bytes()) {
            text += &(line + "\n");
        }
    }
    let appended = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    appended.with_context(|| format!("cannot write {}", artifacts.join(FILE).display()))
}

pub(super) fn read(artifacts: &Path) -> Result<Vec<Event>> {
    let path = artifacts.join(FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let bytes = store::read(&path)?;
    let mut events = Vec::new();
    for (number, line) in (1..).zip(bytes.split(|byte| *byte == b'\n')) {
        if line.is_empty() {
            continue;
        }
        match serde_json::from_slice(line) {
            Ok(event) => events.push(event),
            Err(_) => {
                let file = path.display();
                log::warn(format_args!("{file}:{number}: this line is damaged, and is passed over"));
            }
        }
    }
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn actions_keep_their_stored_spellings() {
        assert_eq!(Action::Stage.to_string(), "stage");
        assert_eq!(Action::Promote.to_string(), "promote");
        assert_eq!(Action::Rollback.to_string(), "rollback");
        assert_eq!(Action::Protect.to_string(), "protect");
        assert_eq!(Action::Unprotect.to_string(), "unprotect");
        assert_eq!(Action::Retire.to_string(), "retire");
        assert_eq!(Action::TearDown.to_string(), "tear down");
    }
}
