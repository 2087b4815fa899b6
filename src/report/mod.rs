//! One self-contained HTML page of a run. maud escapes every value, and the page's policy allows no script, so
//! the user's text stays text.

mod answers;
mod chart;
mod confusion;
mod difference;
mod grid;
mod mistakes;
mod verdict;

use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use toolkit_store::log;

use self::chart::{Chart, Point, Series};
use self::grid::{grid, telling_columns};
use self::mistakes::mistakes;
use self::verdict::{Staged, Verdict};
use crate::phase;
use crate::pipeline::{Outcome, Phase, Report};
use crate::recipe::Recipe;
use crate::registry::{Entry, Evidence};

const CURVE_POINTS: usize = 150;

/// What the page has of one task.
struct Section<'a> {
    name: &'a str,
    /// Its number on the page.
    id: usize,
    staged: Vec<&'a Staged>,
    verdict: Option<Verdict<'a>>,
}

impl<'a> Section<'a> {
    /// An artifact whose last run failed is not recommended, though an earlier version of it is staged.
    fn new(id: usize, name: &'a str, staged: &'a [Staged], artifacts: &Path) -> Self {
        let staged: Vec<&Staged> = staged.iter().filter(|(entry, _)| entry.task == name).collect();
        let mut current = staged.clone();
        current.retain(|(entry, _)| {
            entry.selected && phase::last_failure(artifacts, name, &entry.name).is_none()
        });
        Self { name, id, verdict: Verdict::of(&current), staged }
    }
}

pub fn page(recipe: &Recipe, steps: &[Report], staged: &[Staged], artifacts: &Path) -> String {
    let failed: Vec<&Report> = steps.iter().filter(|step| step.outcome == Outcome::Failed).collect();
    let waiting =
        steps.iter().filter(|step| matches!(step.outcome, Outcome::Stale | Outcome::Blocked)).count();
    let sections: Vec<Section> =
        recipe.tasks.keys().enumerate().map(|(id, name)| Section::new(id, name, staged, artifacts)).collect();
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
                div.verdict {
                    @for Section { name, verdict, .. } in &sections {
                        p {
                            "For " b { (name) } ", "
                            @if let Some(verdict) = verdict { (verdict.sentence()) } @else { "nothing can be shipped yet." }
                        }
                    }
                    @if failed.is_empty() { p { "No step failed." } }
                    @for step in failed { p { span.failed { (step.id) " failed: " } (reason(recipe, step)) } }
                    @if waiting > 0 { p { (waiting) " steps are yet to run; " code { "toolkit status" } " says why." } }
                }
                @for section in &sections { (task(recipe, section, artifacts)) }
                p { small { (log::now()) } }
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

fn task(recipe: &Recipe, section: &Section, artifacts: &Path) -> Markup {
    let Section { name, id, staged, verdict } = section;
    let settings = &recipe.tasks[*name];
    let entries: Vec<&Entry> = staged.iter().map(|(entry, _)| entry).collect();
    // Where nothing passed, the mistakes of one that was validated may show why.
    let in_recipe =
        recipe.artifacts().filter(|artifact| artifact.model.task == *name).map(|one| one.to_string());
    let mut subjects = verdict.iter().map(|verdict| verdict.ship.0.name.clone()).chain(in_recipe);
    let subject =
        subjects.find_map(|artifact| Some((phase::validated(artifacts, &artifact, settings)?, artifact)));
    html! {
        h2 { (name) }
        @for board in Entry::boards(&entries) {
            @if let Some(caption) = board.caption { p { (caption) } }
            (grid(&telling_columns(&board.table)))
            @if let Some(note) = board.note { p.failed { (note) } }
        }
        div.charts {
            (against("Quality against size", "MiB", staged, score_by_size))
            (against("Quality against latency", "ms, p50", staged, score_by_latency))
            (Chart::new("Training loss", "step", "loss").draw(&loss_curves(recipe, name, artifacts)))
            (Chart::new("Latency against load", "clients", "ms, p95").draw(&series(staged, latency_by_load)))
        }
        @for (entry, evidence) in staged { (gates(&entry.name, evidence)) }
        @if let Some((validated, artifact)) = subject {
            h3 { "Where " (artifact) " goes wrong" }
            (mistakes(*id, name, &validated, settings.private))
        }
    }
}

/// The main metric of those that were judged on the same rows as the first, with the baseline's.
fn against(title: &str, x_label: &str, staged: &[&Staged], points: fn(&Evidence) -> Vec<Point>) -> Markup {
    let Some((first, _)) = staged.first() else { return html! {} };
    let mut alike = staged.to_vec();
    alike.retain(|(entry, _)| entry.rows_sha256 == first.rows_sha256);
    let metrics = &first.metrics.first.metrics;
    let mut chart = Chart::new(title, x_label, metrics.main().0);
    chart.baseline = metrics.baseline;
    chart.draw(&series(&alike, points))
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
    curves.retain(|curve| !curve.points.is_empty());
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
