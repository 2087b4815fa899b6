//! Metrics held against limits. A metric that is missing or NaN fails.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::choices::PromptFormat;
use toolkit_runtime::score::metrics::{Metrics, Slices};

use super::benchmark::Benchmark;
use super::quality::{Quality, Scored, score};
use crate::recipe::{Gates, Limit, Metric};

const DEFAULT_DROP: f64 = 0.01;
pub const SIGNIFICANCE: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Verdict")]
pub struct GateResult {
    // A metric's name, or `SET.METRIC`. Evidence from a later release may name a metric that this one lacks.
    pub gate: String,
    /// A generator's, for a quality figure.
    pub format: Option<PromptFormat>,
    pub value: Option<f64>,
    #[serde(flatten)]
    pub limit: Limit,
    /// For the default `drop` gate, which lets a loss pass that is within noise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p: Option<f64>,
    pub passed: bool,
    /// It is told of but stops nothing: a gate on drift in the performance lane, or a default that the recipe overrides.
    #[serde(default)]
    pub advisory: bool,
}

impl GateResult {
    fn new(metric: Metric, format: Option<PromptFormat>, value: Option<f64>, limit: Limit) -> Self {
        // JSON has no NaN or infinity, so the evidence could not hold them.
        let value = value.filter(|value| value.is_finite());
        let passed = value.is_some_and(|value| limit.allows(value));
        Self { gate: metric.to_string(), format, value, limit, p: None, passed, advisory: false }
    }

    /// Nothing for a further set's gate.
    pub fn metric(&self) -> Option<Metric> {
        self.gate.parse().ok()
    }
}

pub fn judge_drop(written: &Gates, scored: &Scored) -> GateResult {
    if let Some(limit) = written.get(&Metric::Drop) {
        return GateResult::new(Metric::Drop, scored.format, Some(scored.drop), *limit);
    }
    let exact = GateResult::new(Metric::Drop, scored.format, Some(scored.drop), Limit::at_most(DEFAULT_DROP));
    let within_noise = scored.drop.is_finite() && scored.drop_p >= SIGNIFICANCE;
    GateResult { p: Some(scored.drop_p), passed: exact.passed || within_noise, ..exact }
}

/// The gates on speed, memory and size.
pub fn judge_benchmark(written: &Gates, benchmark: &Benchmark) -> Vec<GateResult> {
    let mut gates = written.clone();
    gates.entry(Metric::Failures).or_insert(Limit::at_most(0.0));
    gates.retain(|metric, _| !metric.is_quality());
    gates
        .into_iter()
        .map(|(metric, limit)| GateResult::new(metric, None, benchmark.get(metric), limit))
        .collect()
}

/// A further set's gates, named `SET.METRIC`.
pub fn judge_set(set: &str, written: &Gates, metrics: Option<&Metrics>) -> Vec<GateResult> {
    let mut results = Vec::new();
    for (&metric, &limit) in written {
        let value = metrics.and_then(|metrics| score(metrics, metric));
        let result = GateResult::new(metric, None, value, limit);
        results.push(GateResult { gate: format!("{set}.{metric}"), ..result });
    }
    results
}

/// `key` is a column, whose every value must pass, or `COLUMN=VALUE`. A gate is named `COLUMN=VALUE.METRIC`.
pub fn judge_slices(key: &str, written: &Gates, slices: &Slices<Metrics>) -> Vec<GateResult> {
    if let Some(values) = slices.get(key) {
        let judge = |(value, metrics)| judge_set(&format!("{key}={value}"), written, Some(metrics));
        return values.iter().flat_map(judge).collect();
    }
    let named = key.split_once('=').and_then(|(column, value)| slices.get(column)?.get(value));
    judge_set(key, written, named)
}

pub fn judge(written: &Gates, quality: &Quality, benchmark: &Benchmark) -> Vec<GateResult> {
    let mut results = Vec::new();
    for (&metric, &limit) in written {
        if metric.is_quality() && metric != Metric::Drop {
            for scored in quality.gated() {
                results.push(GateResult::new(metric, scored.format, scored.get(metric), limit));
            }
        }
    }
    results.extend(quality.gated().map(|scored| judge_drop(written, scored)));
    results.extend(judge_benchmark(written, benchmark));
    results
}

/// The default gates that stop a useless model, each with what is to be said of it. Only those that fail are given.
/// A recipe with its own gate on the main metric has said what is good enough, so there they only advise. A model
/// that `abstains` at an accuracy is judged on the rows that it answers.
pub fn judge_usefulness(written: &Gates, quality: &Quality, abstains: bool) -> Vec<(GateResult, String)> {
    let first = &quality.first.metrics;
    let usual = first.main().0.parse().unwrap_or(Metric::MicroF1);
    let main = if abstains { Metric::CoveredAccuracy } else { usual };
    let advisory =
        [main, usual, Metric::Accuracy, Metric::MicroF1].iter().any(|own| written.contains_key(own));
    let mut failed = Vec::new();
    let majority = first.majority;
    if let Some(scored) =
        quality.gated().find(|scored| !scored.get(main).is_some_and(|value| value > majority))
    {
        let value = scored.get(main);
        let result = GateResult::new(main, scored.format, value, Limit { min: Some(majority), max: None });
        let advice = format!(
            "{main} is {:.4}, no better than the {majority:.4} of always giving the most common answer \
                 (`toolkit inspect` shows what is learnt from; a gate of your own, such as {main} = {{ min = 0 }}, \
                 overrides this)",
            value.unwrap_or(f64::NAN)
        );
        // Where every judged row has the same answer, no model could do better than to get them all right.
        let advisory = advisory || value == Some(1.0);
        failed.push((GateResult { passed: false, advisory, ..result }, advice));
    }
    let Metrics { rows, overlap, .. } = *first;
    let result =
        GateResult::new(Metric::Overlap, None, Some(overlap as f64), Limit::at_most((rows / 2) as f64));
    if !result.passed && !written.contains_key(&Metric::Overlap) {
        let advice = format!(
            "{overlap} of the {rows} rows that it is judged on also stand in training, so its scores say little \
             (a gate of your own, such as overlap = {{ max = {rows} }}, overrides this)"
        );
        failed.push((GateResult { advisory, ..result }, advice));
    }
    failed
}

/// Short, unless rounding would put the value on the other side of its limit.
fn shortened(value: f64, limit: Limit) -> f64 {
    let short = (value * 1e4).round() / 1e4;
    if limit.allows(short) == limit.allows(value) { short } else { value }
}

impl fmt::Display for GateResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.gate)?;
        if let Some(format) = self.format {
            write!(f, " ({format})")?;
        }
        match self.value {
            Some(value) => write!(f, " is {}", shortened(value, self.limit))?,
            None => write!(f, " is not measured")?,
        }
        if let Some(min) = self.limit.min {
            write!(f, ", min {min}")?;
        }
        if let Some(max) = self.limit.max {
            write!(f, ", max {max}")?;
        }
        if let Some(p) = self.p {
            write!(f, " unless within noise (p = {p:.3})")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};
    use toolkit_runtime::choices::Decoding;
    use toolkit_runtime::prediction::Prediction;
    use toolkit_runtime::row::{Answer, Line, Row};
    use toolkit_runtime::score::metrics::Gold;

    use super::*;

    /// 100 rows, all right in the trained model and in the export's raw format; `lost` are wrong in its chat format.
    fn quality(lost: usize) -> Quality {
        let right = Answer::Label("a".into());
        let rows = vec![Row::new(Line::Number(1), String::new(), right.clone()); 100];
        let gold = Gold::new(rows.clone(), &rows, 0);
        let trained = vec![Prediction { answer: Some(right), ..Prediction::default() }; 100];
        let formats = vec![
            Scored::new(Some((PromptFormat::Raw, Decoding::Free)), &gold, &trained, &trained),
            Scored::new(Some((PromptFormat::Chat, Decoding::Free)), &gold, &trained, &trained[lost..]),
            Scored::new(Some((PromptFormat::Chat, Decoding::Constrained)), &gold, &trained, &[]),
        ];
        Quality::of(formats).unwrap()
    }

    fn failures(gates: &str, lost: usize) -> Vec<String> {
        let gates: Gates = toml::from_str(gates).unwrap();
        let benchmark = Benchmark { cold_ms: Some(f64::NAN), ..Benchmark::default() };
        let results = judge(&gates, &quality(lost), &benchmark);
        results.iter().filter(|result| !result.passed).map(GateResult::to_string).collect()
    }

    #[test]
    fn a_label_task_has_every_quality_metric_that_applies_to_it() {
        let quality = quality(0);
        for metric in Metric::all().filter(|metric| metric.is_quality()) {
            let applies =
                ![Metric::MicroF1, Metric::JointF1, Metric::Ece, Metric::Baseline].contains(&metric);
            assert_eq!(quality.first.get(metric).is_some(), applies, "{metric}");
        }
    }

    #[test]
    fn a_gate_reads_the_value_that_the_evidence_holds_under_its_name() {
        let mut evidence = Map::new();
        for (number, metric) in Metric::all().enumerate() {
            evidence.insert(metric.to_string(), json!(number));
        }
        evidence.insert("artifact".into(), json!("tiny"));
        evidence.insert("per_label".into(), json!({}));
        let evidence = Value::Object(evidence);
        let scored: Scored = serde_json::from_value(evidence.clone()).unwrap();
        let benchmark: Benchmark = serde_json::from_value(evidence).unwrap();

        for (number, metric) in Metric::all().enumerate() {
            let value = if metric.is_quality() { scored.get(metric) } else { benchmark.get(metric) };
            assert_eq!(value, Some(number as f64), "{metric}");
        }
    }

    #[test]
    fn rule_3_a_missing_or_nan_metric_fails() {
        let expected = ["cold_ms is not measured, max 9", "tok_s is not measured, min 0"];
        assert_eq!(failures("tok_s = { min = 0 }\ncold_ms = { max = 9 }", 0), expected);
    }

    #[test]
    fn written_gates_are_exact_and_hold_in_every_format() {
        assert_eq!(failures("accuracy = { min = 0.99 }\ndrop = { max = 0.01 }", 1), [""; 0]);
        let expected = ["accuracy (chat) is 0.98, min 0.99", "drop (chat) is 0.02, max 0.01"];
        assert_eq!(failures("accuracy = { min = 0.99 }\ndrop = { max = 0.01 }", 2), expected);
    }

    #[test]
    fn the_default_drop_gate_forgives_only_noise() {
        assert_eq!(failures("", 5), [""; 0]);
        assert_eq!(failures("", 6), ["drop (chat) is 0.06, max 0.01 unless within noise (p = 0.031)"]);
    }
}
