//! Greedy decoding of one answer, as a state machine that is handed logits and knows nothing of runtimes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::draft::Draft;
use super::grammar::{Cursor, Grammar};
use super::{Reply, Schema, Task};
use crate::recipe::Decoding;

/// A token whose logit is further below the chosen one's is no rival, and is not tried on the grammar.
const NEAR: f32 = 7.0;

pub struct Generation<'a> {
    task: &'a Task,
    /// Tokens that the model has yet to see.
    pending: Vec<u32>,
    written: Vec<u8>,
    written_ids: Vec<u32>,
    /// What is given out in place of `written`, when fields are constrained.
    draft: Option<Draft>,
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
    /// `prompt` is what the engine has yet to see of the `reply`'s prompt.
    pub fn new(task: &'a Task, prompt: Vec<u32>, text: &str, reply: Reply, decoding: Decoding) -> Self {
        let mut generation = Self {
            task,
            written: Vec::new(),
            written_ids: Vec::new(),
            draft: None,
            room: task.spec.max_answer.min(task.spec.context.saturating_sub(reply.prompt_tokens)),
            state: State::Free,
            probability: 1.0,
            reply,
            pending: prompt,
        };
        match (decoding, &task.spec.schema) {
            (Decoding::Free, _) => {}
            (_, Schema::Fields { fields }) => {
                let grammar = Grammar::new(fields, text);
                let cursor = generation.force(&grammar, grammar.start(), &task.answer_tokens.open);
                generation.state = State::Json(grammar, cursor);
            }
            (_, Schema::Label { .. }) => generation.offer(&task.answer_tokens.first, 0),
            (_, Schema::Labels { .. }) => {
                task.answer_tokens.open.iter().for_each(|id| generation.write(*id));
                generation.offer(&task.answer_tokens.first, 0);
            }
        }
        generation
    }

    pub fn written_ids(&self) -> &[u32] {
        &self.written_ids
    }

    /// The part of the answer that is final, where that is less than what has been written.
    pub fn said(&self) -> Option<&[u8]> {
        self.draft.as_ref().map(|draft| draft.said.as_slice())
    }

    /// Why the answer stopped, unless it ended or ran out of room.
    pub fn fault(&self) -> Option<&str> {
        self.reply.error.as_deref().filter(|_| !self.reply.truncated)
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
                if id != self.task.answer_tokens.eos {
                    self.reply.truncated |= self.room <= 1;
                    ensure!(self.room > 1, "the answer did not end");
                    self.write(id);
                    self.state = State::Free;
                }
            }
            State::Choosing(mut ways) => {
                if self.task.has_label_tokens() {
                    self.reply.logits =
                        vec![(0, ways.iter().map(|(_, rest)| logits[rest[0] as usize]).collect())];
                }
                let mut next: Vec<u32> = ways.iter().map(|(_, rest)| rest[0]).collect();
                next.sort_unstable();
                next.dedup();
                let id = self.likeliest(logits, next.into_iter());
                ways.retain(|(_, rest)| rest[0] == id);
                self.settle(ways);
            }
            State::Json(grammar, cursor) => self.choose_json(logits, grammar, &cursor)?,
            State::Done => {}
        }
        Ok(())
    }

    fn choose_json(&mut self, logits: &[f32], grammar: Grammar<'a>, cursor: &Cursor) -> Result<()> {
        let (tokenizer, every) = (&self.task.tokenizer, || 0..logits.len() as u32);
        let follow = |id: u32| Some((id, self.after(&grammar, cursor, id)?));
        // A trained model's first choice is nearly always allowed, which spares the sort.
        let ranked = || {
            let mut ids: Vec<u32> = every().collect();
            ids.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
            ids.into_iter().find_map(follow)
        };
        let (id, next) =
            follow(argmax(logits, every())).or_else(ranked).context("no token can continue the answer")?;
        self.probability *= share(logits, every(), id);
        let belief = self.belief(logits, &grammar, cursor, id);
        self.draft.get_or_insert_default().read(&grammar, cursor, tokenizer.spelling(id), belief);
        self.write(id);
        let next = self.force(&grammar, next.clone(), self.rest_of_key(&grammar, &next));
        if self.room == 0 && !next.is_done() {
            self.draft.get_or_insert_default().read(&grammar, &next, &grammar.closing(&next), 1.0);
            self.reply.truncated = true;
        } else if !next.is_done() {
            self.state = State::Json(grammar, next);
        }
        Ok(())
    }

    /// Where a token leads, if it is allowed.
    fn after(&self, grammar: &Grammar, cursor: &Cursor, id: u32) -> Option<Cursor> {
        let (control, spelling) = (self.task.tokenizer.is_control(id), self.task.tokenizer.spelling(id));
        (!control && !spelling.is_empty()).then(|| grammar.follow(cursor, spelling))?
    }

    /// The chosen token's probability among those allowed. Tokens that end a value at one place are one choice,
    /// whatever each writes after the quote.
    fn belief(&self, logits: &[f32], grammar: &Grammar, cursor: &Cursor, chosen: u32) -> f64 {
        let ends = |id: u32| {
            cursor.is_copying()
                && self.task.tokenizer.spelling(id).starts_with(b"\"")
                && !self.after(grammar, cursor, id).is_some_and(|next| next.is_copying())
        };
        let near =
            (0..logits.len() as u32).filter(|id| logits[*id as usize] > logits[chosen as usize] - NEAR);
        let allowed: Vec<u32> = near.filter(|id| self.after(grammar, cursor, *id).is_some()).collect();
        let alike = allowed.iter().copied().filter(|id| *id == chosen || (ends(chosen) && ends(*id)));
        share(logits, allowed.iter().copied(), chosen) / share(logits, alike, chosen)
    }

    /// The tokens that come next in every key that can still stand here, as they were taught.
    fn rest_of_key(&self, grammar: &Grammar, cursor: &Cursor) -> &'a [u32] {
        let (task, (fields, typed)) = (self.task, grammar.keys_ahead(cursor).unwrap_or_default());
        let rest = |field: usize| {
            let (mut rest, mut passed) = (task.answer_tokens.keys[field].as_slice(), 0);
            while passed < typed {
                passed += task.tokenizer.spelling(*rest.split_off_first()?).len();
            }
            (passed == typed).then_some(rest)
        };
        let common = |a: &'a [u32], b: &[u32]| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()];
        fields.into_iter().map(|field| rest(field).unwrap_or_default()).reduce(common).unwrap_or_default()
    }

    /// Writes tokens without asking the model, which then reads them all in one pass.
    fn force(&mut self, grammar: &Grammar, mut cursor: Cursor, ids: &[u32]) -> Cursor {
        for id in ids.iter().take(self.room) {
            let spelling = self.task.tokenizer.spelling(*id);
            let Some(next) = grammar.follow(&cursor, spelling) else { break };
            self.draft.get_or_insert_default().read(grammar, &cursor, spelling, 1.0);
            self.write(*id);
            cursor = next;
        }
        cursor
    }

    /// Chooses among `allowed`, and multiplies the answer's probability by the choice's share of them.
    fn likeliest(&mut self, logits: &[f32], allowed: impl Iterator<Item = u32> + Clone) -> u32 {
        let best = argmax(logits, allowed.clone());
        self.probability *= share(logits, allowed, best);
        best
    }

    /// Opens a choice among the labels from index `from` on. A list's labels come in order, so none repeats.
    fn offer(&mut self, labels: &'a [Vec<u32>], from: usize) {
        let fitting = labels.iter().enumerate().skip(from).filter(|(_, ids)| ids.len() <= self.room);
        let mut ways: Vec<_> = fitting.map(|(label, ids)| (Some(label), ids.as_slice())).collect();
        if matches!(self.task.spec.schema, Schema::Labels { .. }) {
            ways.push((None, &self.task.answer_tokens.close));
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
            self.offer(&self.task.answer_tokens.further, label + 1);
        }
    }

    fn write(&mut self, id: u32) {
        self.pending.push(id);
        self.room = self.room.saturating_sub(1);
        if id != self.task.answer_tokens.eos {
            self.written.extend(self.task.tokenizer.spelling(id));
            self.written_ids.push(id);
        }
    }

    pub fn finish(self, elapsed_ms: f64) -> Reply {
        let Self { task, written, written_ids, draft, probability, mut reply, .. } = self;
        let written = draft.map_or(written, |draft| draft.said);
        (reply.latency_ms, reply.output_tokens) = (elapsed_ms, written_ids.len());
        if reply.error.is_none() {
            reply.answer =
                std::str::from_utf8(&written).ok().and_then(|output| task.spec.schema.parse(output));
        }
        reply.confidence = Some(reply.scores.values().copied().fold(probability, f64::min));
        reply.output = String::from_utf8_lossy(&written).into_owned();
        match &reply.answer {
            Some(crate::data::Answer::Label(label)) => {
                reply.scores = BTreeMap::from([(label.clone(), probability)]);
                reply.abstained = task.spec.abstain.is_some_and(|least| probability < least);
            }
            None if reply.error.is_none() => {
                reply.error = Some(format!("the reply is malformed: {:?}", reply.output));
            }
            _ => {}
        }
        reply
    }
}

/// The probability of `chosen` among `allowed`. Tokens far behind it add nothing, and are not worth an exponential.
pub fn share(logits: &[f32], allowed: impl Iterator<Item = u32>, chosen: u32) -> f64 {
    let gaps = allowed.map(|id| logits[id as usize] - logits[chosen as usize]).filter(|gap| *gap > -16.0);
    gaps.map(|gap| f64::from(gap.exp())).sum::<f64>().recip()
}

/// The first of equals, as in other runtimes.
fn argmax(logits: &[f32], allowed: impl Iterator<Item = u32>) -> u32 {
    allowed
        .reduce(|best, id| if logits[id as usize] > logits[best as usize] { id } else { best })
        .unwrap_or(0)
}
