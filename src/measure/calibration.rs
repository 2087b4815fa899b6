//! Speed and memory, measured on real requests in a fresh worker.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Level, LoadFigures, profile};
use crate::export::Manifest;
use crate::recipe::{Decoding, Head, MeasureSettings};
use crate::runtime::worker::Worker;
use crate::task::{Reply, Way};
use crate::{log, store};

/// Times are in milliseconds. What could not be measured is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Calibration {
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

/// One request. Times are in milliseconds, and the latency is the sum of the other three.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub prompt_tokens: usize,
    pub output_tokens: usize,
    pub queue_ms: f64,
    pub prefill_ms: Option<f64>,
    pub decode_ms: Option<f64>,
    pub latency_ms: f64,
    pub error: Option<String>,
}

impl Outcome {
    pub fn new(reply: &Reply, queue_ms: f64, decoding: Decoding) -> Self {
        let rounded = |ms: f64| (ms * 1e3).round() / 1e3;
        Self {
            prompt_tokens: reply.prompt_tokens,
            output_tokens: reply.output_tokens,
            queue_ms: rounded(queue_ms),
            prefill_ms: reply.ttft_ms.map(rounded),
            decode_ms: reply.ttft_ms.map(|ttft| rounded(reply.latency_ms - ttft)),
            latency_ms: rounded(queue_ms + reply.latency_ms),
            error: failed(reply, decoding)
                .then(|| reply.error.clone().unwrap_or("the reply is empty".into())),
        }
    }
}

/// All that `calibrate` finds.
#[derive(Serialize, Deserialize)]
pub struct Timed {
    #[serde(flatten)]
    pub calibration: Calibration,
    pub plan: Plan,
    pub outcomes: Vec<Outcome>,
    pub levels: Vec<Level>,
}

/// `texts` are distinct. The first starts the worker, the next warm it up, and the rest are timed.
pub fn calibrate(
    bundle: &Path,
    texts: &[&str],
    settings: &MeasureSettings,
    threads: usize,
    levels: &[usize],
) -> Result<Timed> {
    let manifest = Manifest::read(bundle)?;
    let (name, decoding) = (&manifest.name, manifest.decoding);
    let (first, rest) = texts.split_first().context("there are no rows to time")?;
    let (warmup, timed) = rest.split_at(settings.warmup.min(rest.len() / 2));
    let timed = &timed[..settings.requests.min(timed.len())];
    if timed.len() < settings.requests {
        log::warn(format_args!(
            "calibrate {name}: the task has distinct texts for only {} timed requests",
            timed.len()
        ));
    }

    let spawned = Instant::now();
    let mut worker = Worker::spawn(bundle, threads, Duration::from_secs_f64(settings.timeout_seconds))?;
    let cold = worker.answer(first, Way { prompt: 0, decoding })?;
    let cold_ms = (!failed(&cold, decoding)).then(|| spawned.elapsed().as_secs_f64() * 1e3);
    ask(&mut worker, warmup, decoding, name)?;
    let began = Instant::now();
    let replies = ask(&mut worker, timed, decoding, name)?;
    let (wall_s, rss_mib) = (began.elapsed().as_secs_f64(), worker.peak_rss_mib()?);
    // The constraint settles many an answer in one pass, so decoding speed is timed without it.
    let free = ask(
        &mut worker,
        &timed[..timed.len().min(if manifest.spec.head == Head::Generate { 50 } else { 0 })],
        Decoding::Free,
        name,
    )?;

    let (failures, answered): (Vec<&Reply>, Vec<&Reply>) =
        replies.iter().partition(|reply| failed(reply, decoding));
    if let Some(reply) = failures.first() {
        log::warn(format_args!(
            "calibrate {name}: a request failed: {}",
            reply.error.as_deref().unwrap_or("the reply is empty")
        ));
    }
    let ttft: Vec<f64> = answered.iter().filter_map(|reply| reply.ttft_ms).collect();
    let latency: Vec<f64> = answered.iter().map(|reply| reply.latency_ms).collect();
    drop(worker);
    let levels = profile(bundle, timed, levels, threads, Duration::from_secs_f64(settings.timeout_seconds))?;
    let calibration = Calibration {
        artifact: manifest.name.clone(),
        ttft_p50: percentile(&ttft, 50),
        ttft_p95: percentile(&ttft, 95),
        latency_p50: percentile(&latency, 50),
        latency_p95: percentile(&latency, 95),
        tok_s: decoding_speed(&free),
        cold_ms,
        rss_mib,
        size_mib: store::mib(store::size(bundle)),
        requests: replies.len(),
        failures: failures.len(),
        wall_s,
        load: LoadFigures::of(&levels, settings.latency_budget_ms),
    };
    let plan = Plan {
        warmup: warmup.len(),
        requests: timed.len(),
        sampling: "greedy".into(),
        decoding,
        latency_budget_ms: settings.latency_budget_ms,
    };
    Ok(Timed {
        calibration,
        plan,
        outcomes: replies.iter().map(|reply| Outcome::new(reply, 0.0, decoding)).collect(),
        levels,
    })
}

fn ask(worker: &mut Worker, texts: &[&str], decoding: Decoding, name: &str) -> Result<Vec<Reply>> {
    let bar = log::bar(format_args!("calibrate {name}"), texts.len());
    bar.wrap_iter(texts.iter()).map(|text| worker.answer(text, Way { prompt: 0, decoding })).collect()
}

/// A free reply that is malformed is a wrong answer, which the metrics count; it is not a failed request.
pub fn failed(reply: &Reply, decoding: Decoding) -> bool {
    reply.answer.is_none() && (reply.output.trim().is_empty() || decoding == Decoding::Constrained)
}

/// By nearest rank.
pub fn percentile(values: &[f64], percent: usize) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

/// Tokens after the first, over the time after the first.
pub fn decoding_speed(replies: &[Reply]) -> Option<f64> {
    let decoded = replies
        .iter()
        .filter_map(|reply| Some((reply.chosen_tokens.checked_sub(1)?, reply.latency_ms - reply.ttft_ms?)));
    let (tokens, ms) = decoded.fold((0, 0.0), |(tokens, ms), (more, longer)| (tokens + more, ms + longer));
    (tokens > 0).then(|| tokens as f64 / ms * 1e3)
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [ttft_p50, ttft_p95, latency_p50, latency_p95, tok_s, cold, rss] = [
            self.ttft_p50,
            self.ttft_p95,
            self.latency_p50,
            self.latency_p95,
            self.tok_s,
            self.cold_ms,
            self.rss_mib,
        ]
        .map(|figure| figure.map_or("-".into(), |figure| format!("{figure:.1}")));
        write!(
            f,
            "TTFT {ttft_p50} ms (p95 {ttft_p95}), latency {latency_p50} ms (p95 {latency_p95}), {tok_s} tok/s, "
        )?;
        write!(
            f,
            "cold start {cold} ms, RSS {rss} MiB, size {:.1} MiB, {} of {} failed",
            self.size_mib, self.failures, self.requests
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rule_8_an_empty_reply_fails_and_what_was_not_measured_is_not_zero() {
        let reply = |output: &str, chosen_tokens| Reply {
            output: output.into(),
            chosen_tokens,
            ttft_ms: Some(2.0),
            latency_ms: 6.0,
            ..Reply::default()
        };
        assert!(failed(&reply(" ", 1), Decoding::Free) && !failed(&reply("a", 1), Decoding::Free));
        assert_eq!((decoding_speed(&[reply("a", 1)]), decoding_speed(&[reply("a", 3)])), (None, Some(500.0)));
        let values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(
            (percentile(&values, 50), percentile(&values, 95), percentile(&[], 50)),
            (Some(100.0), Some(190.0), None)
        );
    }
}
