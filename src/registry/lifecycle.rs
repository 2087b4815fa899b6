//! What can be done to a staged version: promote, roll back, protect and retire.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_store::atomic;

use super::bundle::Bundle;
use super::channel::Channel;
use super::ledger::{Action, Event};
use super::signature::PublicKey;
use super::staged::Registry;
use super::version::{Mark, Version};
use crate::measure::PairedComparison;

/// What it takes to put a version on a channel.
pub struct Checks<'a> {
    pub trusted: &'a [PublicKey],
    pub threads: usize,
}

impl Registry {
    /// `compare` runs a challenger and a holder on the same rows. It is called only if their evidence does not hold
    /// those. `None` where the version holds the channel already.
    pub fn promote(
        &self,
        path: &Path,
        channel: &str,
        force: bool,
        checks: &Checks,
        compare: impl Fn(&Bundle, &Bundle) -> Result<PairedComparison>,
    ) -> Result<(Channel, Option<Event>)> {
        // The lock covers the comparison too, so that each challenger meets the holder that it would replace.
        let _lock = self.lock()?;
        let bundle = Bundle::verify(path, checks.trusted)?;
        let version = Version::of(&bundle);
        let task = &bundle.manifest.task;
        let name = channel.strip_prefix(&format!("{task}:")).unwrap_or(channel);
        let channel = self.channel(task, name)?;
        let holder = channel.holder();
        if holder.as_ref() == Some(&version) {
            return Ok((channel, None));
        }
        // A history that cannot be read must stop this before the ledger tells of it.
        channel.rollback_target()?;
        bundle.check_health(checks.threads)?;
        let objection = holder.as_ref().and_then(|holder| self.objection(&bundle, holder, &channel, compare));
        if !force && let Some(objection) = &objection {
            return Err(rejected(format!("{objection}; --force promotes it anyway")));
        }
        self.import(&bundle, checks.trusted)?;
        let event = Event {
            channel: Some(channel.to_string()),
            previous: holder.as_ref().map(Version::to_string),
            forced: force,
            reason: objection,
            ..Event::new(Action::Promote, &version)
        };
        self.record(&event)?;
        self.mark_switch(holder.as_ref(), &version)?;
        channel.advance(&version)?;
        Ok((channel, Some(event)))
    }

    /// Why the challenger should not take the holder's place, if it should not.
    fn objection(
        &self,
        challenger: &Bundle,
        holder: &Version,
        channel: &Channel,
        compare: impl Fn(&Bundle, &Bundle) -> Result<PairedComparison>,
    ) -> Option<String> {
        let comparison = Bundle::open(&self.path(holder)).and_then(|holder| {
            match challenger.evidence.compare(&holder.evidence) {
                Some(comparison) => Ok(comparison),
                None => compare(challenger, &holder),
            }
        });
        let version = Version::of(challenger);
        match comparison {
            Ok(comparison) if comparison.is_significantly_worse() => Some(format!(
                "{version} is significantly worse than {holder}, which holds {channel}: {comparison}"
            )),
            Ok(_) => None,
            Err(error) => {
                Some(format!("{version} cannot be compared with {holder}, which holds {channel}: {error:#}"))
            }
        }
    }

    /// Copies a bundle from elsewhere into the registry.
    fn import(&self, bundle: &Bundle, trusted: &[PublicKey]) -> Result<()> {
        let staged = self.path(&Version::of(bundle));
        let is_staged = staged.canonicalize().is_ok_and(|staged| staged == bundle.path);
        // A sound copy that is here already may have later measurements.
        if is_staged || Bundle::verify(&staged, trusted).is_ok() {
            return Ok(());
        }
        atomic::write_folder(&staged, |aside| {
            atomic::copy_folder(&bundle.path, aside)?;
            Bundle::verify(aside, trusted)?;
            Ok(())
        })
    }

    pub fn rollback(&self, channel: &Channel, checks: &Checks) -> Result<Event> {
        let _lock = self.lock()?;
        let holder = channel.holder();
        let Some(target) = channel.rollback_target()? else {
            return Err(bad_input(
                format!("{channel} has no earlier version to go back to"),
                "`toolkit ledger` shows what has been promoted; promote a version by name instead",
            ));
        };
        let bundle = Bundle::verify(&self.whole(&target)?, checks.trusted)?;
        bundle.check_health(checks.threads)?;
        let event = Event {
            channel: Some(channel.to_string()),
            previous: holder.as_ref().map(Version::to_string),
            ..Event::new(Action::Rollback, &target)
        };
        self.record(&event)?;
        self.mark_switch(holder.as_ref(), &target)?;
        channel.go_back()?;
        Ok(event)
    }

    /// Sets the marks of both versions, before a channel moves from one to the other.
    fn mark_switch(&self, from: Option<&Version>, to: &Version) -> Result<()> {
        self.reinstate(to)?;
        if let Some(from) = from {
            self.mark(from, Mark::Replaced)?;
        }
        Ok(())
    }

    pub fn protect(&self, version: &Version, on: bool) -> Result<Event> {
        let _lock = self.lock()?;
        self.whole(version)?;
        let action = if on { Action::Protect } else { Action::Unprotect };
        let event = Event::new(action, version);
        self.record(&event)?;
        if on {
            self.mark(version, Mark::Protected)?;
        } else {
            self.unmark(version, Mark::Protected)?;
        }
        Ok(event)
    }

    /// Why a version must stay, if it must.
    pub(super) fn in_use(&self, version: &Version) -> Option<String> {
        if let Some(channel) = self.channels_held_by(version).first() {
            return Some(format!("it is deployed on {channel}"));
        }
        if self.has(version, Mark::Protected) {
            return Some("it is protected".into());
        }
        None
    }

    pub fn retire(&self, version: &Version) -> Result<Event> {
        let _lock = self.lock()?;
        if let Some(why) = self.in_use(version) {
            return Err(bad_input(
                format!("{version} cannot be retired: {why}"),
                "promote another version in its place, or run `toolkit protect --off`",
            ));
        }
        self.mark_retired(version, None)
    }

    pub(super) fn mark_retired(&self, version: &Version, reason: Option<String>) -> Result<Event> {
        let event = Event { reason, ..Event::new(Action::Retire, version) };
        self.record(&event)?;
        self.mark(version, Mark::Retired)?;
        Ok(event)
    }
}
