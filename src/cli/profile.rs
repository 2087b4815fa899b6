//! `profile`: a staged artifact's latency against load.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use super::predict::judged_rows;
use super::staged::resolve;
use crate::data::Reading;
use crate::error::bad_input;
use crate::measure::{self, Level, LoadFigures};
use crate::phase::USUAL_CONCURRENCY;
use crate::registry::Bundle;
use crate::store::Digest;
use crate::table::{self, figure};

#[derive(clap::Args)]
pub struct Load {
    /// Numbers of clients
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_values_t = USUAL_CONCURRENCY.map(|clients| clients as u16), value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: Vec<u16>,
    /// Requests at each level, if there are that many distinct texts
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// The latency p95 within which to report the best throughput
    #[arg(long, value_name = "MS", default_value_t = 50.0)]
    budget: f64,
}

pub fn levels(
    options: &Options,
    bundle: &Bundle,
    mut texts: Vec<String>,
    requests: usize,
    concurrency: &[usize],
) -> Result<Vec<Level>> {
    bundle.manifest.verify(&bundle.path, Digest::of_file)?;
    texts.sort_by_cached_key(|text| Digest::of(text));
    let mut seen = HashSet::new();
    let texts: Vec<&str> =
        texts.iter().map(String::as_str).filter(|text| seen.insert(*text)).take(requests).collect();
    if texts.is_empty() {
        return Err(bad_input("there are no texts to send", "name a file that has rows"));
    }
    measure::profile(&bundle.path, &texts, concurrency, options.threads(), Duration::from_secs(120))
}

pub fn task_texts(options: &Options, bundle: &Bundle) -> Result<Vec<String>> {
    Ok(judged_rows(options, bundle, None, Reading::default())?.rows.into_iter().map(|row| row.text).collect())
}

pub fn profile(options: &Options, reference: &str, file: Option<&Path>, load: &Load) -> Result<()> {
    let bundle = resolve(options, reference)?;
    let read = |file| {
        Reading::default().like(&bundle.manifest.columns).unlabelled(file)?.map(|row| row.text).collect()
    };
    let concurrency: Vec<usize> = load.concurrency.iter().copied().map(usize::from).collect();
    let levels = levels(
        options,
        &bundle,
        file.map_or_else(|| task_texts(options, &bundle), read)?,
        load.requests as usize,
        &concurrency,
    )?;
    let figures = LoadFigures::of(&levels, load.budget);
    let mut json = json!(figures);
    (json["name"], json["latency_budget_ms"], json["levels"]) =
        (json!(bundle.manifest.name), json!(load.budget), json!(levels));
    options.present(&json, || {
        let heading = [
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
        let row = |level: &Level| {
            let times =
                [level.latency_p50, level.latency_p95, level.latency_p99, level.ttft_p50, level.ttft_p95]
                    .map(|ms| figure(ms, 2));
            let rates = [level.prefill_tok_s, level.decode_tok_s, level.rss_mib].map(|rate| figure(rate, 0));
            [
                &[level.concurrency.to_string(), figure(Some(level.throughput), 0)],
                &times[..],
                &rates,
                &[level.failures.to_string()],
            ]
            .concat()
        };
        let rows: Vec<_> =
            [heading.map(String::from).to_vec()].into_iter().chain(levels.iter().map(row)).collect();
        format!(
            "{}\nwithin {} ms at p95: {} answers/s\n",
            table::render(&rows),
            load.budget,
            figure(figures.and_then(|figures| figures.throughput_in_budget), 0)
        )
    })
}
