//! `verify`, `promote`, `rollback`, `protect`, `retire`, `gc` and `ledger`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_runtime::score::metrics::{self, Gold};
use toolkit_store as store;

use super::args::Options;
use super::output::present;
use super::rows::{predict_rows, recipe_rows};
use super::staged::locate;
use crate::measure::{PairedComparison, Succession};
use crate::registry::ledger::Event;
use crate::registry::signature::PublicKey;
use crate::registry::{Bundle, Checks, Promotion, Registry, Version};
use crate::{phase, table};

pub fn verify(options: &Options, reference: &str, keys: &[PathBuf]) -> Result<()> {
    let path = locate(options, reference)?;
    let bundle = Bundle::verify(&path, &PublicKey::trusted(keys)?)?;
    let signer = &bundle.evidence.signer;
    let json = json!({
        "name": bundle.manifest.name,
        "digest": bundle.evidence.digest,
        "path": bundle.path,
        "signer": signer,
        "verified": true,
    });
    present(options, &json, || format!("{} is as key {} signed it\n", bundle.title(), signer.short()))
}

pub fn promote(
    options: &Options,
    reference: &str,
    channel: &str,
    force: bool,
    keys: &[PathBuf],
) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let path = locate(options, reference)?;
    if !force && let Some(version) = registry.version(reference)?.filter(|version| version.name == reference)
    {
        let task = Bundle::open(&path).map_err(|error| rejected(format!("{error:#}")))?.manifest.task;
        if let Some(when) = phase::last_failure(&options.artifacts, &task, reference) {
            return Err(rejected(format!(
                "the last run failed {when}, so `{reference}` is still the earlier {version}; \
                 name that version to promote it, or add --force"
            )));
        }
    }
    let trusted = PublicKey::trusted(keys)?;
    let checks = Checks { trusted: &trusted, threads: options.threads() };
    let compare = |challenger: &Bundle, holder: &Bundle| compare_on_recipe_rows(options, challenger, holder);
    let Promotion { channel, event, comparison } =
        registry.promote(&path, channel, force, &checks, compare)?;

    let link = std::path::absolute(&channel.link)?;
    let holder = channel.holder().map(|holder| holder.to_string()).unwrap_or_default();
    let json = json!({"channel": channel.to_string(), "artifact": holder, "path": link, "event": event, "comparison": comparison});
    let when = if event.is_some() { "now" } else { "already" };
    let compared = comparison.map(|comparison| comparison.to_string()).unwrap_or_default();
    present(options, &json, || format!("{compared}{channel} is {when} {holder}; deploy {}\n", link.display()))
}

/// On those that both were judged on, which neither was trained on. If those are too few, on all.
fn compare_on_recipe_rows(options: &Options, challenger: &Bundle, holder: &Bundle) -> Result<Succession> {
    const FEWEST_SHARED: usize = 20;
    let all = recipe_rows(options, challenger)?.rows;
    let in_both = holder.evidence.judged_among(&challenger.evidence.judged_among(&all));
    let shared = in_both.len() >= FEWEST_SHARED;
    let gold = Gold::new(if shared { in_both } else { all }, &[], 0);
    let new = predict_rows(options, challenger, &gold)?;
    let old = predict_rows(options, holder, &gold)?;
    let paired =
        PairedComparison::new(&metrics::counts(&gold.rows, &new), &metrics::counts(&gold.rows, &old));
    Ok(Succession::new(paired, shared, &gold.score(&new), &gold.score(&old)))
}

pub fn rollback(options: &Options, channel: &str, keys: &[PathBuf]) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let trusted = PublicKey::trusted(keys)?;
    let checks = Checks { trusted: &trusted, threads: options.threads() };
    let event = registry.rollback(&registry.held_channel(channel)?, &checks)?;
    present(options, &event, || format!("{channel} is {} again\n", event.artifact))
}

fn staged_version(registry: &Registry, reference: &str) -> Result<Version> {
    let version = match registry.version(reference)? {
        Some(version) => version,
        None => Version::of(&Bundle::open(Path::new(reference))?),
    };
    if !registry.path(&version).exists() {
        let help = "only what is staged, or has been promoted here, has a status";
        return Err(bad_input(format!("{reference} is not in the registry"), help));
    }
    Ok(version)
}

pub fn protect(options: &Options, reference: &str, on: bool) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let version = staged_version(&registry, reference)?;
    let event = registry.protect(&version, on)?;
    let state = if on { "protected" } else { "no longer protected" };
    present(options, &event, || format!("{} is {state}\n", event.artifact))
}

pub fn retire(options: &Options, reference: &str) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let version = staged_version(&registry, reference)?;
    let event = registry.retire(&version)?;
    present(options, &event, || format!("{version} is inactive; `toolkit gc` frees its files\n"))
}

pub fn gc(options: &Options, dry_run: bool) -> Result<()> {
    let pins = phase::all_pins(&options.artifacts)?;
    let swept = Registry::new(&options.artifacts).gc(dry_run, &pins, phase::old_work)?;
    let mib = store::mib(swept.bytes);
    let retired: Vec<Value> = swept
        .retired
        .iter()
        .map(|(version, reason)| json!({"artifact": version.to_string(), "reason": reason}))
        .collect();
    let torn_down: Vec<String> = swept.torn_down.iter().map(Version::to_string).collect();
    let json = json!({
        "dry_run": dry_run,
        "retired": retired,
        "torn_down": torn_down,
        "old_work": swept.old_work,
        "freed_MiB": mib,
    });
    present(options, &json, || {
        let mut lines = String::new();
        for (version, reason) in &swept.retired {
            lines += &format!("retire {version}, {reason}\n");
        }
        for version in &swept.torn_down {
            lines += &format!("tear down {version}\n");
        }
        let freed = if dry_run { "would free" } else { "freed" };
        format!("{lines}{freed} {mib:.1} MiB, with {} old results of steps\n", swept.old_work.len())
    })
}

pub fn ledger(options: &Options) -> Result<()> {
    let events = Registry::new(&options.artifacts).events()?;
    present(options, &events, || {
        let rows: Vec<_> = events.iter().map(ledger_row).collect();
        table::render(&rows)
    })
}

fn ledger_row(event: &Event) -> Vec<String> {
    let Event { time, user, action, artifact, channel, forced, reason, .. } = event.clone();
    let flag = if forced { " --force" } else { "" };
    vec![
        time,
        user,
        format!("{action}{flag}"),
        artifact,
        channel.unwrap_or_default(),
        reason.unwrap_or_default(),
    ]
}
