//! `ledger.jsonl`: who did what and when. Lines are only ever added, and no state is read back from them, so a
//! damaged ledger loses its own lines and nothing else.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toolkit_store::{self as store, log};

const FILE: &str = "ledger.jsonl";

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Stage,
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
    let name = store::env("USER").or_else(|| store::env("LOGNAME"));
    name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

/// The caller holds the registry's lock.
pub fn append(artifacts: &Path, event: &Event) -> Result<()> {
    let path = artifacts.join(FILE);
    append_line(&path, event).with_context(|| format!("cannot write {}", path.display()))
}

fn append_line(path: &Path, event: &Event) -> Result<()> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;
    // A line that was cut short must not take this one with it.
    let separator = if ends_mid_line(&file)? { "\n" } else { "" };
    let line = format!("{separator}{}\n", serde_json::to_string(event)?);
    file.write_all(line.as_bytes())?;
    file.sync_all()?;
    Ok(())
}

fn ends_mid_line(file: &File) -> Result<bool> {
    let Some(end) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut last = [0];
    file.read_exact_at(&mut last, end)?;
    Ok(last[0] != b'\n')
}

pub fn read(artifacts: &Path) -> Result<Vec<Event>> {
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
