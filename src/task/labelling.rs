//! The `label` head: one label or several from one pass, with scores calibrated on validation.

use std::time::Instant;

use anyhow::{Context, Result};

use super::metrics::Counts;
use super::{Engine, Example, Reply, Schema, Target, Task};
use crate::data::{Answer, Row};

impl Task {
    pub fn has_several_labels(&self) -> bool {
        matches!(self.spec.schema, Schema::Labels { .. })
    }

    /// The ids, and whether they leave out some of the text.
    fn window(&self, text: &str) -> Result<(Vec<u32>, bool)> {
        let head = self.readable(text)?;
        let mut ids = self.tokenizer.encode(head)?;
        ids.truncate(self.spec.max_length);
        let ids = self.tokenizer.framed(&ids);
        anyhow::ensure!(!ids.is_empty(), "the text is empty");
        Ok((ids, head.len() < text.len()))
    }

    pub(super) fn labelling_example(&self, row: &Row) -> Result<Example> {
        let names = self.spec.schema.names();
        let class = |(label, _): (&str, &str)| {
            let class = names
                .iter()
                .position(|name| *name == label)
                .with_context(|| format!("the model has no label `{label}`"))?;
            Ok((class as u32, 1.0))
        };
        let classes = row.answer.items().into_iter().map(class).collect::<Result<_>>()?;
        Ok(Example {
            ids: self.window(&row.text)?.0,
            shared: 0,
            targets: vec![Target { place: 0, classes, about: Some(0) }],
        })
    }

    /// One probability for each class. With several labels each stands alone; otherwise they sum to 1.
    pub fn probabilities(&self, logits: &[f32], temperature: f64) -> Vec<f64> {
        let scaled = logits.iter().map(|logit| f64::from(*logit) / temperature);
        if self.has_several_labels() {
            return scaled.map(|logit| (1.0 + (-logit).exp()).recip()).collect();
        }
        let largest = scaled.clone().fold(f64::MIN, f64::max);
        let shares: Vec<f64> = scaled.map(|logit| (logit - largest).exp()).collect();
        let total: f64 = shares.iter().sum();
        shares.into_iter().map(|share| share / total).collect()
    }

    pub(super) fn label(&self, engine: &mut dyn Engine, texts: &[&str]) -> Result<Vec<Reply>> {
        let began = Instant::now();
        let read: Vec<_> = texts.iter().map(|text| self.window(text)).collect();
        let windows: Vec<Vec<u32>> = read.iter().flatten().map(|(ids, _)| ids.clone()).collect();
        let mut scores = self.score(engine, &windows)?.into_iter();
        let reply = |read: Result<(Vec<u32>, bool)>| match read {
            Ok((ids, truncated)) => Reply {
                prompt_tokens: ids.len(),
                truncated,
                ..self.decide(scores.next().unwrap_or_default())
            }
            .answered_at_once(began),
            Err(error) => Reply::failed(error),
        };
        Ok(read.into_iter().map(reply).collect())
    }

    pub fn decide(&self, logits: Vec<f32>) -> Reply {
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Reply::failed("the model's output is not finite");
        }
        let (names, scores) =
            (self.spec.schema.names(), self.probabilities(&logits, self.spec.temperature.unwrap_or(1.0)));
        let scored = |class: usize| (names[class].to_owned(), scores[class]);
        let mut reply = Reply { logits: vec![(0, logits)], ..Reply::default() };
        if self.has_several_labels() {
            let given =
                |class: &usize| scores[*class] >= self.spec.thresholds.get(*class).copied().unwrap_or(0.5);
            reply.scores = (0..names.len()).filter(given).map(scored).collect();
            reply.confidence = scores.iter().map(|score| score.max(1.0 - score)).reduce(f64::min);
            reply.answer = Some(Answer::Labels(reply.scores.keys().cloned().collect()));
        } else {
            let best = (0..names.len()).rev().max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0);
            reply.abstained = self.spec.abstain.is_some_and(|least| scores[best] < least);
            (reply.scores, reply.confidence) = ([scored(best)].into(), Some(scores[best]));
            reply.answer = Some(Answer::Label(names[best].into()));
        }
        reply
    }

    /// Sets the temperature, and with several labels the thresholds, from the replies to validation rows.
    pub fn calibrate(&mut self, rows: &[Row], replies: &[Reply]) {
        let names = self.spec.schema.names();
        let truth = |row: &Row| {
            let items = row.answer.items();
            names.iter().map(|name| items.iter().any(|(label, _)| label == name)).collect::<Vec<bool>>()
        };
        let known = rows
            .iter()
            .zip(replies)
            .filter_map(|(row, reply)| Some((truth(row), &reply.logits.first()?.1[..])));
        let (truths, logits): (Vec<Vec<bool>>, Vec<&[f32]>) = known.unzip();
        let temperature = self.likeliest_temperature(&truths, &logits);
        if self.has_several_labels() {
            let scores: Vec<_> =
                logits.iter().map(|logits| self.probabilities(logits, temperature)).collect();
            self.spec.thresholds = best_thresholds(&truths, &scores, names.len());
        }
        self.spec.temperature = Some(temperature);
    }

    /// As in Platt's method, the targets allow for one mistake more than was seen, so that a set without any does
    /// not drive every score to 1. The loss is convex in 1 / temperature, so narrowing by thirds finds its least.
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
        let (mut low, mut high) = (-3.0_f64, 3.0_f64);
        while high - low > 1e-3 {
            let (a, b) = ((2.0 * low + high) / 3.0, (low + 2.0 * high) / 3.0);
            if loss(a.exp()) < loss(b.exp()) { high = b } else { low = a }
        }
        (low.exp() * 1e3).round() / 1e3
    }
}

/// One threshold for the best micro-F1, and then one of its own for each label that has rows enough to show it.
fn best_thresholds(truths: &[Vec<bool>], scores: &[Vec<f64>], classes: usize) -> Vec<f64> {
    const ENOUGH: usize = 50;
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
