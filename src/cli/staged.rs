//! `list` and `show`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use crate::recipe::Recipe;
use crate::registry::{Bundle, Entry, Registry};
use crate::{log, table};

/// The folder that a reference stands for, with a warning if it is a bare name and the recipe has moved on.
pub fn locate(options: &Options, reference: &str) -> Result<PathBuf> {
    let registry = Registry::new(&options.artifacts);
    let Some(version) = registry.version(reference)? else { return Ok(reference.into()) };
    if reference == version.name
        && let (Some(selection), Ok(recipe)) =
            (registry.selection(reference), Recipe::load(&options.recipe, &[]))
        && recipe.artifacts().any(|artifact| {
            artifact.to_string() == reference && artifact.settings_digest() != selection.settings
        })
    {
        log::warn(format_args!(
            "{} has changed since {reference} was staged; `toolkit status` says how",
            options.recipe.display()
        ));
    }
    registry.whole(&version)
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
    let of_task =
        |entries: &[Entry]| format!("{}\n{}", entries[0].task, table::render(&Entry::table(entries)));
    options.present(&entries, || {
        entries.chunk_by(|a, b| a.task == b.task).map(of_task).collect::<Vec<_>>().join("\n")
    })
}

/// A version that has been torn down still has its evidence.
pub fn show(options: &Options, reference: &str) -> Result<()> {
    let registry = Registry::new(&options.artifacts);
    let bundle = resolve(options, reference)
        .or_else(|error| Bundle::open(&registry.path(&registry.version(reference)?.ok_or(error)?)))?;
    let mut object = json!(
        registry.leaderboard(Some(&bundle)).iter().find(|entry| entry.digest == bundle.evidence.digest)
    );
    let Bundle { path, manifest, evidence } = bundle;
    object["evidence"] = json!(evidence);
    options.present(&object, || {
        let (origin, host) = (&manifest.origin, &evidence.host);
        let mut facts = vec![
            ["artifact".into(), format!("{}@{}", manifest.name, evidence.digest)],
            ["path".into(), path.display().to_string()],
            ["base".into(), format!("{}@{}, layers {:?}", origin.base, origin.base_revision, origin.layers)],
            [
                "measured".into(),
                format!(
                    "{} in {} on {}, {} threads",
                    evidence.created, evidence.runtime, host.cpu, host.threads
                ),
            ],
        ];
        let scores = evidence.metrics.all();
        facts.extend(
            scores.map(|one| {
                [one.title(&evidence.judged_on), format!("{}; drop {:.4}", one.metrics, one.drop)]
            }),
        );
        facts.extend(evidence.sets.iter().map(|(set, metrics)| {
            [set.clone(), format!("{metrics}; standard error {:.4}", metrics.standard_error)]
        }));
        facts.push(["calibration".into(), evidence.calibration.to_string()]);
        facts.extend(evidence.gates.iter().map(|verdict| {
            [if verdict.passed { "gate passed" } else { "advice" }.into(), verdict.to_string()]
        }));
        let facts: Vec<Vec<String>> = facts.into_iter().map(Vec::from).collect();
        format!(
            "{}\n{}",
            table::render(&facts),
            table::render(&evidence.metrics.first.metrics.per_label_rows())
        )
    })
}
