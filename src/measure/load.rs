//! Latency against load: several clients, each of which sends its next row as soon as it has an answer.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calibration::{Outcome, decoding_speed, percentile};
use crate::export::Manifest;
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
    let decoding = Manifest::read(bundle)?.way().decoding;
    let level = |&concurrency: &usize| {
        let mut worker = Worker::spawn(bundle, threads, timeout * texts.len().clamp(1, 100) as u32)?;
        let (timed, seconds) = worker.under_load(texts, concurrency)?;
        let outcomes: Vec<Outcome> =
            timed.iter().map(|(reply, queue_ms)| Outcome::new(reply, *queue_ms, decoding)).collect();
        let answered = || outcomes.iter().filter(|outcome| outcome.error.is_none());
        let figure = |of: fn(&Outcome) -> Option<f64>, percent| {
            percentile(&answered().filter_map(of).collect::<Vec<_>>(), percent)
        };
        let (latency, ttft) =
            (|one: &Outcome| Some(one.latency_ms), |one: &Outcome| Some(one.queue_ms + one.prefill_ms?));
        let prefill_ms: f64 = answered().filter_map(|one| one.prefill_ms).sum();
        Ok(Level {
            concurrency,
            requests: outcomes.len(),
            failures: outcomes.len() - answered().count(),
            throughput: answered().count() as f64 / seconds,
            latency_p50: figure(latency, 50),
            latency_p95: figure(latency, 95),
            latency_p99: figure(latency, 99),
            ttft_p50: figure(ttft, 50),
            ttft_p95: figure(ttft, 95),
            ttft_p99: figure(ttft, 99),
            queue_p95: figure(|one| Some(one.queue_ms), 95),
            prefill_tok_s: (prefill_ms > 0.0)
                .then(|| answered().map(|one| one.prompt_tokens).sum::<usize>() as f64 / prefill_ms * 1e3),
            decode_tok_s: decoding_speed(&timed.into_iter().map(|(reply, _)| reply).collect::<Vec<_>>()),
            rss_mib: worker.peak_rss_mib()?,
        })
    };
    levels.iter().map(level).collect()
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
}
