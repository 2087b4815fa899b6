//! The `label` head: one label or several from one pass.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Engine, Example, Reply, Schema, Target, Task};
use crate::data::{Answer, Row};

pub(super) fn namesakes(schema: &Schema) -> Vec<(usize, usize)> {
    let mut firsts = HashMap::new();
    let each = schema
        .names()
        .into_iter()
        .enumerate()
        .map(|(class, name)| (class, *firsts.entry(name).or_insert(class)));
    each.filter(|(class, first)| class != first).collect()
}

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
        let (scaled, several) =
            (logits.iter().map(|logit| f64::from(*logit) / temperature), self.has_several_labels());
        let mut scores: Vec<f64> = if several {
            scaled.map(|logit| (1.0 + (-logit).exp()).recip()).collect()
        } else {
            let largest = scaled.clone().fold(f64::MIN, f64::max);
            let shares: Vec<f64> = scaled.map(|logit| (logit - largest).exp()).collect();
            let total: f64 = shares.iter().sum();
            shares.into_iter().map(|share| share / total).collect()
        };
        for &(class, first) in &self.namesakes {
            let own = std::mem::take(&mut scores[class]);
            scores[first] = if several { scores[first].max(own) } else { scores[first] + own };
        }
        scores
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
}
