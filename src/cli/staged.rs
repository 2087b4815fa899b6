//! `list` and `show`.

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use crate::recipe::Recipe;
use crate::registry::{Bundle, Entry, Registry};
use crate::{log, table};

/// The bundle that a reference stands for, with a warning if it is a bare name and the recipe has moved on.
pub fn resolve(options: &Options, reference: &str) -> Result<Bundle> {
    let registry = Registry::new(&options.artifacts);
    let bundle = registry.resolve(reference)?;
    if reference == bundle.manifest.name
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
    Ok(bundle)
}

pub fn list(options: &Options) -> Result<()> {
    let entries = Registry::new(&options.artifacts).entries();
    if entries.is_empty() {
        log::info(format_args!(
            "nothing is staged in {}; run `toolkit phase all`",
            options.artifacts.display()
        ));
    }
    let heading = [
        "task",
        "artifact",
        "digest",
        "score",
        "drop",
        "TTFT ms",
        "latency ms",
        "tok/s",
        "cold ms",
        "RSS MiB",
        "size MiB",
    ];
    let rows =
        entries.first().map(|_| heading.map(String::from).into()).into_iter().chain(entries.iter().map(row));
    options.present(&entries, || table::render(&rows.collect::<Vec<_>>()))
}

fn row(entry: &Entry) -> Vec<String> {
    let (scored, speed) = (&entry.metrics.first, &entry.calibration);
    let figure =
        |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
    vec![
        entry.task.clone(),
        format!("{}{}", entry.name, if entry.selected { "" } else { " (earlier)" }),
        entry.digest.short()[..8].into(),
        figure(Some(scored.metrics.main().1), 4),
        figure(Some(scored.drop), 4),
        figure(speed.ttft_p50, 1),
        figure(speed.latency_p50, 1),
        figure(speed.tok_s, 0),
        figure(speed.cold_ms, 0),
        figure(speed.rss_mib, 0),
        figure(Some(speed.size_mib), 1),
    ]
}

pub fn show(options: &Options, reference: &str) -> Result<()> {
    let bundle = resolve(options, reference)?;
    let mut object = serde_json::to_value(Registry::new(&options.artifacts).entry(&bundle))?;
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
        facts.push(["calibration".into(), evidence.calibration.to_string()]);
        facts.extend(evidence.gates.iter().map(|verdict| ["gate passed".into(), verdict.to_string()]));
        let facts: Vec<Vec<String>> = facts.into_iter().map(Vec::from).collect();
        format!(
            "{}\n{}",
            table::render(&facts),
            table::render(&evidence.metrics.first.metrics.per_label_rows())
        )
    })
}
