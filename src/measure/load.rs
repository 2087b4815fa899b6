//! Latency against load: several clients, each of which sends its next row as soon as it has an answer.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::choices::Decoding;
use toolkit_runtime::manifest::Manifest;

use super::timing::{Outcome, decoding_speed, percentile};
use crate::recipe::Metric;
use crate::runtime::worker::Worker;

/// Times are in milliseconds, and include the wait in the queue.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Level {
    pub concurrency: usize,
    pub requests: usize,
    pub failures: usize,
    /// Answers a second.
    pub throughput: f64,
    pub latency_p50: Option<f64>,
    pub latency_p95: Option<f64>,
    pub latency_p99: Option<f64>,
    pub ttft_p50: Option<f64>,
    pub ttft_p95: Option<f64>,
    pub ttft_p99: Option<f64>,
    pub queue_p95: Option<f64>,
    /// Of one worker.
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
    #[serde(rename = "rss_MiB")]
    pub rss_mib: Option<f64>,
}

/// What a recipe can gate on. The `loaded_` figures are those of the highest concurrency.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoadFigures {
    pub throughput: f64,
    /// The best throughput of a level whose latency p95 is within the budget.
    pub throughput_in_budget: Option<f64>,
    pub loaded_latency_p95: Option<f64>,
    pub loaded_ttft_p95: Option<f64>,
    #[serde(rename = "loaded_rss_MiB")]
    pub loaded_rss_mib: Option<f64>,
    pub loaded_failures: usize,
    pub prefill_tok_s: Option<f64>,
    pub decode_tok_s: Option<f64>,
}

/// Each level has a fresh process, so that its peak memory is its own.
pub fn profile(
    bundle: &Path,
    texts: &[&str],
    levels: &[usize],
    threads: usize,
    timeout: Duration,
) -> Result<Vec<Level>> {
    let decoding = Manifest::read(bundle)?.decode_options().decoding;
    // One call to the worker covers all of a level's texts.
    let timeout = timeout * texts.len().clamp(1, 100) as u32;
    let mut measured = Vec::new();
    for &concurrency in levels {
        let mut worker = Worker::spawn(bundle, threads, timeout)?;
        measured.push(measure_level(&mut worker, texts, concurrency, decoding)?);
    }
    Ok(measured)
}

fn measure_level(
    worker: &mut Worker,
    texts: &[&str],
    concurrency: usize,
    decoding: Decoding,
) -> Result<Level> {
    let (timed, seconds) = worker.under_load(texts, concurrency)?;
    let mut predictions = Vec::new();
    let mut answered = Vec::new();
    for (prediction, queue_ms) in timed {
        let outcome = Outcome::new(&prediction, queue_ms, decoding);
        if outcome.error.is_none() {
            answered.push(outcome);
        }
        predictions.push(prediction);
    }
    let latency: Vec<f64> = answered.iter().map(|outcome| outcome.latency_ms).collect();
    let ttft: Vec<f64> =
        answered.iter().filter_map(|outcome| Some(outcome.queue_ms + outcome.prefill_ms?)).collect();
    let queue: Vec<f64> = answered.iter().map(|outcome| outcome.queue_ms).collect();
    Ok(Level {
        concurrency,
        requests: predictions.len(),
        failures: predictions.len() - answered.len(),
        throughput: answered.len() as f64 / seconds,
        latency_p50: percentile(&latency, 50),
        latency_p95: percentile(&latency, 95),
        latency_p99: percentile(&latency, 99),
        ttft_p50: percentile(&ttft, 50),
        ttft_p95: percentile(&ttft, 95),
        ttft_p99: percentile(&ttft, 99),
        queue_p95: percentile(&queue, 95),
        prefill_tok_s: prefill_speed(&answered),
        decode_tok_s: decoding_speed(&predictions),
        rss_mib: worker.peak_rss_mib()?,
    })
}

fn prefill_speed(outcomes: &[Outcome]) -> Option<f64> {
    let tokens: usize = outcomes.iter().map(|outcome| outcome.prompt_tokens).sum();
    let ms: f64 = outcomes.iter().filter_map(|outcome| outcome.prefill_ms).sum();
    if ms > 0.0 { Some(tokens as f64 / ms * 1e3) } else { None }
}

impl LoadFigures {
    pub fn of(levels: &[Level], budget_ms: f64) -> Option<Self> {
        let highest = levels.iter().max_by_key(|level| level.concurrency)?;
        let best = |budget: f64| {
            let within =
                levels.iter().filter(|level| level.latency_p95.is_some_and(|latency| latency <= budget));
            within.map(|level| level.throughput).reduce(f64::max)
        };
        Some(Self {
            throughput: best(f64::INFINITY).unwrap_or_default(),
            throughput_in_budget: best(budget_ms),
            loaded_latency_p95: highest.latency_p95,
            loaded_ttft_p95: highest.ttft_p95,
            loaded_rss_mib: highest.rss_mib,
            loaded_failures: levels.iter().map(|level| level.failures).sum(),
            prefill_tok_s: highest.prefill_tok_s,
            decode_tok_s: highest.decode_tok_s,
        })
    }

    /// Nothing for a metric that was not measured, or that is not one of load.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Throughput => Some(self.throughput),
            Metric::ThroughputInBudget => self.throughput_in_budget,
            Metric::LoadedLatencyP95 => self.loaded_latency_p95,
            Metric::LoadedTtftP95 => self.loaded_ttft_p95,
            Metric::LoadedRssMib => self.loaded_rss_mib,
            Metric::LoadedFailures => Some(self.loaded_failures as f64),
            Metric::PrefillTokS => self.prefill_tok_s,
            Metric::DecodeTokS => self.decode_tok_s,
            _ => None,
        }
    }
}
