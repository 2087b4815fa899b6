//! `ledger.jsonl`: who did what and when. Lines are only ever added, and no state is read back from them, so a
//! damaged ledger loses its own lines and nothing else.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::log;
use crate::store;

const FILE: &str = "ledger.jsonl";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Event {
    pub format_version: u32,
    pub time: String,
    pub user: String,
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
    pub fn new(action: &str, artifact: impl ToString) -> Self {
        // SAFETY: getuid takes nothing and cannot fail.
        let user = store::env("USER")
            .or(store::env("LOGNAME"))
            .unwrap_or_else(|| format!("uid {}", unsafe { libc::getuid() }));
        Self {
            format_version: 1,
            time: log::now(),
            user,
            action: action.into(),
            artifact: artifact.to_string(),
            ..Self::default()
        }
    }
}

/// The caller holds the registry's lock.
pub fn append(artifacts: &Path, event: &Event) -> Result<()> {
    let path = artifacts.join(FILE);
    let attempt = || -> Result<()> {
        let (mut file, mut last) =
            (File::options().create(true).read(true).append(true).open(&path)?, [b'\n']);
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        // A line that was cut short must not take this one with it.
        let line = format!("{}{}\n", if last == [b'\n'] { "" } else { "\n" }, serde_json::to_string(event)?);
        Ok(file.write_all(line.as_bytes()).and_then(|()| file.sync_all())?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn read(artifacts: &Path) -> Result<Vec<Event>> {
    let path = artifacts.join(FILE);
    let bytes = if path.exists() { store::read(&path)? } else { Vec::new() };
    let event = |(line, bytes): (usize, &[u8])| {
        let damaged = |_: &_| {
            log::warn(format_args!("{}:{line}: this line is damaged, and is passed over", path.display()))
        };
        serde_json::from_slice(bytes).inspect_err(damaged).ok()
    };
    Ok((1..)
        .zip(bytes.split(|byte| *byte == b'\n'))
        .filter(|(_, line)| !line.is_empty())
        .filter_map(event)
        .collect())
}
