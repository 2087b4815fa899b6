//! `compare`, `profile` and `report`: staged artifacts measured again, here and now.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::args::Options;
use super::staged::resolve;
use crate::data::Reading;
use crate::error::bad_input;
use crate::measure::{self, Duel, Level, LoadFigures};
use crate::phase::{self, Request, USUAL_CONCURRENCY};
use crate::recipe::Recipe;
use crate::registry::{Bundle, Registry, Status};
use crate::store::{Digest, atomic};
use crate::table::figure;
use crate::task::metrics::{self, Gold};
use crate::{log, report, table};

/// The rows of `file`, or else those that the recipe judges the bundle's task on.
pub fn rows(options: &Options, bundle: &Bundle, file: Option<&Path>, reading: Reading) -> Result<Gold> {
    let from_recipe = || {
        phase::judged_rows(&Recipe::load(&options.recipe, &[])?, &bundle.manifest.task, &options.artifacts)
    };
    match file {
        Some(file) => super::predict::gold(bundle, file, reading),
        None => from_recipe().context("no file of rows was named, so the recipe's are needed"),
    }
}

pub fn compare(
    options: &Options,
    references: [&str; 2],
    file: Option<&Path>,
    reading: Reading,
) -> Result<()> {
    let bundles = [resolve(options, references[0])?, resolve(options, references[1])?];
    let [one, other] = bundles.each_ref().map(|bundle| &bundle.manifest);
    if one.kind != other.kind || (one.task != other.task && file.is_none()) {
        let message =
            format!("{} is of the task `{}`, and {} of `{}`", one.name, one.task, other.name, other.task);
        return Err(bad_input(
            message,
            "compare artifacts of one task, or of one kind on a file that you name",
        ));
    }
    let gold = rows(options, &bundles[0], file, reading)?;
    let answer = |bundle: &Bundle| bundle.load(options.threads())?.answer_all(&gold.texts());
    let replies = [answer(&bundles[0])?, answer(&bundles[1])?];
    let [a, b] = replies.each_ref().map(|replies| metrics::counts(&gold.rows, replies));
    let (duel, mut flipped) = (Duel::new(&a, &b), Vec::new());
    for (at, row) in gold.rows.iter().enumerate().filter(|(at, _)| Duel::outcome(&a[*at], &b[*at]).is_ne()) {
        let (winner, given) =
            (if Duel::outcome(&a[at], &b[at]).is_gt() { "a" } else { "b" }, |side: usize| {
                replies[side][at].to_json(&row.text)
            });
        flipped.push(json!({"line": row.line, "text": row.text, "winner": winner, "expected": row.answer.to_json(&row.text), "a": given(0), "b": given(1)}));
    }
    let sides = [0, 1].map(|side| {
        let latency =
            measure::percentile(&replies[side].iter().map(|reply| reply.latency_ms).collect::<Vec<_>>(), 50);
        (&bundles[side], gold.score(&replies[side]), latency, bundles[side].evidence.calibration.size_mib)
    });
    let mut json = json!(duel);
    for (key, (bundle, metrics, latency, size)) in ["a", "b"].into_iter().zip(&sides) {
        json[key] = json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "metrics": metrics, "latency_p50": latency, "size_MiB": size});
    }
    json["flipped"] = json!(flipped);
    options.present(&json, || {
        let mut lines =
            vec![["", "artifact", sides[0].1.main().0, "latency ms", "size MiB"].map(String::from).to_vec()];
        for (key, (bundle, metrics, latency, size)) in ["a", "b"].into_iter().zip(&sides) {
            lines.push(vec![
                key.into(),
                bundle.title(),
                figure(Some(metrics.main().1), 4),
                figure(*latency, 2),
                figure(Some(*size), 1),
            ]);
        }
        let shown = flipped.iter().take(20).map(|row| {
            format!(
                "line {}, won by {}: {}\n  a: {}\n  b: {}\n",
                row["line"], row["winner"], row["text"], row["a"], row["b"]
            )
        });
        let more = if flipped.len() > 20 { "--json lists every row that flipped\n" } else { "" };
        format!(
            "{}\na has {duel}; win ratio {}\n\n{}{more}",
            table::render(&lines),
            figure(duel.win_ratio, 3),
            shown.collect::<String>()
        )
    })
}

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

fn levels(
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

fn task_texts(options: &Options, bundle: &Bundle) -> Result<Vec<String>> {
    Ok(rows(options, bundle, None, Reading::default())?.rows.into_iter().map(|row| row.text).collect())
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

pub fn report(options: &Options, output: Option<&Path>) -> Result<()> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let (steps, _) = phase::run(
        &recipe,
        &Request { dry_run: true, ..Request::new(&options.artifacts, options.threads()) },
    )?;
    let mut staged = Vec::new();
    for entry in Registry::new(&options.artifacts).leaderboard(None) {
        if entry.status != Status::TornDown && (entry.selected || !entry.channels.is_empty()) {
            let mut bundle = Bundle::open(&entry.path)?;
            if bundle.evidence.load.is_empty() {
                let measured = task_texts(options, &bundle)
                    .and_then(|texts| levels(options, &bundle, texts, 100, &USUAL_CONCURRENCY));
                bundle.evidence.load = measured
                    .inspect_err(|error| log::warn(format_args!("{} is not profiled: {error:#}", entry.name)))
                    .unwrap_or_default();
            }
            staged.push((entry, bundle.evidence));
        }
    }
    let path = output.map_or_else(|| options.artifacts.join("report.html"), Path::to_owned);
    atomic::write(&path, report::page(&recipe, &steps, &staged, &options.artifacts))?;
    options.present(&json!({"path": std::path::absolute(&path)?}), || format!("wrote {}\n", path.display()))
}
