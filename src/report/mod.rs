//! One self-contained HTML page of a run. maud escapes every value, and the page's policy allows no script, so
//! the user's text stays text.

mod chart;
mod grid;
mod mistakes;

use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use toolkit_store::log;

use self::chart::{Point, Series, chart};
use self::grid::grid;
use self::mistakes::mistakes;
use crate::phase;
use crate::pipeline::{Outcome, Phase, Report};
use crate::recipe::Recipe;
use crate::registry::{Entry, Evidence};

const CURVE_POINTS: usize = 150;

type Staged = (Entry, Evidence);

pub fn page(recipe: &Recipe, steps: &[Report], staged: &[Staged], artifacts: &Path) -> String {
    let failed: Vec<&Report> = steps.iter().filter(|step| step.outcome == Outcome::Failed).collect();
    let waiting =
        steps.iter().filter(|step| matches!(step.outcome, Outcome::Stale | Outcome::Blocked)).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "toolkit report" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "toolkit report" }
                p { (log::now()) ": " (staged.len()) " artifacts staged, " (failed.len()) " steps failed, " (waiting) " yet to run" }
                @for step in failed { p.failed { (step.id) ": " (reason(recipe, step)) } }
                @for name in recipe.tasks.keys() { (task(recipe, name, staged, artifacts)) }
            }
        }
    };
    page.into_string()
}

/// A message may quote a row, which a private task's page must not. A gate's holds only figures.
fn reason<'a>(recipe: &Recipe, step: &'a Report) -> &'a str {
    let name = &step.id.name;
    let model = match step.id.phase {
        Phase::Prepare => None,
        Phase::Train | Phase::Evaluate => Some(name.as_str()),
        _ => name.rsplit_once('.').map(|(model, _)| model),
    };
    let task = model.and_then(|model| recipe.models.get(model)).map_or(name, |model| &model.task);
    let is_private = recipe.tasks.get(task).is_none_or(|task| task.private);
    let is_gate = step.id.phase == Phase::Stage && step.reason.starts_with("gate failed");
    if is_private && !is_gate {
        "it failed; the task is private, so only `toolkit status` says why"
    } else {
        &step.reason
    }
}

fn task(recipe: &Recipe, name: &str, staged: &[Staged], artifacts: &Path) -> Markup {
    let staged: Vec<&Staged> = staged.iter().filter(|(entry, _)| entry.task == name).collect();
    let metric = staged.first().map_or("", |(entry, _)| entry.metrics.first.metrics.main().0);
    let entries: Vec<&Entry> = staged.iter().map(|(entry, _)| entry).collect();
    let best = match staged.first() {
        Some((entry, _)) => Some(entry.name.clone()),
        None => recipe
            .artifacts()
            .find(|artifact| artifact.model.task == name)
            .map(|artifact| artifact.to_string()),
    };
    html! {
        h2 { (name) }
        @for board in Entry::boards(&entries) {
            @if let Some(caption) = board.caption { p { (caption) } }
            (grid(&board.table))
            @if let Some(note) = board.note { p.failed { (note) } }
        }
        div.charts {
            (chart("Quality against size", "MiB", metric, &series(&staged, score_by_size)))
            (chart("Quality against latency", "ms, p50", metric, &series(&staged, score_by_latency)))
            (chart("Training loss", "step", "loss", &loss_curves(recipe, name, artifacts)))
            (chart("Latency against load", "clients", "ms, p95", &series(&staged, latency_by_load)))
        }
        @for (entry, evidence) in &staged {
            (gates(&entry.name, evidence))
            @let slices = evidence.metrics.first.metrics.slice_rows();
            @if !slices.is_empty() { details { summary { "Slices of " (entry.name) } (grid(&slices)) } }
        }
        @if let Some(best) = best {
            (mistakes(&best, &phase::wrong_rows(artifacts, &best), recipe.tasks[name].private))
        }
    }
}

fn gates(artifact: &str, evidence: &Evidence) -> Markup {
    let passed = evidence.gates.iter().filter(|gate| gate.passed).count();
    html! {
        details {
            summary { "Gates of " (artifact) ": " (passed) " of " (evidence.gates.len()) " passed" }
            ul {
                @for gate in &evidence.gates {
                    li {
                        @if gate.passed { span.passed { "passed " } } @else { span.failed { "advises " } }
                        (gate)
                    }
                }
            }
        }
    }
}

/// One for each artifact.
fn series(staged: &[&Staged], points: fn(&Evidence) -> Vec<Point>) -> Vec<Series> {
    staged
        .iter()
        .map(|(entry, evidence)| Series { name: entry.name.clone(), points: points(evidence) })
        .collect()
}

fn main_score(evidence: &Evidence) -> f64 {
    let (_, score) = evidence.metrics.first.metrics.main();
    score
}

fn score_by_size(evidence: &Evidence) -> Vec<Point> {
    vec![Point { x: evidence.benchmark.size_mib, y: main_score(evidence) }]
}

fn score_by_latency(evidence: &Evidence) -> Vec<Point> {
    match evidence.benchmark.latency_p50 {
        Some(latency) => vec![Point { x: latency, y: main_score(evidence) }],
        None => Vec::new(),
    }
}

fn latency_by_load(evidence: &Evidence) -> Vec<Point> {
    let levels = evidence.load.iter();
    levels.filter_map(|level| Some(Point { x: level.concurrency as f64, y: level.latency_p95? })).collect()
}

fn loss_curves(recipe: &Recipe, task: &str, artifacts: &Path) -> Vec<Series> {
    let mut curves = Vec::new();
    for (name, model) in &recipe.models {
        if model.task == task {
            let losses = phase::losses(artifacts, name);
            curves.push(Series { name: name.clone(), points: smoothed(&losses) });
        }
    }
    curves
}

/// Means over runs of steps, so that a curve has at most `CURVE_POINTS`.
fn smoothed(losses: &[f32]) -> Vec<Point> {
    let run_length = losses.len().div_ceil(CURVE_POINTS).max(1);
    let mut points = Vec::new();
    let mut step = 0;
    for run in losses.chunks(run_length) {
        step += run.len();
        let total: f32 = run.iter().sum();
        points.push(Point { x: step as f64, y: f64::from(total) / run.len() as f64 });
    }
    points
}
