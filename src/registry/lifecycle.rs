//! What can be done to a staged version: promote, roll back, protect and retire.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_store::atomic;

use super::bundle::Bundle;
use super::channel::Channel;
use super::folders::Registry;
use super::journal::{Change, Effect};
use super::ledger::{Action, Event};
use super::signature::PublicKey;
use super::version::{Mark, Version};
use crate::measure::Succession;

/// What it takes to put a version on a channel.
pub struct Checks<'a> {
    pub trusted: &'a [PublicKey],
    pub threads: usize,
}

pub struct Promotion {
    pub channel: Channel,
    /// `None` where the version holds the channel already.
    pub event: Option<Event>,
    /// With the version that it replaces.
    pub comparison: Option<Succession>,
}

/// Why a challenger should not take the holder's place, if it should not.
fn objection(compared: &Result<Succession>, holder: &str) -> Option<String> {
    match compared {
        Ok(Succession { paired, .. }) if paired.is_significantly_worse() => {
            Some(format!("is significantly worse than {holder}: {paired}"))
        }
        Ok(_) => None,
        Err(error) => Some(format!("cannot be compared with {holder}: {error:#}")),
    }
}

impl Registry {
    /// `compare` runs a challenger and a holder on the same rows. It is called only if their evidence does not hold
    /// those.
    pub fn promote(
        &self,
        path: &Path,
        channel: &str,
        force: bool,
        checks: &Checks,
        compare: impl Fn(&Bundle, &Bundle) -> Result<Succession>,
    ) -> Result<Promotion> {
        // The lock covers the comparison too, so that each challenger meets the holder that it would replace.
        let _lock = self.lock()?;
        let bundle = Bundle::verify(path, checks.trusted)?;
        let version = Version::of(&bundle);
        let task = &bundle.manifest.task;
        let name = channel.strip_prefix(&format!("{task}:")).unwrap_or(channel);
        let channel = self.channel(task, name)?;
        let holder = channel.holder();
        if holder.as_ref() == Some(&version) {
            return Ok(Promotion { channel, event: None, comparison: None });
        }
        // A history that cannot be read must stop this before the ledger tells of it.
        channel.rollback_target()?;
        bundle.check_health(checks.threads)?;
        let compared = holder.as_ref().map(|holder| self.compare_with(&bundle, holder, compare));
        let objection = holder.as_ref().zip(compared.as_ref()).and_then(|(holder, compared)| {
            Some(format!("{version} {}", objection(compared, &format!("{holder}, which holds {channel}"))?))
        });
        let comparison = compared.and_then(Result::ok);
        if !force && let Some(objection) = &objection {
            let details = comparison.map(|comparison| format!("\n{comparison}")).unwrap_or_default();
            return Err(rejected(format!("{objection}; --force promotes it anyway{}", details.trim_end())));
        }
        self.import(&bundle, checks.trusted)?;
        let event = Event {
            channel: Some(channel.to_string()),
            previous: holder.as_ref().map(Version::to_string),
            forced: force,
            reason: objection,
            ..Event::new(Action::Promote, &version)
        };
        self.commit(vec![switch(&event, &channel, &version)], || channel.advance(&version))?;
        Ok(Promotion { channel, event: Some(event), comparison })
    }

    fn compare_with(
        &self,
        challenger: &Bundle,
        holder: &Version,
        compare: impl Fn(&Bundle, &Bundle) -> Result<Succession>,
    ) -> Result<Succession> {
        let holder = Bundle::open(&self.path(holder))?;
        challenger.evidence.succeed(&holder.evidence).map_or_else(|| compare(challenger, &holder), Ok)
    }

    /// Copies a bundle from elsewhere into the registry.
    pub(super) fn import(&self, bundle: &Bundle, trusted: &[PublicKey]) -> Result<()> {
        let staged = self.path(&Version::of(bundle));
        let is_staged = staged.canonicalize().is_ok_and(|staged| staged == bundle.path);
        // A sound copy that is here already may have later measurements.
        let is_no_older = |own: Bundle| own.evidence.created >= bundle.evidence.created;
        if is_staged || Bundle::verify(&staged, trusted).is_ok_and(is_no_older) {
            return Ok(());
        }
        atomic::write_folder(&staged, |aside| {
            atomic::copy_folder(&bundle.path, aside)?;
            Bundle::verify(aside, trusted)?;
            Ok(())
        })?;
        // It is whole again, and must be so for whoever follows the channel.
        self.set_marks(&[Version::of(bundle)], Mark::TornDown, false)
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
        self.commit(vec![switch(&event, channel, &target)], || channel.go_back())?;
        Ok(event)
    }

    pub fn protect(&self, version: &Version, on: bool) -> Result<Event> {
        let _lock = self.lock()?;
        self.whole(version)?;
        let action = if on { Action::Protect } else { Action::Unprotect };
        let event = Event::new(action, version);
        self.commit_marks(Mark::Protected, on, vec![(version.clone(), event.clone())])?;
        Ok(event)
    }

    /// Why a version must stay, if it must.
    fn in_use(&self, version: &Version) -> Option<String> {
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
        let event = Event::new(Action::Retire, version);
        self.commit_marks(Mark::Retired, true, vec![(version.clone(), event.clone())])?;
        Ok(event)
    }
}

/// Before the channel has moved.
fn switch(event: &Event, channel: &Channel, to: &Version) -> Change {
    let effect = Effect::Holds {
        task: channel.task.clone(),
        channel: channel.name.clone(),
        replaced: channel.holder(),
    };
    Change { event: event.clone(), version: to.clone(), effect }
}
