//! The times of single requests, and statistics over them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::choices::Decoding;
use toolkit_runtime::prediction::Prediction;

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
    pub fn new(prediction: &Prediction, queue_ms: f64, decoding: Decoding) -> Self {
        let rounded = |ms: f64| (ms * 1e3).round() / 1e3;
        Self {
            prompt_tokens: prediction.prompt_tokens,
            output_tokens: prediction.output_tokens,
            queue_ms: rounded(queue_ms),
            prefill_ms: prediction.ttft_ms.map(rounded),
            decode_ms: prediction.ttft_ms.map(|ttft| rounded(prediction.latency_ms - ttft)),
            latency_ms: rounded(queue_ms + prediction.latency_ms),
            error: failure(prediction, decoding).map(str::to_owned),
        }
    }
}

/// A malformed output of free decoding is a wrong answer, which the metrics count; it is not a failed request.
pub fn failed(prediction: &Prediction, decoding: Decoding) -> bool {
    prediction.answer.is_none() && (prediction.output.trim().is_empty() || decoding == Decoding::Constrained)
}

/// Why the request failed, if it did.
pub fn failure(prediction: &Prediction, decoding: Decoding) -> Option<&str> {
    if !failed(prediction, decoding) {
        return None;
    }
    Some(prediction.error.as_deref().unwrap_or("the reply is empty"))
}

/// By nearest rank.
pub fn percentile(values: &[f64], percent: usize) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.checked_sub(1)?).copied()
}

/// Tokens after the first, over the time after the first.
pub fn decoding_speed(predictions: &[Prediction]) -> Option<f64> {
    let mut tokens = 0;
    let mut ms = 0.0;
    for prediction in predictions {
        if let Some(ttft_ms) = prediction.ttft_ms
            && prediction.chosen_tokens > 0
        {
            tokens += prediction.chosen_tokens - 1;
            ms += prediction.latency_ms - ttft_ms;
        }
    }
    if tokens > 0 { Some(tokens as f64 / ms * 1e3) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rule_8_an_empty_reply_fails_and_what_was_not_measured_is_not_zero() {
        let prediction = |output: &str, chosen_tokens| Prediction {
            output: output.into(),
            chosen_tokens,
            ttft_ms: Some(2.0),
            latency_ms: 6.0,
            ..Prediction::default()
        };
        assert!(failed(&prediction(" ", 1), Decoding::Free));
        assert!(!failed(&prediction("a", 1), Decoding::Free));
        assert_eq!(decoding_speed(&[prediction("a", 1)]), None);
        assert_eq!(decoding_speed(&[prediction("a", 3)]), Some(500.0));

        let values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(percentile(&values, 50), Some(100.0));
        assert_eq!(percentile(&values, 95), Some(190.0));
        assert_eq!(percentile(&[], 50), None);
    }
}
