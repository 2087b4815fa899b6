//! A channel is the link `channels/TASK/CHANNEL`, which one rename moves from one whole bundle to another.
//! Beside it, `.CHANNEL.history` lists the versions that a rollback goes back through.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_store::{self as store, atomic};

use super::folders::Registry;
use super::version::Version;

#[derive(Clone)]
pub struct Channel {
    pub task: String,
    pub name: String,
    /// Does not change, so a deployment can point at it.
    pub link: PathBuf,
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.task, self.name)
    }
}

impl Registry {
    pub fn channel(&self, task: &str, name: &str) -> Result<Channel> {
        for part in [task, name] {
            if !store::is_name(part) {
                return Err(bad_input(format!("`{part}` cannot name a task or a channel"), store::NAMES));
            }
        }
        let link = self.artifacts.join("channels").join(task).join(name);
        Ok(Channel { task: task.into(), name: name.into(), link })
    }

    pub fn channels(&self) -> Vec<Channel> {
        let root = self.artifacts.join("channels");
        let mut channels = Vec::new();
        for task in store::folder_names(&root) {
            for name in store::folder_names(&root.join(&task)) {
                if let Ok(channel) = self.channel(&task, &name) {
                    channels.push(channel);
                }
            }
        }
        channels
    }

    pub(super) fn channels_held_by(&self, version: &Version) -> Vec<Channel> {
        let mut channels = self.channels();
        channels.retain(|channel| channel.holder().as_ref() == Some(version));
        channels
    }

    /// The channel that `TASK:CHANNEL` names, which must have been promoted to.
    pub fn held_channel(&self, reference: &str) -> Result<Channel> {
        let channels = self.channels();
        if let Some(channel) = channels.iter().find(|channel| channel.to_string() == reference) {
            return Ok(channel.clone());
        }
        let help = if channels.is_empty() {
            "there is no channel yet; `toolkit promote REF --to CHANNEL` makes one".into()
        } else {
            suggest(reference, channels.iter().map(Channel::to_string))
        };
        Err(bad_input(format!("there is no channel `{reference}`"), help))
    }
}

impl Channel {
    pub fn holder(&self) -> Option<Version> {
        let target = std::fs::read_link(&self.link).ok()?;
        let mut parts = target.iter().rev().map(|part| part.to_string_lossy().into_owned());
        let short = parts.next()?;
        let name = parts.next()?;
        Some(Version { name, short })
    }

    fn history_file(&self) -> PathBuf {
        self.link.with_file_name(format!(".{}.history", self.name))
    }

    /// Oldest first, and the holder last. The link has the last word: a kill can leave the list one step ahead.
    pub fn history(&self) -> Result<Vec<Version>> {
        let Some(holder) = self.holder() else { return Ok(Vec::new()) };
        let file = self.history_file();
        let help = "mend it, or remove it to give up this channel's rollbacks";
        let mut history: Vec<Version> =
            if file.exists() { store::read_input_json(&file, help)? } else { Vec::new() };
        match history.iter().rev().take(2).position(|version| *version == holder) {
            Some(ahead) => history.truncate(history.len() - ahead),
            None => history.push(holder),
        }
        Ok(history)
    }

    pub fn rollback_target(&self) -> Result<Option<Version>> {
        Ok(self.history()?.into_iter().rev().nth(1))
    }

    fn point_at(&self, version: &Version) -> Result<()> {
        let target = format!("../../staged/{}/{}", version.name, version.short);
        atomic::link(&self.link, target.as_ref())
            .with_context(|| format!("cannot switch {}", self.link.display()))
    }

    pub(super) fn advance(&self, version: &Version) -> Result<()> {
        let mut history = self.history()?;
        history.push(version.clone());
        atomic::write_json(&self.history_file(), &history)?;
        self.point_at(version)
    }

    pub(super) fn go_back(&self) -> Result<()> {
        let mut history = self.history()?;
        atomic::write_json(&self.history_file(), &history)?;
        history.pop();
        let target = history.last().context("there is nothing to go back to")?;
        self.point_at(target)?;
        atomic::write_json(&self.history_file(), &history)
    }
}
