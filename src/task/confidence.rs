//! What a `label` head takes from validation: its temperature, its thresholds, and shifts of single labels.

use super::metrics::Counts;
use super::{Reply, Task};
use crate::data::Row;

/// A label is treated apart from the others only if it has this many validation rows.
const ENOUGH: usize = 50;

impl Task {
    /// For each row that was answered: which labels are right, and the logits.
    fn outcomes<'a>(&self, rows: &[Row], replies: &'a [Reply]) -> (Vec<Vec<bool>>, Vec<&'a [f32]>) {
        let names = self.spec.schema.names();
        let truth = |row: &Row| {
            let items = row.answer.items();
            let mut truth: Vec<bool> =
                names.iter().map(|name| items.iter().any(|(label, _)| label == name)).collect();
            self.namesakes.iter().for_each(|(class, _)| truth[*class] = false);
            truth
        };
        let pairs = rows.iter().zip(replies);
        pairs.filter_map(|(row, reply)| Some((truth(row), &reply.logits.first()?.1[..]))).unzip()
    }

    /// Sets the temperature, and with several labels the thresholds, from the replies to validation rows.
    pub fn calibrate(&mut self, rows: &[Row], replies: &[Reply]) {
        let (truths, logits) = self.outcomes(rows, replies);
        let temperature = self.likeliest_temperature(&truths, &logits);
        if self.has_several_labels() {
            let scores: Vec<_> =
                logits.iter().map(|logits| self.probabilities(logits, temperature)).collect();
            self.spec.thresholds = best_thresholds(&truths, &scores, self.spec.schema.names().len());
        }
        self.spec.temperature = Some(temperature);
    }

    /// What to add to each label's logit. A catch-all label is learned from its own examples, and so is given too
    /// seldom on new texts. Where a label's scores sum to a count that is more than three standard deviations from
    /// its true one, it is shifted until the two agree, which is the shift of greatest likelihood. What one label
    /// gains the others lose, so the furthest is shifted first and the rest are then judged again.
    pub fn label_shifts(&self, rows: &[Row], replies: &[Reply]) -> Vec<f32> {
        let (truths, logits) = self.outcomes(rows, replies);
        let (temperature, classes) =
            (self.likeliest_temperature(&truths, &logits), self.spec.schema.names().len());
        let counts = (0..classes).map(|class| (class, truths.iter().filter(|truth| truth[class]).count()));
        let common: Vec<_> =
            counts.filter(|(_, count)| (truths.len() - count).min(*count) >= ENOUGH).collect();
        let mut shifts = vec![0.0; classes];
        for _ in 0..2 * common.len() {
            let shifted = |logits: &&[f32]| {
                let sums: Vec<f32> = logits.iter().zip(&shifts).map(|(logit, shift)| logit + shift).collect();
                self.probabilities(&sums, temperature)
            };
            let scores: Vec<_> = logits.iter().map(shifted).collect();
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
            shifts[label.0] += (temperature * least(|shift| excess(label, shift).abs())) as f32;
        }
        shifts
    }

    /// As in Platt's method, the targets allow for one mistake more than was seen, so that a set without any does
    /// not drive every score to 1. The loss is convex in 1 / temperature.
    fn likeliest_temperature(&self, truths: &[Vec<bool>], logits: &[&[f32]]) -> f64 {
        let doubt = (truths.len() as f64 + 2.0).recip();
        let loss = |temperature: f64| -> f64 {
            let of_row = |(truth, logits): (&Vec<bool>, &&[f32])| -> f64 {
                let (spread, log) = (doubt / truth.len() as f64, |p: f64| p.max(1e-300).ln());
                let term = |(right, p): (&bool, f64)| match (self.has_several_labels(), right) {
                    (true, true) => (1.0 - doubt) * log(p) + doubt * log(1.0 - p),
                    (true, false) => (1.0 - spread) * log(1.0 - p) + spread * log(p),
                    (false, _) => (f64::from(*right) * (1.0 - doubt) + spread) * log(p),
                };
                -truth.iter().zip(self.probabilities(logits, temperature)).map(term).sum::<f64>()
            };
            truths.iter().zip(logits).map(of_row).sum()
        };
        (least(|logarithm| loss(logarithm.exp())).exp() * 1e3).round() / 1e3
    }
}

/// One threshold for the best micro-F1, and then one of its own for each label that has rows enough to show it.
fn best_thresholds(truths: &[Vec<bool>], scores: &[Vec<f64>], classes: usize) -> Vec<f64> {
    let counts = |class: usize, threshold: f64| -> Counts {
        let count = |(truth, scores): (&Vec<bool>, &Vec<f64>)| {
            let (right, given) = (truth[class], scores[class] >= threshold);
            Counts {
                hits: (right && given).into(),
                extra: (!right && given).into(),
                missed: (right && !given).into(),
            }
        };
        truths.iter().zip(scores).map(count).sum()
    };
    // Of equal thresholds, the nearest to `centre` wins.
    let best = |centre: f64, f1: &dyn Fn(f64) -> f64| {
        let tried = (1..20).map(|step| f64::from(step) / 20.0).map(|at| (f1(at), -(at - centre).abs(), at));
        tried.reduce(|a, b| if b > a { b } else { a }).map_or(centre, |(_, _, at)| at)
    };
    let total = |threshold| (0..classes).map(|class| counts(class, threshold)).sum::<Counts>();
    let shared = best(0.5, &|threshold| total(threshold).f1());
    let each: Vec<Counts> = (0..classes).map(|class| counts(class, shared)).collect();
    let own = |class: usize| {
        if each[class].hits + each[class].missed < ENOUGH {
            return shared;
        }
        let others: Counts =
            each.iter().enumerate().filter(|(other, _)| *other != class).map(|(_, one)| *one).sum();
        best(shared, &|threshold| (others + counts(class, threshold)).f1())
    };
    (0..classes).map(own).collect()
}

/// Where between -3 and 3 a function with one valley is lowest, found by narrowing by thirds.
fn least(function: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (-3.0_f64, 3.0_f64);
    while high - low > 1e-3 {
        let (a, b) = ((2.0 * low + high) / 3.0, (low + 2.0 * high) / 3.0);
        if function(a) < function(b) { high = b } else { low = a }
    }
    low
}
