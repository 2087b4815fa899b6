//! Logits to probabilities, and what is fitted on validation so that those can be trusted: a temperature,
//! thresholds, shifts of single labels, and the scores of spans.

use serde::{Deserialize, Serialize};

use super::counts::Counts;
use crate::model::output::Loss;

/// A label is treated apart from the others only if it has this many validation rows.
const ENOUGH: usize = 50;

pub fn softmax(logits: &[f32], temperature: f64) -> Vec<f64> {
    let scaled = logits.iter().map(|logit| f64::from(*logit) / temperature);
    let largest = scaled.clone().fold(f64::MIN, f64::max);
    let shares: Vec<f64> = scaled.map(|logit| (logit - largest).exp()).collect();
    let total: f64 = shares.iter().sum();
    shares.into_iter().map(|share| share / total).collect()
}

pub fn sigmoid(logits: &[f32], temperature: f64) -> Vec<f64> {
    let scaled = logits.iter().map(|logit| f64::from(*logit) / temperature);
    scaled.map(|logit| (1.0 + (-logit).exp()).recip()).collect()
}

/// Platt scaling: a line through the logit of a probability.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Platt {
    slope: f64,
    intercept: f64,
}

impl Platt {
    pub const IDENTITY: Self = Self { slope: 1.0, intercept: 0.0 };

    fn logit(probability: f64) -> f64 {
        let probability = probability.clamp(1e-7, 1.0 - 1e-7);
        (probability / (1.0 - probability)).ln()
    }

    fn of_logit(self, logit: f64) -> f64 {
        (1.0 + (-self.slope * logit - self.intercept).exp()).recip()
    }

    pub fn score(self, probability: f64) -> f64 {
        self.of_logit(Self::logit(probability))
    }

    /// The line of greatest likelihood for probabilities and whether each was right. A weak prior holds it near the
    /// identity where they are few, and the targets allow for one mistake more than was seen.
    pub fn fit(outcomes: &[(f64, bool)]) -> Self {
        let doubt = (outcomes.len() as f64 + 2.0).recip();
        let target = |is_right: bool| if is_right { 1.0 - doubt } else { doubt };
        let points: Vec<(f64, f64)> = outcomes
            .iter()
            .map(|(probability, is_right)| (Self::logit(*probability), target(*is_right)))
            .collect();
        let loss = |log_slope: f64, intercept: f64| {
            let line = Self { slope: log_slope.exp(), intercept };
            let term = |(logit, target): &(f64, f64)| {
                let score = line.of_logit(*logit).clamp(1e-12, 1.0 - 1e-12);
                -target * score.ln() - (1.0 - target) * (1.0 - score).ln()
            };
            points.iter().map(term).sum::<f64>() + (log_slope.powi(2) + intercept.powi(2)) / 2.0
        };
        let best_intercept = |log_slope: f64| minimize(|intercept| loss(log_slope, intercept));
        let log_slope = minimize(|log_slope| loss(log_slope, best_intercept(log_slope)));
        // Two decimals, so that it is the same on every CPU.
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        Self { slope: rounded(log_slope.exp()), intercept: rounded(best_intercept(log_slope)) }
    }
}

type Probabilities<'a> = dyn Fn(&[f32], f64) -> Vec<f64> + 'a;

/// A classifier's logits on validation rows, beside the right answers.
pub struct Outcomes<'a> {
    pub classes: usize,
    pub loss: Loss,
    /// For each row, which classes are right.
    pub truths: Vec<Vec<bool>>,
    pub logits: Vec<&'a [f32]>,
    /// From a row's logits and a temperature.
    pub probabilities: Box<Probabilities<'a>>,
}

impl Outcomes<'_> {
    /// The temperature of greatest likelihood. The loss is convex in its inverse.
    pub fn temperature(&self) -> f64 {
        let loss = |logarithm: f64| -> f64 {
            let rows = self.truths.iter().zip(&self.logits);
            rows.map(|(truth, logits)| self.row_loss(truth, logits, logarithm.exp())).sum()
        };
        let best = minimize(loss).exp();
        // Three digits, so that it is the same on every CPU, and so is an export that it is folded into.
        let scale = 10_f64.powf(2.0 - best.log10().floor());
        (best * scale).round() / scale
    }

    /// Each row's, at the best temperature.
    pub fn losses(&self) -> Vec<f64> {
        let temperature = self.temperature();
        self.truths
            .iter()
            .zip(&self.logits)
            .map(|(truth, logits)| self.row_loss(truth, logits, temperature))
            .collect()
    }

    /// As in Platt's method, the targets allow for one mistake more than was seen, so that a set without any does
    /// not drive every score to 1.
    fn row_loss(&self, truth: &[bool], logits: &[f32], temperature: f64) -> f64 {
        let doubt = (self.truths.len() as f64 + 2.0).recip();
        let spread = doubt / truth.len() as f64;
        let log = |p: f64| p.max(1e-300).ln();
        let term = |(right, p): (&bool, f64)| match (self.loss, right) {
            (Loss::Sigmoid, true) => (1.0 - doubt) * log(p) + doubt * log(1.0 - p),
            (Loss::Sigmoid, false) => (1.0 - spread) * log(1.0 - p) + spread * log(p),
            (Loss::Softmax, _) => (f64::from(*right) * (1.0 - doubt) + spread) * log(p),
        };
        -truth.iter().zip((self.probabilities)(logits, temperature)).map(term).sum::<f64>()
    }

    /// What to add to each label's logit. A catch-all label is learned from its own examples, and so is given too
    /// seldom on new texts. Where a label's scores sum to a count that is more than three standard deviations from
    /// its true one, it is shifted until the two agree, which is the shift of greatest likelihood. What one label
    /// gains the others lose, so the furthest is shifted first and the rest are then judged again.
    pub fn bias_shifts(&self) -> Vec<f32> {
        let temperature = self.temperature();
        let count = |class: usize| self.truths.iter().filter(|truth| truth[class]).count();
        let mut common: Vec<(usize, usize)> = (0..self.classes).map(|class| (class, count(class))).collect();
        common.retain(|(_, count)| (self.truths.len() - count).min(*count) >= ENOUGH);
        let mut shifts = vec![0.0; self.classes];
        for _ in 0..2 * common.len() {
            let shifted = |logits: &&[f32]| {
                let sums: Vec<f32> = logits.iter().zip(&shifts).map(|(logit, shift)| logit + shift).collect();
                (self.probabilities)(&sums, temperature)
            };
            let scores: Vec<_> = self.logits.iter().map(shifted).collect();
            let excess = |(class, count): (usize, usize), shift: f64| {
                let own = scores.iter().map(|all| all[class]);
                own.map(|p| p / (p + (1.0 - p) * (-shift).exp())).sum::<f64>() - count as f64
            };
            let deviations = |label: (usize, usize)| {
                let variance: f64 = scores.iter().map(|all| all[label.0] * (1.0 - all[label.0])).sum();
                excess(label, 0.0).abs() / (1.0 + variance).sqrt()
            };
            let far = common.iter().map(|label| (deviations(*label), *label)).filter(|(gap, _)| *gap > 3.0);
            let Some((_, label)) = far.max_by(|a, b| a.0.total_cmp(&b.0)) else { break };
            shifts[label.0] += (temperature * minimize(|shift| excess(label, shift).abs())) as f32;
        }
        shifts
    }

    /// One threshold for the best micro-F1, and then one of its own for each label that has rows enough to show it.
    pub fn thresholds(&self, temperature: f64) -> Vec<f64> {
        let scores: Vec<_> =
            self.logits.iter().map(|logits| (self.probabilities)(logits, temperature)).collect();
        let counts = |class: usize, threshold: f64| -> Counts {
            let count = |(truth, scores): (&Vec<bool>, &Vec<f64>)| {
                let right = truth[class];
                let given = scores[class] >= threshold;
                Counts {
                    tp: (right && given).into(),
                    fp: (!right && given).into(),
                    fn_: (right && !given).into(),
                }
            };
            self.truths.iter().zip(&scores).map(count).sum()
        };
        let total = |threshold| (0..self.classes).map(|class| counts(class, threshold)).sum::<Counts>();
        let shared = best_threshold(0.5, |threshold| total(threshold).f1());
        let each: Vec<Counts> = (0..self.classes).map(|class| counts(class, shared)).collect();
        let own = |class: usize| {
            if each[class].tp + each[class].fn_ < ENOUGH {
                return shared;
            }
            let others: Counts =
                (0..self.classes).filter(|other| *other != class).map(|other| each[other]).sum();
            best_threshold(shared, |threshold| (others + counts(class, threshold)).f1())
        };
        (0..self.classes).map(own).collect()
    }
}

/// Of equal thresholds, the nearest to `centre` wins.
fn best_threshold(centre: f64, f1: impl Fn(f64) -> f64) -> f64 {
    let tried = (1..20).map(|step| f64::from(step) / 20.0).map(|at| (f1(at), -(at - centre).abs(), at));
    tried.reduce(|a, b| if b > a { b } else { a }).map_or(centre, |(_, _, at)| at)
}

/// Where between -3 and 3 a function with one valley is lowest, by ternary search.
fn minimize(function: impl Fn(f64) -> f64) -> f64 {
    let mut low = -3.0_f64;
    let mut high = 3.0_f64;
    while high - low > 1e-3 {
        let left = (2.0 * low + high) / 3.0;
        let right = (low + 2.0 * high) / 3.0;
        if function(left) < function(right) {
            high = right;
        } else {
            low = left;
        }
    }
    low
}
