//! `profile`: a staged artifact's latency against load.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use toolkit_data::ReadOptions;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;

use super::args::{LoadArgs, Options};
use super::output::present;
use super::rows::recipe_rows;
use super::staged::resolve;
use crate::measure::{self, Level, LoadFigures};
use crate::registry::Bundle;
use crate::registry::signature::Trust;
use crate::table::{self, number};

const HEADING: [&str; 11] = [
    "clients",
    "answers/s",
    "latency p50",
    "p95",
    "p99",
    "TTFT p50",
    "p95",
    "prefill tok/s",
    "decode tok/s",
    "RSS MiB",
    "failed",
];

pub fn profile(options: &Options, reference: &str, file: Option<&Path>, load: &LoadArgs) -> Result<()> {
    let bundle = resolve(options, reference)?;
    let texts = match file {
        Some(file) => file_texts(&bundle, file)?,
        None => recipe_texts(options, &bundle)?,
    };
    let concurrency: Vec<usize> = load.concurrency.iter().copied().map(usize::from).collect();
    let levels = measure_levels(options, &bundle, texts, load.requests as usize, &concurrency)?;
    let summary = LoadFigures::of(&levels, load.budget);

    let mut json = json!(summary);
    json["name"] = json!(bundle.manifest.name);
    json["latency_budget_ms"] = json!(load.budget);
    json["levels"] = json!(levels);
    present(options, &json, || {
        let mut rows = vec![HEADING.map(String::from).to_vec()];
        rows.extend(levels.iter().map(table_row));
        let throughput = number(summary.and_then(|summary| summary.throughput_in_budget), 0);
        format!("{}\nwithin {} ms at p95: {throughput} answers/s\n", table::render(&rows), load.budget)
    })
}

/// Sends up to `requests` distinct texts at each concurrency.
fn measure_levels(
    options: &Options,
    bundle: &Bundle,
    mut texts: Vec<String>,
    requests: usize,
    concurrency: &[usize],
) -> Result<Vec<Level>> {
    bundle.check(&Trust::of(&[])?)?;
    texts.sort_by_cached_key(|text| Digest::of(text));
    texts.dedup();
    let texts: Vec<&str> = texts.iter().map(String::as_str).take(requests).collect();
    if texts.is_empty() {
        return Err(bad_input("there are no texts to send", "name a file that has rows"));
    }
    measure::profile(&bundle.path, &texts, concurrency, options.threads(), Duration::from_secs(120))
}

fn recipe_texts(options: &Options, bundle: &Bundle) -> Result<Vec<String>> {
    let gold = recipe_rows(options, bundle)?;
    Ok(gold.rows.into_iter().map(|row| row.text).collect())
}

fn file_texts(bundle: &Bundle, file: &Path) -> Result<Vec<String>> {
    let read_options = ReadOptions::default().like(&bundle.manifest.columns);
    read_options.texts(file)
}

fn table_row(level: &Level) -> Vec<String> {
    vec![
        level.concurrency.to_string(),
        number(Some(level.throughput), 0),
        number(level.latency_p50, 2),
        number(level.latency_p95, 2),
        number(level.latency_p99, 2),
        number(level.ttft_p50, 2),
        number(level.ttft_p95, 2),
        number(level.prefill_tok_s, 0),
        number(level.decode_tok_s, 0),
        number(level.rss_mib, 0),
        level.failures.to_string(),
    ]
}
