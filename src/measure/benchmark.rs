//! Speed and memory, measured on real requests in a fresh worker.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::choices::Decoding;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::prediction::Prediction;
use toolkit_store::{self as store, log};

use super::load::{Level, LoadFigures, profile};
use super::timing::{Outcome, decoding_speed, failed, failure, percentile};
use crate::recipe::{MeasureSettings, Metric};
use crate::runtime::worker::Worker;
use crate::table::amount;

/// The most requests that decoding speed is timed on.
const FREE_REQUESTS: usize = 50;

/// Times are in milliseconds. What could not be measured is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Calibration")]
pub struct Benchmark {
    pub artifact: String,
    pub ttft_p50: Option<f64>,
    pub ttft_p95: Option<f64>,
    pub latency_p50: Option<f64>,
    pub latency_p95: Option<f64>,
    pub tok_s: Option<f64>,
    pub cold_ms: Option<f64>,
    #[serde(rename = "rss_MiB")]
    pub rss_mib: Option<f64>,
    #[serde(rename = "size_MiB")]
    pub size_mib: f64,
    pub requests: usize,
    pub failures: usize,
    pub wall_s: f64,
    #[serde(flatten)]
    pub load: Option<LoadFigures>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub warmup: usize,
    pub requests: usize,
    pub sampling: String,
    pub decoding: Decoding,
    pub latency_budget_ms: f64,
}

/// All that `benchmark` finds.
#[derive(Serialize, Deserialize)]
pub struct Timed {
    #[serde(flatten)]
    pub benchmark: Benchmark,
    pub plan: Plan,
    pub outcomes: Vec<Outcome>,
    pub levels: Vec<Level>,
}

/// The first text starts the worker, the next warm it up, and the rest are timed.
struct Texts<'a> {
    first: &'a str,
    warmup: &'a [&'a str],
    timed: &'a [&'a str],
}

/// What one client saw, sending one request at a time.
struct SerialRun {
    cold_ms: Option<f64>,
    predictions: Vec<Prediction>,
    wall_s: f64,
    rss_mib: Option<f64>,
    tok_s: Option<f64>,
}

/// `texts` are distinct. `levels` are the numbers of clients to measure load at.
pub fn benchmark(
    bundle: &Path,
    texts: &[&str],
    settings: &MeasureSettings,
    threads: usize,
    levels: &[usize],
) -> Result<Timed> {
    let manifest = Manifest::read(bundle)?;
    let name = &manifest.name;
    let decoding = manifest.decoding;
    let timeout = settings.timeout();
    let texts = divide(texts, settings)?;
    let requests = texts.timed.len();
    if requests < settings.requests {
        log::warn(format_args!(
            "calibrate {name}: the task has distinct texts for only {requests} timed requests"
        ));
    }

    let run = run_serially(bundle, &manifest, &texts, threads, timeout)?;
    if let Some(cause) = run.predictions.iter().find_map(|prediction| failure(prediction, decoding)) {
        log::warn(format_args!("calibrate {name}: a request failed: {cause}"));
    }
    let levels = profile(bundle, texts.timed, levels, threads, timeout)?;

    let load = LoadFigures::of(&levels, settings.latency_budget_ms);
    let benchmark = summarize(bundle, &manifest, &run, load);
    let plan = Plan {
        warmup: texts.warmup.len(),
        requests,
        sampling: "greedy".into(),
        decoding,
        latency_budget_ms: settings.latency_budget_ms,
    };
    let outcomes = run.predictions.iter().map(|prediction| Outcome::new(prediction, 0.0, decoding)).collect();
    Ok(Timed { benchmark, plan, outcomes, levels })
}

fn divide<'a>(texts: &'a [&'a str], settings: &MeasureSettings) -> Result<Texts<'a>> {
    let (&first, rest) = texts.split_first().context("there are no rows to time")?;
    let (warmup, rest) = rest.split_at(settings.warmup.min(rest.len() / 2));
    let timed = &rest[..settings.requests.min(rest.len())];
    Ok(Texts { first, warmup, timed })
}

fn run_serially(
    bundle: &Path,
    manifest: &Manifest,
    texts: &Texts,
    threads: usize,
    timeout: Duration,
) -> Result<SerialRun> {
    let name = &manifest.name;
    let options = DecodeOptions { prompt: 0, decoding: manifest.decoding };

    let spawned = Instant::now();
    let mut worker = Worker::spawn(bundle, threads, timeout)?;
    let cold = worker.answer(texts.first, options)?;
    let cold_ms =
        if failed(&cold, options.decoding) { None } else { Some(spawned.elapsed().as_secs_f64() * 1e3) };
    predict_each(&mut worker, texts.warmup, options, name)?;

    let began = Instant::now();
    let predictions = predict_each(&mut worker, texts.timed, options, name)?;
    let wall_s = began.elapsed().as_secs_f64();
    let rss_mib = worker.peak_rss_mib()?;

    // The constraint settles many an answer in one pass, so decoding speed is timed without it.
    let mut tok_s = None;
    if manifest.head.generates() {
        let free = DecodeOptions { decoding: Decoding::Free, ..options };
        let sample = &texts.timed[..texts.timed.len().min(FREE_REQUESTS)];
        tok_s = decoding_speed(&predict_each(&mut worker, sample, free, name)?);
    }
    Ok(SerialRun { cold_ms, predictions, wall_s, rss_mib, tok_s })
}

fn predict_each(
    worker: &mut Worker,
    texts: &[&str],
    options: DecodeOptions,
    name: &str,
) -> Result<Vec<Prediction>> {
    let bar = log::bar(format_args!("calibrate {name}"), texts.len());
    let mut predictions = Vec::new();
    for text in bar.wrap_iter(texts.iter()) {
        predictions.push(worker.answer(text, options)?);
    }
    Ok(predictions)
}

fn summarize(bundle: &Path, manifest: &Manifest, run: &SerialRun, load: Option<LoadFigures>) -> Benchmark {
    let answered: Vec<&Prediction> =
        run.predictions.iter().filter(|prediction| !failed(prediction, manifest.decoding)).collect();
    let ttft: Vec<f64> = answered.iter().filter_map(|prediction| prediction.ttft_ms).collect();
    let latency: Vec<f64> = answered.iter().map(|prediction| prediction.latency_ms).collect();
    Benchmark {
        artifact: manifest.name.clone(),
        ttft_p50: percentile(&ttft, 50),
        ttft_p95: percentile(&ttft, 95),
        latency_p50: percentile(&latency, 50),
        latency_p95: percentile(&latency, 95),
        tok_s: run.tok_s,
        cold_ms: run.cold_ms,
        rss_mib: run.rss_mib,
        size_mib: store::mib(store::size(bundle)),
        requests: run.predictions.len(),
        failures: run.predictions.len() - answered.len(),
        wall_s: run.wall_s,
        load,
    }
}

impl Benchmark {
    /// Nothing for a metric that was not measured, or that is not a benchmark's.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::TtftP50 => self.ttft_p50,
            Metric::TtftP95 => self.ttft_p95,
            Metric::LatencyP50 => self.latency_p50,
            Metric::LatencyP95 => self.latency_p95,
            Metric::TokS => self.tok_s,
            Metric::ColdMs => self.cold_ms,
            Metric::RssMib => self.rss_mib,
            Metric::SizeMib => Some(self.size_mib),
            Metric::Requests => Some(self.requests as f64),
            Metric::Failures => Some(self.failures as f64),
            Metric::WallS => Some(self.wall_s),
            _ => self.load.as_ref()?.get(metric),
        }
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TTFT {} ms (p95 {}), ", amount(self.ttft_p50), amount(self.ttft_p95))?;
        write!(f, "latency {} ms (p95 {}), ", amount(self.latency_p50), amount(self.latency_p95))?;
        write!(f, "{} tok/s, cold start {} ms, ", amount(self.tok_s), amount(self.cold_ms))?;
        write!(f, "RSS {} MiB, size {} MiB, ", amount(self.rss_mib), amount(Some(self.size_mib)))?;
        write!(f, "{} of {} failed", self.failures, self.requests)
    }
}
