//! Greedy decoding of one answer, as a state machine that is handed logits and knows nothing of runtimes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::grammar::{Cursor, Grammar};
use super::{Reply, Schema, Task};
use crate::recipe::Decoding;

pub struct Generation<'a> {
    task: &'a Task,
    /// Tokens that the model has yet to see.
    pending: Vec<u32>,
    written: Vec<u8>,
    /// How many more tokens fit.
    room: usize,
    state: State<'a>,
    probability: f64,
    reply: Reply,
}

enum State<'a> {
    Free,
    /// The ways on that are still open: a label's index (`None` ends a list) and its remaining tokens.
    Choosing(Vec<(Option<usize>, &'a [u32])>),
    Json(Grammar<'a>, Cursor),
    Done,
}

impl<'a> Generation<'a> {
    pub fn new(task: &'a Task, prompt: Vec<u32>, text: &str, cut: bool, decoding: Decoding) -> Self {
        let mut generation = Self {
            task,
            written: Vec::new(),
            room: task.spec.max_answer.min(task.spec.context.saturating_sub(prompt.len())),
            state: State::Free,
            probability: 1.0,
            reply: Reply { prompt_tokens: prompt.len(), truncated: cut, ..Reply::default() },
            pending: prompt,
        };
        match (decoding, &task.spec.schema) {
            (Decoding::Free, _) => {}
            (_, Schema::Fields { fields }) => {
                let grammar = Grammar::new(fields, text);
                let cursor = grammar.start();
                generation.state = State::Json(grammar, cursor);
            }
            (_, Schema::Label { .. }) => generation.offer(&task.labels.first, 0),
            (_, Schema::Labels { .. }) => {
                task.labels.open.iter().for_each(|id| generation.write(*id));
                generation.offer(&task.labels.first, 0);
            }
        }
        generation
    }

    /// The tokens to run next; none once the answer is complete.
    pub fn take_feed(&mut self) -> Vec<u32> {
        if matches!(self.state, State::Done) { Vec::new() } else { std::mem::take(&mut self.pending) }
    }

    /// `logits` follow the last token fed, and were ready `elapsed_ms` after the request began.
    pub fn advance(&mut self, logits: &[f32], elapsed_ms: f64) {
        self.reply.ttft_ms.get_or_insert(elapsed_ms);
        self.reply.chosen_tokens += 1;
        if let Err(error) = self.choose(logits) {
            self.reply.error = Some(error.to_string());
            self.state = State::Done;
        }
    }

    fn choose(&mut self, logits: &[f32]) -> Result<()> {
        let tokenizer = &self.task.tokenizer;
        ensure!(
            logits.len() == tokenizer.size(),
            "the model has {} tokens, its tokenizer {}",
            logits.len(),
            tokenizer.size()
        );
        ensure!(logits.iter().all(|logit| logit.is_finite()), "the model's output is not finite");
        let every = || 0..logits.len() as u32;
        match std::mem::replace(&mut self.state, State::Done) {
            State::Free => {
                let id = self.likeliest(logits, every());
                if id != tokenizer.eos {
                    ensure!(self.room > 1, "the answer did not end");
                    self.write(id);
                    self.state = State::Free;
                }
            }
            State::Choosing(mut ways) => {
                let mut next: Vec<u32> = ways.iter().map(|(_, rest)| rest[0]).collect();
                next.sort_unstable();
                next.dedup();
                let id = self.likeliest(logits, next.into_iter());
                ways.retain(|(_, rest)| rest[0] == id);
                self.settle(ways);
            }
            State::Json(grammar, cursor) => {
                let follow = |id: u32| {
                    let plain = !tokenizer.is_control(id) && !tokenizer.spelling(id).is_empty();
                    Some((id, plain.then(|| grammar.follow(&cursor, tokenizer.spelling(id)))??))
                };
                // A trained model's first choice is nearly always allowed, which spares the sort.
                let ranked = || {
                    let mut ids: Vec<u32> = every().collect();
                    ids.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
                    ids.into_iter().find_map(follow)
                };
                let (id, next) = follow(argmax(logits, every()))
                    .or_else(ranked)
                    .context("no token can continue the answer")?;
                self.write(id);
                if self.room == 0 && !next.is_done() {
                    self.written.extend(grammar.closing(&next));
                    self.reply.truncated = true;
                } else if !next.is_done() {
                    self.state = State::Json(grammar, next);
                }
            }
            State::Done => {}
        }
        Ok(())
    }

    /// Chooses among `allowed`, and multiplies the answer's probability by the choice's share of them.
    fn likeliest(&mut self, logits: &[f32], allowed: impl Iterator<Item = u32> + Clone) -> u32 {
        let best = argmax(logits, allowed.clone());
        self.probability /=
            allowed.map(|id| f64::from((logits[id as usize] - logits[best as usize]).exp())).sum::<f64>();
        best
    }

    /// Opens a choice among the labels from index `from` on. A list's labels come in order, so none repeats.
    fn offer(&mut self, labels: &'a [Vec<u32>], from: usize) {
        let fitting = labels.iter().enumerate().skip(from).filter(|(_, ids)| ids.len() <= self.room);
        let mut ways: Vec<_> = fitting.map(|(label, ids)| (Some(label), ids.as_slice())).collect();
        if matches!(self.task.spec.schema, Schema::Labels { .. }) {
            ways.push((None, &self.task.labels.close));
        }
        self.settle(ways);
    }

    /// Writes the tokens that all of `ways` share, without asking the model. No way is the start of another.
    fn settle(&mut self, mut ways: Vec<(Option<usize>, &'a [u32])>) {
        while let Some(&id) = ways.first().and_then(|(_, rest)| rest.first()) {
            if ways.iter().any(|(_, rest)| rest.first() != Some(&id)) {
                self.state = State::Choosing(ways);
                return;
            }
            self.write(id);
            ways.iter_mut().for_each(|(_, rest)| *rest = &rest[1..]);
        }
        self.state = State::Done;
        if let (Schema::Labels { labels }, [(Some(label), _)]) = (&self.task.spec.schema, &ways[..]) {
            self.reply.scores.insert(labels[*label].clone(), std::mem::replace(&mut self.probability, 1.0));
            self.offer(&self.task.labels.further, label + 1);
        }
    }

    fn write(&mut self, id: u32) {
        self.pending.push(id);
        self.room = self.room.saturating_sub(1);
        if id != self.task.tokenizer.eos {
            self.written.extend(self.task.tokenizer.spelling(id));
        }
    }

    pub fn finish(self, elapsed_ms: f64) -> Reply {
        let Self { task, written, probability, mut reply, .. } = self;
        reply.latency_ms = elapsed_ms;
        if reply.error.is_none() {
            reply.answer =
                std::str::from_utf8(&written).ok().and_then(|output| task.spec.schema.parse(output));
        }
        reply.output = String::from_utf8_lossy(&written).into_owned();
        match &reply.answer {
            Some(crate::data::Answer::Label(label)) => {
                reply.scores = BTreeMap::from([(label.clone(), probability)])
            }
            None if reply.error.is_none() => {
                reply.error = Some(format!("the reply is malformed: {:?}", reply.output));
            }
            _ => {}
        }
        reply
    }
}

/// The first of equals, as in other runtimes.
fn argmax(logits: &[f32], allowed: impl Iterator<Item = u32>) -> u32 {
    allowed
        .reduce(|best, id| if logits[id as usize] > logits[best as usize] { id } else { best })
        .unwrap_or(0)
}
