//! One self-contained HTML page of a run. maud escapes every value, and the page's policy allows no script, so
//! the user's text stays text.

mod chart;

use std::collections::BTreeMap;
use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use crate::phase::{self, Outcome, Report};
use crate::recipe::Recipe;
use crate::registry::{Entry, Evidence};
use crate::{log, table};
use chart::{Series, chart};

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
                @for step in failed { p.failed { (step.id) ": " (step.reason) } }
                @for name in recipe.tasks.keys() {
                    (task(recipe, name, &staged.iter().filter(|(entry, _)| entry.task == *name).collect::<Vec<_>>(), artifacts))
                }
            }
        }
    };
    page.into_string()
}

fn grid(rows: Vec<Vec<String>>) -> Markup {
    html! { table { @for (at, row) in rows.iter().enumerate() { tr { @for cell in row {
        @if at == 0 { th { (cell) } } @else { td { (cell) } }
    } } } } }
}

fn task(recipe: &Recipe, name: &str, staged: &[&Staged], artifacts: &Path) -> Markup {
    let each = |points: &dyn Fn(&Evidence) -> Vec<(f64, f64)>| -> Vec<Series> {
        staged
            .iter()
            .map(|(entry, evidence)| Series { name: entry.name.clone(), points: points(evidence) })
            .collect()
    };
    let score = |evidence: &Evidence| evidence.metrics.first.metrics.main().1;
    let metric = staged.first().map_or("", |(entry, _)| entry.metrics.first.metrics.main().0);
    let curve = |(model, _): (&String, _)| Series {
        name: model.clone(),
        points: smoothed(&phase::losses(artifacts, model)),
    };
    let curves: Vec<Series> =
        recipe.models.iter().filter(|(_, model)| model.task == name).map(curve).collect();
    let latency =
        |one: &Evidence| one.calibration.latency_p50.map(|ms| (ms, score(one))).into_iter().collect();
    let load = |one: &Evidence| {
        one.load.iter().filter_map(|level| Some((level.concurrency as f64, level.latency_p95?))).collect()
    };
    let best = staged.first().map(|(entry, _)| entry.name.clone());
    let best = best.or_else(|| {
        recipe.artifacts().find(|artifact| artifact.model.task == name).map(|artifact| artifact.to_string())
    });
    html! {
        h2 { (name) }
        @if !staged.is_empty() { (grid(Entry::table(staged.iter().map(|(entry, _)| entry)))) }
        div.charts {
            (chart("Quality against size", ["MiB", metric], &each(&|one| vec![(one.calibration.size_mib, score(one))])))
            (chart("Quality against latency", ["ms, p50", metric], &each(&latency)))
            (chart("Training loss", ["step", "loss"], &curves))
            (chart("Latency against load", ["clients", "ms, p95"], &each(&load)))
        }
        @for (entry, evidence) in staged {
            details {
                summary { "Gates of " (entry.name) ": " (evidence.gates.iter().filter(|gate| gate.passed).count()) " of " (evidence.gates.len()) " passed" }
                ul { @for gate in &evidence.gates {
                    li { @if gate.passed { span.passed { "passed " } } @else { span.failed { "advises " } } (gate) }
                } }
            }
        }
        @if let Some(best) = best { (mistakes(&best, &phase::wrong_rows(artifacts, &best), recipe.tasks[name].private)) }
    }
}

/// Means over runs of steps, so that a curve has at most 150 points.
fn smoothed(losses: &[f32]) -> Vec<(f64, f64)> {
    let run = losses.len().div_ceil(150).max(1);
    let mean = |(number, losses): (usize, &[f32])| {
        ((number * run + losses.len()) as f64, f64::from(losses.iter().sum::<f32>()) / losses.len() as f64)
    };
    losses.chunks(run).enumerate().map(mean).collect()
}

/// An answer's labels or fields, each with its value.
fn items(answer: &Value) -> Vec<(String, String)> {
    let each = |value: &Value| -> Vec<String> {
        value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter_map(|one| Some(one.as_str()?.into()))
            .collect()
    };
    let labels =
        each(&answer["label"]).into_iter().chain(each(&answer["labels"])).map(|label| (label, String::new()));
    let fields = answer["fields"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, values)| each(values).into_iter().map(move |value| (name.clone(), value)));
    labels.chain(fields).collect()
}

fn mistakes(artifact: &str, wrong: &[Value], private: bool) -> Markup {
    let mut confusions: BTreeMap<[String; 2], usize> = BTreeMap::new();
    for row in wrong {
        let [expected, given] = ["expected", "given"].map(|key| items(&row[key]));
        let only = |own: &[(String, String)], other: &[(String, String)]| {
            let names: Vec<&str> =
                own.iter().filter(|item| !other.contains(item)).map(|(name, _)| name.as_str()).collect();
            if names.is_empty() { "(nothing)".into() } else { names.join(", ") }
        };
        *confusions.entry([only(&expected, &given), only(&given, &expected)]).or_default() += 1;
    }
    let mut confusions = Vec::from_iter(confusions);
    confusions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let confused = confusions
        .into_iter()
        .take(10)
        .map(|([expected, given], count)| vec![expected, given, count.to_string()]);
    let spelled = |answer: &Value| {
        let parts: Vec<String> = items(answer)
            .into_iter()
            .map(|(name, value)| if value.is_empty() { name } else { format!("{name}: {value}") })
            .collect();
        answer["error"].as_str().map_or(parts.join("\n"), str::to_owned)
    };
    let worst = wrong.iter().take(10).map(|row| {
        let text = row["text"].as_str().unwrap_or_default().chars().take(400).collect();
        vec![
            row["line"].to_string(),
            text,
            spelled(&row["expected"]),
            spelled(&row["given"]),
            table::figure(row["confidence"].as_f64(), 2),
        ]
    });
    let headed = |heading: &[&str], rows: &mut dyn Iterator<Item = Vec<String>>| {
        grid([heading.iter().map(|&cell| cell.into()).collect()].into_iter().chain(rows).collect())
    };
    html! {
        @if !wrong.is_empty() {
            h3 { "Most confused by " (artifact) }
            (headed(&["expected", "given", "rows"], &mut { confused }))
            @if !private {
                h3 { "Its most confident mistakes" }
                (headed(&["line", "text", "expected", "given", "confidence"], &mut { worst }))
            }
        }
    }
}
