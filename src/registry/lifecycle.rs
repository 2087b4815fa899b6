//! What can be done to a staged version: promote, roll back, protect and retire.

use anyhow::Result;

use super::ledger::{self, Event};
use super::signature::PublicKey;
use super::{Bundle, Channel, Mark, Registry, Version};
use crate::error::{Rejected, bad_input};
use crate::measure::Duel;
use crate::store::atomic;

/// What it takes to put a version on a channel.
pub struct Checks<'a> {
    pub trusted: &'a [PublicKey],
    pub threads: usize,
}

impl Registry {
    pub(super) fn record(&self, event: Event) -> Result<Event> {
        ledger::append(&self.artifacts, &event).map(|()| event)
    }

    /// `duel` runs a challenger and a holder on the same rows. It is called only if their evidence does not hold
    /// those. `None` where the version holds the channel already.
    pub fn promote(
        &self,
        path: &std::path::Path,
        channel: &str,
        force: bool,
        checks: &Checks,
        duel: impl Fn(&Bundle, &Bundle) -> Result<Duel>,
    ) -> Result<(Channel, Option<Event>)> {
        // The lock covers the judging too, so that each challenger meets the holder that it would replace.
        let (_lock, bundle) = (self.lock()?, Bundle::verify(path, checks.trusted)?);
        let (version, task) = (Version::of(&bundle), &bundle.manifest.task);
        let channel = self.channel(task, channel.strip_prefix(&format!("{task}:")).unwrap_or(channel))?;
        let holder = channel.holder();
        if holder.as_ref() == Some(&version) {
            return Ok((channel, None));
        }
        // A history that cannot be read must stop this before the ledger tells of it.
        channel.rollback_target()?;
        bundle.check_health(checks.threads)?;
        let objection = holder.as_ref().and_then(|holder| {
            let met = Bundle::open(&self.path(holder)).and_then(|holder| {
                bundle.evidence.duel(&holder.evidence).map_or_else(|| duel(&bundle, &holder), Ok)
            });
            match met {
                Ok(duel) => duel.is_significantly_worse().then(|| {
                    format!("{version} is significantly worse than {holder}, which holds {channel}: {duel}")
                }),
                Err(error) => Some(format!(
                    "{version} cannot be compared with {holder}, which holds {channel}: {error:#}"
                )),
            }
        });
        if let Some(objection) = objection.as_ref().filter(|_| !force) {
            return Err(Rejected(format!("{objection}; --force promotes it anyway")).into());
        }
        // A sound copy that is here already may have later measurements.
        let own = self.path(&version);
        if own.canonicalize().ok().as_ref() != Some(&bundle.path)
            && Bundle::verify(&own, checks.trusted).is_err()
        {
            atomic::write_folder(&own, |aside| {
                atomic::copy_folder(&bundle.path, aside).and_then(|()| Bundle::verify(aside, checks.trusted))
            })?;
        }
        let (named, previous) = (Some(channel.to_string()), holder.as_ref().map(Version::to_string));
        let event = self.record(Event {
            channel: named,
            previous,
            forced: force,
            reason: objection,
            ..Event::new("promote", &version)
        })?;
        self.switch(holder, &version, || channel.advance(&version))?;
        Ok((channel, Some(event)))
    }

    pub fn rollback(&self, channel: &Channel, checks: &Checks) -> Result<Event> {
        let (_lock, holder) = (self.lock()?, channel.holder());
        let help = "`toolkit ledger` shows what has been promoted; promote a version by name instead";
        let target = channel
            .rollback_target()?
            .ok_or_else(|| bad_input(format!("{channel} has no earlier version to go back to"), help))?;
        Bundle::verify(&self.whole(&target)?, checks.trusted)?.check_health(checks.threads)?;
        let (named, previous) = (Some(channel.to_string()), holder.as_ref().map(Version::to_string));
        let event = self.record(Event { channel: named, previous, ..Event::new("rollback", &target) })?;
        self.switch(holder, &target, || channel.go_back()).map(|()| event)
    }

    fn switch(&self, from: Option<Version>, to: &Version, switch: impl FnOnce() -> Result<()>) -> Result<()> {
        [Mark::Retired, Mark::TornDown].into_iter().try_for_each(|mark| self.mark(to, mark, false))?;
        from.map_or(Ok(()), |from| self.mark(&from, Mark::Replaced, true))?;
        switch()
    }

    pub fn protect(&self, version: &Version, on: bool) -> Result<Event> {
        let _lock = self.lock()?;
        self.whole(version)?;
        let event = self.record(Event::new(if on { "protect" } else { "unprotect" }, version))?;
        self.mark(version, Mark::Protected, on).map(|()| event)
    }

    pub(super) fn in_use(&self, version: &Version) -> Option<String> {
        let held = self.channels().into_iter().find(|channel| channel.holder().as_ref() == Some(version));
        held.map(|channel| format!("it is deployed on {channel}"))
            .or_else(|| self.has(version, Mark::Protected).then(|| "it is protected".into()))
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
        let event = self.record(Event { reason, ..Event::new("retire", version) })?;
        self.mark(version, Mark::Retired, true).map(|()| event)
    }
}
