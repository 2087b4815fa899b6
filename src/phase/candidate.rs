//! One model that a search has tried, and how near it comes to passing.

use serde::Serialize;

use crate::measure::gates::GateResult;
use crate::table;

#[derive(Clone, Serialize)]
pub struct Candidate {
    pub name: String,
    /// The candidate that was trained: this one, or the one that its vocabulary was trimmed from.
    pub trained_as: String,
    pub layers: Vec<usize>,
    pub vocabulary: usize,
    pub validation: f64,
    /// Of the first export.
    #[serde(rename = "size_MiB")]
    pub size_mib: f64,
    pub latency_p50: Option<f64>,
    pub keeps_quality: bool,
    /// The limits that it breaks.
    pub misses: Vec<String>,
    /// How far it is from them in sum, each as a share of its limit.
    pub distance: f64,
}

impl Candidate {
    pub fn miss(&mut self, what: String, distance: f64) {
        self.misses.push(what);
        self.distance += distance;
    }

    fn table_row(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.layers.len().to_string(),
            self.vocabulary.to_string(),
            format!("{:.4}", self.validation),
            format!("{:.2}", self.size_mib),
            self.latency_p50.map_or("-".into(), |latency| format!("{latency:.2}")),
            if self.misses.is_empty() { "passes".into() } else { self.misses.join("; ") },
        ]
    }
}

/// How far a failed gate is from its limit, as a share of the limit.
pub fn distance(result: &GateResult) -> f64 {
    let Some(value) = result.value else { return 1.0 };
    let limit = result.limit.max.filter(|max| value > *max).or(result.limit.min).unwrap_or(value);
    (value - limit).abs() / limit.abs().max(1e-3)
}

/// The smallest that passes, or else the nearest miss.
pub fn best(candidates: &[Candidate]) -> Option<&Candidate> {
    candidates.iter().min_by(|a, b| a.distance.total_cmp(&b.distance).then(a.size_mib.total_cmp(&b.size_mib)))
}

/// The smallest first.
pub fn table(candidates: &[Candidate]) -> String {
    let heading = ["candidate", "layers", "tokens", "validation", "size MiB", "latency ms", ""];
    let mut sorted: Vec<&Candidate> = candidates.iter().collect();
    sorted.sort_by(|a, b| a.size_mib.total_cmp(&b.size_mib));
    let mut rows = vec![heading.map(String::from).to_vec()];
    rows.extend(sorted.into_iter().map(Candidate::table_row));
    table::render(&rows)
}
