//! Greedy decoding of one answer, as a state machine that is handed logits and knows nothing of runtimes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::answer_tokens::AnswerTokens;
use super::grammar::{Cursor, Grammar};
use super::json_output::JsonOutput;
use crate::choices::Decoding;
use crate::prediction::Prediction;
use crate::row::Answer;
use crate::schema::Schema;
use crate::text::tokenizer::Tokenizer;

/// A token whose logit is further below the chosen one's is no rival, and is not tried on the grammar.
const NEAR: f32 = 7.0;

/// What an answer is held to.
pub struct Constraint<'a> {
    pub tokenizer: &'a Tokenizer,
    pub schema: &'a Schema,
    pub tokens: &'a AnswerTokens,
    pub abstain: Option<f64>,
    /// How many tokens fit.
    pub room: usize,
    pub decoding: Decoding,
}

pub struct Generation<'a> {
    tokenizer: &'a Tokenizer,
    schema: &'a Schema,
    tokens: &'a AnswerTokens,
    abstain: Option<f64>,
    /// Tokens that the model has yet to see.
    pending: Vec<u32>,
    written_ids: Vec<u32>,
    /// What is given out in place of the written tokens, when fields are constrained.
    json: Option<JsonOutput>,
    /// How many more tokens fit.
    room: usize,
    state: State<'a>,
    probability: f64,
    prediction: Prediction,
}

enum State<'a> {
    Free,
    Choosing(Vec<Choice<'a>>),
    Json(Grammar<'a>, Cursor),
    Done,
}

/// A continuation that is still open.
struct Choice<'a> {
    /// `None` ends a list.
    label: Option<usize>,
    /// Its tokens that are not yet written.
    rest: &'a [u32],
}

/// Whether each label is one token, and then EOS.
pub fn has_label_tokens(schema: &Schema, tokens: &AnswerTokens) -> bool {
    matches!(schema, Schema::Label { .. }) && tokens.first.iter().all(|ids| ids.len() == 2)
}

impl<'a> Generation<'a> {
    /// `prompt` is what the engine has yet to see of the `prediction`'s prompt.
    pub fn new(constraint: Constraint<'a>, prompt: Vec<u32>, text: &str, prediction: Prediction) -> Self {
        let Constraint { tokenizer, schema, tokens, abstain, room, decoding } = constraint;
        let mut generation = Self {
            tokenizer,
            schema,
            tokens,
            abstain,
            pending: prompt,
            written_ids: Vec::new(),
            json: None,
            room,
            state: State::Free,
            probability: 1.0,
            prediction,
        };
        match (decoding, schema) {
            (Decoding::Free, _) => {}
            (_, Schema::Fields { fields } | Schema::Record { fields, .. }) => {
                let grammar = Grammar::new(fields, text);
                let cursor = generation.force(&grammar, grammar.start(), &tokens.open);
                generation.state = State::Json(grammar, cursor);
            }
            (_, Schema::Label { .. } | Schema::Labels { .. }) => {
                for id in &tokens.open {
                    generation.write(*id);
                }
                generation.offer(&tokens.first, 0);
            }
        }
        generation
    }

    pub fn prompt_tokens(&self) -> usize {
        self.prediction.prompt_tokens
    }

    /// Without EOS.
    pub fn written_ids(&self) -> &[u32] {
        &self.written_ids
    }

    /// A token of the answer, or EOS past its end.
    pub fn token_at(&self, position: usize) -> u32 {
        self.written_ids.get(position).copied().unwrap_or(self.tokens.eos)
    }

    /// The bytes of the first `count` tokens.
    pub fn spell(&self, count: usize) -> Vec<u8> {
        self.written_ids[..count].iter().flat_map(|id| self.tokenizer.spelling(*id)).copied().collect()
    }

    /// The part of the answer that is final, where that is less than what has been written.
    pub fn settled(&self) -> Option<&[u8]> {
        self.json.as_ref().map(|json| json.said.as_slice())
    }

    /// Why the answer stopped, unless it ended or ran out of room.
    pub fn fault(&self) -> Option<&str> {
        if self.prediction.truncated { None } else { self.prediction.error.as_deref() }
    }

    /// The tokens to run next; none once the answer is complete.
    pub fn take_feed(&mut self) -> Vec<u32> {
        if matches!(self.state, State::Done) { Vec::new() } else { std::mem::take(&mut self.pending) }
    }

    /// `logits` follow the last token fed, and were ready `elapsed_ms` after the request began.
    pub fn advance(&mut self, logits: &[f32], elapsed_ms: f64) {
        self.prediction.ttft_ms.get_or_insert(elapsed_ms);
        self.prediction.chosen_tokens += 1;
        if let Err(error) = self.choose(logits) {
            self.prediction.error = Some(error.to_string());
            self.state = State::Done;
        }
    }

    fn choose(&mut self, logits: &[f32]) -> Result<()> {
        let size = self.tokenizer.size();
        ensure!(logits.len() == size, "the model has {} tokens, its tokenizer {size}", logits.len());
        ensure!(logits.iter().all(|logit| logit.is_finite()), "the model's output is not finite");
        match std::mem::replace(&mut self.state, State::Done) {
            State::Free => self.choose_freely(logits)?,
            State::Choosing(choices) => self.choose_label(logits, choices),
            State::Json(grammar, cursor) => self.choose_json(logits, grammar, &cursor)?,
            State::Done => {}
        }
        Ok(())
    }

    fn choose_freely(&mut self, logits: &[f32]) -> Result<()> {
        let id = self.likeliest(logits, 0..logits.len() as u32);
        if id != self.tokens.eos {
            self.prediction.truncated |= self.room <= 1;
            ensure!(self.room > 1, "the answer did not end");
            self.write(id);
            self.state = State::Free;
        }
        Ok(())
    }

    fn choose_label(&mut self, logits: &[f32], mut choices: Vec<Choice<'a>>) {
        let mut next: Vec<u32> = choices.iter().map(|choice| choice.rest[0]).collect();
        if has_label_tokens(self.schema, self.tokens) {
            self.prediction.logits = vec![(0, next.iter().map(|id| logits[*id as usize]).collect())];
        }
        next.sort_unstable();
        next.dedup();
        let id = self.likeliest(logits, next.into_iter());
        choices.retain(|choice| choice.rest[0] == id);
        self.write_shared(choices);
    }

    fn choose_json(&mut self, logits: &[f32], grammar: Grammar<'a>, cursor: &Cursor) -> Result<()> {
        let every = 0..logits.len() as u32;
        let follow = |id: u32| Some((id, self.after(&grammar, cursor, id)?));
        // A trained model's first choice is nearly always allowed, which spares the sort.
        let best_allowed = || {
            let mut ids: Vec<u32> = every.clone().collect();
            ids.sort_by(|a, b| logits[*b as usize].total_cmp(&logits[*a as usize]));
            ids.into_iter().find_map(follow)
        };
        let chosen = follow(argmax(logits, every.clone())).or_else(best_allowed);
        let (id, next) = chosen.context("no token can continue the answer")?;
        self.probability *= probability_among(logits, every, id);
        let belief = self.belief(logits, &grammar, cursor, id);
        self.json.get_or_insert_default().read(&grammar, cursor, self.tokenizer.spelling(id), belief);
        self.write(id);
        let forced = self.rest_of_key(&grammar, &next);
        let next = self.force(&grammar, next, forced);
        if next.is_done() {
            return Ok(());
        }
        if self.room == 0 {
            self.json.get_or_insert_default().read(&grammar, &next, &grammar.closing(&next), 1.0);
            self.prediction.truncated = true;
        } else {
            self.state = State::Json(grammar, next);
        }
        Ok(())
    }

    /// Where a token leads, if it is allowed.
    fn after(&self, grammar: &Grammar, cursor: &Cursor, id: u32) -> Option<Cursor> {
        let spelling = self.tokenizer.spelling(id);
        if self.tokenizer.is_control(id) || spelling.is_empty() {
            return None;
        }
        grammar.follow(cursor, spelling)
    }

    /// The chosen token's probability among those allowed. Tokens that end a value at one place are one choice,
    /// whatever each writes after the quote.
    fn belief(&self, logits: &[f32], grammar: &Grammar, cursor: &Cursor, chosen: u32) -> f64 {
        let ends = |id: u32| {
            cursor.is_copying()
                && self.tokenizer.spelling(id).starts_with(b"\"")
                && !self.after(grammar, cursor, id).is_some_and(|next| next.is_copying())
        };
        let near =
            (0..logits.len() as u32).filter(|id| logits[*id as usize] > logits[chosen as usize] - NEAR);
        let allowed: Vec<u32> = near.filter(|id| self.after(grammar, cursor, *id).is_some()).collect();
        let alike = allowed.iter().copied().filter(|id| *id == chosen || (ends(chosen) && ends(*id)));
        probability_among(logits, allowed.iter().copied(), chosen) / probability_among(logits, alike, chosen)
    }

    /// The tokens that come next in every key that can still stand here, as training spelled them.
    fn rest_of_key(&self, grammar: &Grammar, cursor: &Cursor) -> &'a [u32] {
        let (fields, typed) = grammar.keys_ahead(cursor).unwrap_or_default();
        let rest = |field: usize| {
            let mut rest = self.tokens.keys[field].as_slice();
            let mut passed = 0;
            while passed < typed {
                passed += self.tokenizer.spelling(*rest.split_off_first()?).len();
            }
            (passed == typed).then_some(rest)
        };
        let common = |a: &'a [u32], b: &[u32]| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()];
        fields.into_iter().map(|field| rest(field).unwrap_or_default()).reduce(common).unwrap_or_default()
    }

    /// Writes tokens without asking the model, which then reads them all in one pass.
    fn force(&mut self, grammar: &Grammar, mut cursor: Cursor, ids: &[u32]) -> Cursor {
        for id in ids.iter().take(self.room) {
            let spelling = self.tokenizer.spelling(*id);
            let Some(next) = grammar.follow(&cursor, spelling) else { break };
            self.json.get_or_insert_default().read(grammar, &cursor, spelling, 1.0);
            self.write(*id);
            cursor = next;
        }
        cursor
    }

    /// Chooses among `allowed`, and multiplies the answer's probability by the choice's among them.
    fn likeliest(&mut self, logits: &[f32], allowed: impl Iterator<Item = u32> + Clone) -> u32 {
        let best = argmax(logits, allowed.clone());
        self.probability *= probability_among(logits, allowed, best);
        best
    }

    /// Opens a choice among the labels from index `from` on. A list's labels come in order, so none repeats.
    fn offer(&mut self, labels: &'a [Vec<u32>], from: usize) {
        let fitting = labels.iter().enumerate().skip(from).filter(|(_, ids)| ids.len() <= self.room);
        let mut choices: Vec<_> =
            fitting.map(|(label, ids)| Choice { label: Some(label), rest: ids }).collect();
        if matches!(self.schema, Schema::Labels { .. }) {
            choices.push(Choice { label: None, rest: &self.tokens.close });
        }
        self.write_shared(choices);
    }

    /// Writes the tokens that all `choices` share, without asking the model. No choice is the start of another.
    fn write_shared(&mut self, mut choices: Vec<Choice<'a>>) {
        while let Some(&id) = choices.first().and_then(|choice| choice.rest.first()) {
            if choices.iter().any(|choice| choice.rest.first() != Some(&id)) {
                self.state = State::Choosing(choices);
                return;
            }
            self.write(id);
            for choice in &mut choices {
                choice.rest = &choice.rest[1..];
            }
        }
        self.state = State::Done;
        if let Schema::Labels { labels } = self.schema
            && let [Choice { label: Some(label), .. }] = choices[..]
        {
            self.prediction.scores.insert(labels[label].clone(), self.probability);
            self.probability = 1.0;
            self.offer(&self.tokens.further, label + 1);
        }
    }

    fn write(&mut self, id: u32) {
        self.pending.push(id);
        self.room = self.room.saturating_sub(1);
        if id != self.tokens.eos {
            self.written_ids.push(id);
        }
    }

    pub fn finish(mut self, elapsed_ms: f64) -> Prediction {
        let written = match self.json.take() {
            Some(json) => json.said,
            None => self.spell(self.written_ids.len()),
        };
        let mut prediction = self.prediction;
        prediction.latency_ms = elapsed_ms;
        prediction.output_tokens = self.written_ids.len();
        if prediction.error.is_none() {
            prediction.answer =
                std::str::from_utf8(&written).ok().and_then(|output| self.schema.parse(output));
        }
        prediction.confidence = Some(prediction.scores.values().copied().fold(self.probability, f64::min));
        prediction.output = String::from_utf8_lossy(&written).into_owned();
        match &prediction.answer {
            Some(Answer::Label(label)) => {
                prediction.scores = BTreeMap::from([(label.clone(), self.probability)]);
                prediction.abstained = self.abstain.is_some_and(|least| self.probability < least);
            }
            None if prediction.error.is_none() => {
                prediction.error = Some(format!("the reply is malformed: {:?}", prediction.output));
            }
            _ => {}
        }
        prediction
    }
}

/// The probability of `chosen` among `allowed`. Tokens far behind it add nothing, and are not worth an exponential.
pub fn probability_among(logits: &[f32], allowed: impl Iterator<Item = u32>, chosen: u32) -> f64 {
    let gaps = allowed.map(|id| logits[id as usize] - logits[chosen as usize]).filter(|gap| *gap > -16.0);
    gaps.map(|gap| f64::from(gap.exp())).sum::<f64>().recip()
}

/// The first of equals, as in other runtimes.
fn argmax(logits: &[f32], allowed: impl Iterator<Item = u32>) -> u32 {
    allowed
        .reduce(|best, id| if logits[id as usize] > logits[best as usize] { id } else { best })
        .unwrap_or(0)
}
