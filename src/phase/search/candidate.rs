//! One model that a search has tried, how near it comes to passing, and which of them is best.

use serde::Serialize;

use crate::measure::gates::GateResult;
use crate::table;

/// Which of the candidates that meet the gates is wanted.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Goal {
    #[strum(to_string = "most accurate")]
    MostAccurate,
    /// Of those whose validation score is within `tolerance` of the full model's.
    #[strum(to_string = "smallest")]
    Smallest { tolerance: f64 },
}

/// A design that broke a limit before it was trained.
#[derive(Serialize)]
pub struct RuledOut {
    pub name: String,
    pub misses: Vec<String>,
}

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
    /// If it breaks only limits on size: the most that it is over one.
    #[serde(skip)]
    pub excess_mib: Option<f64>,
}

impl Candidate {
    pub fn passes(&self) -> bool {
        self.misses.is_empty()
    }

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
            self.latency_p50.map_or("-".into(), |latency| format!("{latency:.3}")),
            if self.passes() { "passes".into() } else { self.misses.join("; ") },
        ]
    }
}

/// How far a failed gate is from its limit, as a share of the limit.
pub fn distance(result: &GateResult) -> f64 {
    let Some(value) = result.value else { return 1.0 };
    let limit = result.limit.max.filter(|max| value > *max).or(result.limit.min).unwrap_or(value);
    (value - limit).abs() / limit.abs().max(1e-3)
}

impl Goal {
    /// The best that passes, or else the nearest miss.
    pub fn best(self, candidates: &[Candidate]) -> Option<&Candidate> {
        let score =
            |candidate: &Candidate| if self == Self::MostAccurate { candidate.validation } else { 0.0 };
        candidates.iter().min_by(|a, b| {
            let nearer = a.distance.total_cmp(&b.distance);
            nearer.then(score(b).total_cmp(&score(a))).then(a.size_mib.total_cmp(&b.size_mib))
        })
    }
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
