//! Figures held against limits. A figure that is missing or NaN fails.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Calibration, Quality, Scored};
use crate::recipe::{Format, Gates, Limit, QUALITY_FIGURES};
use crate::task::metrics::Metrics;

const DEFAULT_DROP: f64 = 0.01;
pub const SIGNIFICANCE: f64 = 0.05;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    pub gate: String,
    /// A generator's, for a quality figure.
    pub format: Option<Format>,
    pub value: Option<f64>,
    #[serde(flatten)]
    pub limit: Limit,
    /// For the default `drop` gate, which lets a loss pass that is within noise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p: Option<f64>,
    pub passed: bool,
    /// In the performance lane, a gate on drift is told of but stops nothing.
    #[serde(default)]
    pub advisory: bool,
}

impl Verdict {
    fn new(gate: &str, format: Option<Format>, value: Option<f64>, limit: Limit) -> Self {
        let within =
            |value: f64| limit.min.is_none_or(|min| value >= min) && limit.max.is_none_or(|max| value <= max);
        Self {
            gate: gate.into(),
            format,
            value,
            limit,
            p: None,
            advisory: false,
            passed: value.is_some_and(within),
        }
    }
}

fn at_most(max: f64) -> Limit {
    Limit { min: None, max: Some(max) }
}

pub fn judge_drop(written: &Gates, scored: &Scored) -> Verdict {
    let exact = |limit| Verdict::new("drop", scored.format, Some(scored.drop), limit);
    written.get("drop").copied().map(exact).unwrap_or_else(|| {
        let (exact, noise) =
            (exact(at_most(DEFAULT_DROP)), scored.drop.is_finite() && scored.drop_p >= SIGNIFICANCE);
        Verdict { p: Some(scored.drop_p), passed: exact.passed || noise, ..exact }
    })
}

/// The gates on speed, memory and size.
pub fn judge_calibration(written: &Gates, calibration: &Calibration) -> Vec<Verdict> {
    let (mut gates, figures) = (written.clone(), json!(calibration));
    gates.entry("failures".into()).or_insert(at_most(0.0));
    gates.retain(|gate, _| !QUALITY_FIGURES.contains(&gate.as_str()));
    gates.iter().map(|(gate, limit)| Verdict::new(gate, None, figures[gate].as_f64(), *limit)).collect()
}

/// A further set's gates, named `SET.FIGURE`.
pub fn judge_set(set: &str, written: &Gates, metrics: Option<&Metrics>) -> Vec<Verdict> {
    written
        .iter()
        .map(|(gate, limit)| {
            Verdict::new(&format!("{set}.{gate}"), None, json!(metrics)[gate].as_f64(), *limit)
        })
        .collect()
}

pub fn judge(written: &Gates, quality: &Quality, calibration: &Calibration) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for (gate, limit) in
        written.iter().filter(|(gate, _)| QUALITY_FIGURES.contains(&gate.as_str()) && *gate != "drop")
    {
        verdicts.extend(
            quality.gated().map(|one| Verdict::new(gate, one.format, json!(one)[gate].as_f64(), *limit)),
        );
    }
    verdicts.extend(quality.gated().map(|one| judge_drop(written, one)));
    verdicts.extend(judge_calibration(written, calibration));
    verdicts
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bounds = [("min", self.limit.min), ("max", self.limit.max)];
        let bounds: Vec<String> =
            bounds.iter().filter_map(|(word, bound)| Some(format!("{word} {}", (*bound)?))).collect();
        // Short, unless rounding would put the figure on the other side of its limit.
        let shown = self.value.map_or("not measured".into(), |value| {
            let short = (value * 1e4).round() / 1e4;
            let passes = |value| Self::new("", None, Some(value), self.limit).passed;
            if passes(short) == passes(value) { short } else { value }.to_string()
        });
        let format = self.format.map(|format| format!(" ({format})")).unwrap_or_default();
        write!(f, "{}{format} is {shown}, {}", self.gate, bounds.join(", "))?;
        self.p.map_or(Ok(()), |p| write!(f, " unless within noise (p = {p:.3})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Answer, Row};
    use crate::recipe::{CALIBRATION_FIGURES, Decoding};
    use crate::task::Reply;
    use crate::task::metrics::Gold;

    /// 100 rows, all right in the trained model and in the export's raw format; `lost` are wrong in its chat format.
    fn failures(gates: &str, lost: usize) -> Vec<String> {
        let right = Answer::Label("a".into());
        let rows =
            vec![Row { line: crate::data::Line::Number(1), text: String::new(), answer: right.clone() }; 100];
        let (gold, trained) = (Gold::new(rows.clone(), &rows, 0), vec![Reply::from(Some(right)); 100]);
        let formats = vec![
            Scored::new(Some((Format::Raw, Decoding::Free)), &gold, &trained, &trained),
            Scored::new(Some((Format::Chat, Decoding::Free)), &gold, &trained, &trained[lost..]),
            Scored::new(Some((Format::Chat, Decoding::Constrained)), &gold, &trained, &[]),
        ];
        let calibration = Calibration { cold_ms: Some(f64::NAN), ..Calibration::default() };
        let (quality, measured) = (Quality::of(formats).unwrap(), json!(calibration));
        assert!(
            QUALITY_FIGURES
                .iter()
                .all(|key| json!(quality)[key].is_number() || ["micro_f1", "ece"].contains(key))
        );
        assert!(CALIBRATION_FIGURES.iter().all(|key| measured.get(key).is_some()));
        let verdicts = judge(&toml::from_str(gates).unwrap(), &quality, &calibration);
        verdicts.iter().filter(|verdict| !verdict.passed).map(Verdict::to_string).collect()
    }

    #[test]
    fn rule_3_a_missing_or_nan_figure_fails() {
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
