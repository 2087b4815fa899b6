//! A channel is the link `channels/TASK/CHANNEL`, which one rename moves from one whole bundle to another.
//! Beside it, `.CHANNEL.history` lists the versions that a rollback goes back through.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Registry, Version};
use crate::error::bad_input;
use crate::store::folder_names;
use crate::store::{self, atomic};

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
        if let Some(bad) = [task, name].into_iter().find(|part| !store::is_name(part)) {
            return Err(bad_input(format!("`{bad}` cannot name a task or a channel"), store::NAMES));
        }
        Ok(Channel {
            task: task.into(),
            name: name.into(),
            link: self.artifacts.join("channels").join(task).join(name),
        })
    }

    pub fn channels(&self) -> Vec<Channel> {
        let root = self.artifacts.join("channels");
        let of_task = |task: String| {
            folder_names(&root.join(&task))
                .into_iter()
                .filter_map(move |name| self.channel(&task, &name).ok())
        };
        folder_names(&root).into_iter().flat_map(of_task).collect()
    }
}

impl Channel {
    pub fn holder(&self) -> Option<Version> {
        let target = std::fs::read_link(&self.link).ok()?;
        let mut parts = target.iter().rev().map(|part| part.to_string_lossy().into_owned());
        Some(Version { short: parts.next()?, name: parts.next()? })
    }

    fn history_file(&self) -> PathBuf {
        self.link.with_file_name(format!(".{}.history", self.name))
    }

    /// Oldest first, and the holder last. The link has the last word: a kill can leave the list one step ahead.
    pub fn history(&self) -> Result<Vec<Version>> {
        let (file, Some(holder)) = (self.history_file(), self.holder()) else { return Ok(Vec::new()) };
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
        atomic::write_json(&self.history_file(), &[self.history()?, vec![version.clone()]].concat())?;
        self.point_at(version)
    }

    pub(super) fn go_back(&self) -> Result<()> {
        let mut history = self.history()?;
        atomic::write_json(&self.history_file(), &history)?;
        history.pop();
        self.point_at(history.last().context("there is nothing to go back to")?)?;
        atomic::write_json(&self.history_file(), &history)
    }
}
