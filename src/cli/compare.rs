//! `compare`: two staged artifacts on the same rows, here and now.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_data::ReadOptions;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::score::counts::Counts;
use toolkit_runtime::score::metrics::{self, Gold, Metrics};

use super::args::Options;
use super::output::present;
use super::rows::{file_rows, predict_rows, recipe_rows};
use super::staged::resolve;
use crate::measure::{PairedComparison, percentile};
use crate::registry::Bundle;
use crate::table::{self, amount, number};

/// Of the rows that flipped, the text lists this many.
const ROWS_SHOWN: usize = 20;

/// One artifact's results on the rows.
struct Side {
    bundle: Bundle,
    predictions: Vec<Prediction>,
    counts: Vec<Counts>,
    metrics: Metrics,
    latency_p50: Option<f64>,
}

impl Side {
    fn measure(options: &Options, bundle: Bundle, gold: &Gold) -> Result<Self> {
        let predictions = predict_rows(options, &bundle, gold)?;
        let latencies: Vec<f64> = predictions.iter().map(|prediction| prediction.latency_ms).collect();
        Ok(Self {
            bundle,
            counts: metrics::counts(&gold.rows, &predictions),
            metrics: gold.score(&predictions),
            latency_p50: percentile(&latencies, 50),
            predictions,
        })
    }

    fn to_json(&self) -> Value {
        json!({
            "name": self.bundle.manifest.name,
            "digest": self.bundle.evidence.digest,
            "metrics": self.metrics,
            "latency_p50": self.latency_p50,
            "size_MiB": self.bundle.evidence.benchmark.size_mib,
        })
    }

    fn table_row(&self, key: &str) -> Vec<String> {
        let (_, score) = self.metrics.main();
        vec![
            key.into(),
            self.bundle.title(),
            number(Some(score), 4),
            number(self.latency_p50, 2),
            amount(Some(self.bundle.evidence.benchmark.size_mib)),
        ]
    }
}

pub fn compare(
    options: &Options,
    a: &str,
    b: &str,
    file: Option<&Path>,
    read_options: ReadOptions,
) -> Result<()> {
    let a = resolve(options, a)?;
    let b = resolve(options, b)?;
    check_comparable(&a.manifest, &b.manifest, file)?;
    let gold = match file {
        Some(file) => file_rows(&a, file, read_options)?,
        None => recipe_rows(options, &a)?,
    };
    let a = Side::measure(options, a, &gold)?;
    let b = Side::measure(options, b, &gold)?;
    let comparison = PairedComparison::new(&a.counts, &b.counts);
    let flipped = flipped_rows(&gold, &a, &b);

    let mut json = json!(comparison);
    for (key, side) in [("a", &a), ("b", &b)] {
        json[key] = side.to_json();
        if file.is_some() {
            json[key]["metrics"]["overlap"] = Value::Null;
        }
    }
    json["flipped"] = json!(flipped);
    present(options, &json, || render(&a, &b, &comparison, &flipped))
}

fn check_comparable(a: &Manifest, b: &Manifest, file: Option<&Path>) -> Result<()> {
    let share_rows = a.task == b.task || file.is_some();
    if a.kind == b.kind && share_rows {
        return Ok(());
    }
    let message = format!("{} is of the task `{}`, and {} of `{}`", a.name, a.task, b.name, b.task);
    Err(bad_input(message, "compare artifacts of one task, or of one kind on a file that you name"))
}

/// The rows on which one artifact did better than the other.
fn flipped_rows(gold: &Gold, a: &Side, b: &Side) -> Vec<Value> {
    let mut flipped = Vec::new();
    for (index, row) in gold.rows.iter().enumerate() {
        let winner = match PairedComparison::outcome(&a.counts[index], &b.counts[index]) {
            Ordering::Greater => "a",
            Ordering::Less => "b",
            Ordering::Equal => continue,
        };
        flipped.push(json!({
            "line": row.line,
            "text": row.shown_text(),
            "winner": winner,
            "expected": row.answer.to_json(&row.text),
            "a": a.predictions[index].to_json(&row.text),
            "b": b.predictions[index].to_json(&row.text),
        }));
    }
    flipped
}

fn render(a: &Side, b: &Side, comparison: &PairedComparison, flipped: &[Value]) -> String {
    let (metric, _) = a.metrics.main();
    let heading = ["", "artifact", metric, "latency ms", "size MiB"].map(String::from).to_vec();
    let sides = table::render(&[heading, a.table_row("a"), b.table_row("b")]);
    let win_ratio = number(comparison.win_ratio, 3);
    let mut text = format!("{sides}\na has {comparison}; win ratio {win_ratio}\n\n");
    for row in flipped.iter().take(ROWS_SHOWN) {
        text += &format!(
            "line {}, won by {}: {}\n  a: {}\n  b: {}\n",
            row["line"], row["winner"], row["text"], row["a"], row["b"]
        );
    }
    if flipped.len() > ROWS_SHOWN {
        text += "--json lists every row that flipped\n";
    }
    text
}
