//! `verify`, `promote`, `rollback`, `protect`, `retire`, `gc` and `ledger`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use super::predict;
use crate::data::Reading;
use crate::error::bad_input;
use crate::measure::Duel;
use crate::registry::ledger::{self, Event};
use crate::registry::signature::PublicKey;
use crate::registry::{Bundle, Checks, Registry, Version};
use crate::task::metrics;
use crate::{phase, store, table};

pub fn verify(options: &Options, reference: &str, keys: &[PathBuf]) -> Result<()> {
    let bundle = Bundle::verify(&super::staged::locate(options, reference)?, &PublicKey::trusted(keys)?)?;
    let Bundle { path, manifest, evidence } = &bundle;
    let json = json!({"name": manifest.name, "digest": evidence.digest, "path": path, "signer": evidence.signer, "verified": true});
    options.present(&json, || format!("{} is as key {} signed it\n", bundle.title(), evidence.signer.short()))
}

pub fn promote(
    options: &Options,
    reference: &str,
    channel: &str,
    force: bool,
    keys: &[PathBuf],
) -> Result<()> {
    let (registry, path, threads) =
        (Registry::new(&options.artifacts), super::staged::locate(options, reference)?, options.threads());
    let duel = |challenger: &Bundle, holder: &Bundle| {
        let gold = predict::judged_rows(options, challenger, None, Reading::default())?;
        let counts = |bundle: &Bundle| {
            Ok::<_, anyhow::Error>(metrics::counts(
                &gold.rows,
                &bundle.load(threads)?.answer_all(&gold.texts())?,
            ))
        };
        Ok(Duel::new(&counts(challenger)?, &counts(holder)?))
    };
    let (channel, event) = registry.promote(
        &path,
        channel,
        force,
        &Checks { trusted: &PublicKey::trusted(keys)?, threads },
        duel,
    )?;
    let (link, holder) = (
        std::path::absolute(&channel.link)?,
        channel.holder().map(|holder| holder.to_string()).unwrap_or_default(),
    );
    let json = json!({"channel": channel.to_string(), "artifact": holder, "path": link, "event": event});
    options.present(&json, || {
        format!(
            "{channel} is {} {holder}; deploy {}\n",
            if event.is_some() { "now" } else { "already" },
            link.display()
        )
    })
}

pub fn rollback(options: &Options, channel: &str, keys: &[PathBuf]) -> Result<()> {
    let (registry, checks) = (
        Registry::new(&options.artifacts),
        Checks { trusted: &PublicKey::trusted(keys)?, threads: options.threads() },
    );
    let event = registry.rollback(&registry.held_channel(channel)?, &checks)?;
    options.present(&event, || format!("{channel} is {} again\n", event.artifact))
}

fn staged_version(registry: &Registry, reference: &str) -> Result<Version> {
    let version = registry
        .version(reference)?
        .map_or_else(|| Bundle::open(Path::new(reference)).map(|bundle| Version::of(&bundle)), Ok)?;
    let help = "only what is staged, or has been promoted here, has a status";
    registry
        .path(&version)
        .exists()
        .then_some(version)
        .ok_or_else(|| bad_input(format!("{reference} is not in the registry"), help))
}

pub fn protect(options: &Options, reference: &str, on: bool) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let event = registry.protect(&staged_version(&registry, reference)?, on)?;
    options.present(&event, || {
        format!("{} is {}protected\n", event.artifact, if on { "" } else { "no longer " })
    })
}

pub fn retire(options: &Options, reference: &str) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let version = staged_version(&registry, reference)?;
    let event = registry.retire(&version)?;
    options.present(&event, || format!("{version} is inactive; `toolkit gc` frees its files\n"))
}

pub fn gc(options: &Options, dry_run: bool) -> Result<()> {
    let swept = Registry::new(&options.artifacts).gc(dry_run, phase::old_work)?;
    let (mib, retired) = (store::mib(swept.bytes), swept.retired.iter());
    let json = json!({
        "dry_run": dry_run,
        "retired": Vec::from_iter(retired.clone().map(|(one, why)| json!({"artifact": one.to_string(), "reason": why}))),
        "torn_down": Vec::from_iter(swept.torn_down.iter().map(Version::to_string)),
        "old_work": swept.old_work,
        "freed_MiB": mib,
    });
    options.present(&json, || {
        let lines = retired.map(|(version, why)| format!("retire {version}, {why}\n"));
        let lines: String =
            lines.chain(swept.torn_down.iter().map(|one| format!("tear down {one}\n"))).collect();
        let freed = if dry_run { "would free" } else { "freed" };
        format!("{lines}{freed} {mib:.1} MiB, with {} old results of steps\n", swept.old_work.len())
    })
}

pub fn ledger(options: &Options) -> Result<()> {
    let events = ledger::read(&options.artifacts)?;
    let row = |event: &Event| {
        let Event { time, user, action, artifact, channel, forced, reason, .. } = event.clone();
        vec![
            time,
            user,
            action + if forced { " --force" } else { "" },
            artifact,
            channel.unwrap_or_default(),
            reason.unwrap_or_default(),
        ]
    };
    options.present(&events, || table::render(&events.iter().map(row).collect::<Vec<_>>()))
}
