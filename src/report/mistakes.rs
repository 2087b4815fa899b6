//! Where one artifact goes wrong on the judged rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Value;
use toolkit_runtime::score::metrics::Metrics;

use super::answers::{Item, describe, items};
use super::chart::{Chart, Point, Series};
use super::confusion::confusion;
use super::difference::{Difference, shown_text};
use super::grid::grid;
use crate::phase::Validated;
use crate::table;

const ROWS_SHOWN: usize = 15;
/// From this score on, a mistake is shown as a likely error of the label.
const SURE: f64 = 0.9;
const COVERAGE_POINTS: usize = 20;

/// `id` is the task's number on the page. A private task's rows are not quoted.
pub fn mistakes(id: usize, task: &str, validated: &Validated, private: bool) -> Markup {
    let Validated { quality, wrong, predictions } = validated;
    let metrics = &quality.first.metrics;
    let has_one_label = metrics.micro_f1.is_none();
    let cut = predictions.iter().filter(|prediction| prediction.truncated).count();
    // An abstention counts as a miss, though its guess may be right.
    let is_mistake = |row: &&Value| !has_one_label || items(&row["expected"]) != items(&row["given"]);
    let wrong: Vec<&Value> = wrong.iter().filter(is_mistake).collect();
    let mut scored: Vec<(f64, &Value)> =
        wrong.iter().map(|row| (Difference::of(row).score(), *row)).collect();
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let (sure, others) = scored.split_at(scored.partition_point(|(score, _)| *score >= SURE));
    html! {
        p {
            (format!("{} of {} rows have a mistake. ", wrong.len(), predictions.len()))
            @if cut > 0 {
                span.failed { (format!("{cut} texts or answers were cut for their length.")) }
            } @else { "No text was cut." }
        }
        (scores(metrics))
        div.charts { (coverage(validated, &wrong)) }
        @if has_one_label && !wrong.is_empty() {
            (confusion(id, &wrong, metrics, private))
        } @else if !wrong.is_empty() {
            @if metrics.accuracy.is_some_and(|accuracy| accuracy < 1.0) { (confusion(id, &wrong, metrics, private)) }
            h3 { "Commonest confusions" }
            (grid(&commonest_confusions(&wrong)))
        }
        @if !private && !sure.is_empty() {
            h3 { "Likely label errors" }
            p {
                (format!("On {} rows the model is at least {SURE} sure of another answer, so check their labels first. ", sure.len()))
                @if has_one_label { code { "toolkit audit " (task) } " finds such rows among those of training." }
            }
            (rows(sure))
        }
        @if !private && !others.is_empty() {
            h3 { "Other mistakes, the surest first" }
            (rows(others))
        }
    }
}

fn confidence(row: &Value) -> f64 {
    row["confidence"].as_f64().unwrap_or(0.0)
}

fn scores(metrics: &Metrics) -> Markup {
    let mut by_label = metrics.per_label_rows();
    // Each F1 is spelled with as many digits.
    let f1 = by_label[0].iter().position(|heading| heading == "f1").unwrap_or(0);
    by_label[1..].sort_by(|a, b| a[f1].cmp(&b[f1]));
    let slices = metrics.slice_rows();
    html! {
        details open[by_label.len() <= ROWS_SHOWN] {
            summary { "Each label or field, the worst first" }
            (grid(&by_label))
        }
        @if !slices.is_empty() {
            details open[slices.len() <= ROWS_SHOWN] { summary { "Slices" } (grid(&slices)) }
        }
    }
}

/// What abstaining on the least sure rows would buy. Rows of one score are answered together or not at all.
fn coverage(validated: &Validated, wrong: &[&Value]) -> Markup {
    let mut scores: Vec<f64> =
        validated.predictions.iter().map(|one| one.confidence.unwrap_or(0.0)).collect();
    scores.sort_by(|a, b| b.total_cmp(a));
    let mut points: Vec<Point> = Vec::new();
    for step in (1..=COVERAGE_POINTS).filter(|_| !scores.is_empty()) {
        let least = scores[(step * scores.len()).div_ceil(COVERAGE_POINTS) - 1];
        let answered = scores.partition_point(|score| *score >= least) as f64;
        let mistaken = wrong.partition_point(|row| confidence(row) >= least) as f64;
        points.push(Point { x: answered / scores.len() as f64, y: 1.0 - mistaken / answered });
    }
    let series = [Series { name: "the surest rows first".into(), points }];
    Chart::new("Accuracy against coverage", "share of rows answered", "share wholly right").draw(&series)
}

fn commonest_confusions(wrong: &[&Value]) -> Vec<Vec<String>> {
    let mut counts: BTreeMap<(String, String), usize> = BTreeMap::new();
    for row in wrong {
        let expected = items(&row["expected"]);
        let given = items(&row["given"]);
        let missed = names_only_in(&expected, &given);
        let spurious = names_only_in(&given, &expected);
        *counts.entry((missed, spurious)).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));

    let mut rows = vec![["missed", "given wrongly", "rows"].map(String::from).to_vec()];
    for ((missed, spurious), count) in counts.into_iter().take(ROWS_SHOWN) {
        rows.push(vec![missed, spurious, count.to_string()]);
    }
    rows
}

fn names_only_in(own: &[Item], other: &[Item]) -> String {
    let names: Vec<&str> = own.iter().filter(|item| !other.contains(item)).map(|item| item.name).collect();
    if names.is_empty() { "(nothing)".into() } else { names.join(", ") }
}

fn rows(wrong: &[(f64, &Value)]) -> Markup {
    html! {
        @for (score, row) in wrong.iter().take(ROWS_SHOWN) {
            dl {
                dt { "line " (row["line"]) }
                @if let Some([missed, spurious]) = Difference::of(row).sides() {
                    dd { "score " (table::number(Some(*score), 2)) }
                    dt { "expected" } dd { (missed) }
                    dt { "given" } dd { (spurious) }
                } @else {
                    dd { (shown_text(row)) }
                    dt { "expected" } dd { (describe(&row["expected"])) }
                    dt { "given" } dd { (describe(&row["given"])) " (" (table::number(Some(*score), 2)) ")" }
                }
            }
        }
    }
}
