//! What is staged: the bundle that a reference stands for, `list` and `show`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use toolkit_store::log;

use super::args::Options;
use super::output::present;
use crate::recipe::Recipe;
use crate::registry::signature::Trust;
use crate::registry::{Bundle, Entry, Registry};
use crate::table;

/// The folder that a reference stands for, with a warning if it is a bare name and the recipe has moved on.
pub fn locate(options: &Options, reference: &str) -> Result<PathBuf> {
    let registry = Registry::new(&options.artifacts);
    let Some(version) = registry.version(reference)? else { return Ok(reference.into()) };
    if reference == version.name && recipe_has_changed(options, &registry, reference) {
        log::warn(format_args!(
            "{} has changed since {reference} was staged; `toolkit status` says how",
            options.recipe.display()
        ));
    }
    registry.whole(&version)
}

fn recipe_has_changed(options: &Options, registry: &Registry, name: &str) -> bool {
    let Some(selection) = registry.selection(name) else { return false };
    let Ok(recipe) = Recipe::load(&options.recipe, &[]) else { return false };
    recipe
        .artifacts()
        .any(|artifact| artifact.to_string() == name && !artifact.has_settings(&selection.settings))
}

pub fn resolve(options: &Options, reference: &str) -> Result<Bundle> {
    Bundle::open(&locate(options, reference)?)
}

pub fn list(options: &Options) -> Result<()> {
    let entries = Registry::new(&options.artifacts).leaderboard(None);
    if entries.is_empty() {
        log::info(format_args!(
            "nothing is staged in {}; run `toolkit phase all`",
            options.artifacts.display()
        ));
    }
    present(options, &entries, || {
        let tables: Vec<String> = entries.chunk_by(|a, b| a.task == b.task).map(task_table).collect();
        tables.join("\n")
    })
}

fn task_table(entries: &[Entry]) -> String {
    let line = |text: Option<String>| text.map(|text| text + "\n").unwrap_or_default();
    let mut text = format!("{}\n", entries[0].task);
    for board in Entry::boards(&entries.iter().collect::<Vec<_>>()) {
        text += &[line(board.caption), table::render(&board.table), line(board.note)].concat();
    }
    text
}

pub fn show(options: &Options, reference: &str) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let bundle = match resolve(options, reference) {
        Ok(bundle) => bundle,
        // A version that has been torn down still has its evidence.
        Err(error) => {
            let version = registry.version(reference)?.ok_or(error)?;
            Bundle::open(&registry.path(&version))?
        }
    };
    if let Err(error) = bundle.check_signature(&Trust::of(&[])?) {
        log::warn(format_args!("{error:#}"));
    }
    let entries = registry.leaderboard(Some(&bundle));
    let entry = entries.iter().find(|entry| entry.digest == bundle.evidence.digest);
    let mut json = json!(entry);
    json["evidence"] = json!(bundle.evidence);
    present(options, &json, || {
        let metrics = &bundle.evidence.metrics.first.metrics;
        table::render_all(&[evidence_rows(&bundle), metrics.slice_rows(), metrics.per_label_rows()])
    })
}

fn evidence_rows(bundle: &Bundle) -> Vec<Vec<String>> {
    let Bundle { path, manifest, evidence } = bundle;
    let origin = &manifest.origin;
    let host = &evidence.host;
    let base = format!("{}@{}, layers {:?}", origin.base, origin.base_revision, origin.layers);
    let measured =
        format!("{} in {} on {}, {} threads", evidence.created, evidence.runtime, host.cpu, host.threads);
    let mut rows: Vec<Vec<String>> = vec![
        vec!["artifact".into(), format!("{}@{}", manifest.name, evidence.digest)],
        vec!["path".into(), path.display().to_string()],
        vec!["base".into(), base],
        vec!["measured".into(), measured],
    ];
    for scored in evidence.metrics.all() {
        rows.push(vec![
            scored.title(&evidence.judged_on),
            format!("{}; drop {:.4}", scored.metrics, scored.drop),
        ]);
    }
    for (set, metrics) in &evidence.sets {
        rows.push(vec![set.clone(), format!("{metrics}; standard error {:.4}", metrics.standard_error)]);
    }
    rows.extend(evidence.provenance(str::to_owned).into_iter().map(|note| vec!["rows".into(), note]));
    if let Some(abstention) = &evidence.abstention {
        rows.push(vec!["abstaining".into(), abstention.to_string()]);
    }
    if let Some(trimming) = &evidence.trimming {
        rows.push(vec!["vocabulary".into(), trimming.to_string()]);
    }
    rows.push(vec!["calibration".into(), evidence.benchmark.to_string()]);
    for gate in &evidence.gates {
        let title = if gate.passed { "gate passed" } else { "advice" };
        rows.push(vec![title.into(), gate.to_string()]);
    }
    rows
}
