//! A head with its tokenizer: rows to token ids, and logits to predictions.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use web_time::Instant;

use crate::decode::completion::{Completion, CompletionRequest};
use crate::decode::options::DecodeOptions;
use crate::engine::Engine;
use crate::example::Example;
use crate::head::Head;
use crate::novelty::Novelty;
use crate::prediction::{Extracted, Prediction, elapsed_ms};
use crate::row::{Answer, Row};
use crate::schema::Schema;
use crate::text::pieces::PAIR;
use crate::text::tokenizer::Tokenizer;
use crate::typed::Types;

pub struct Task {
    pub head: Head,
    pub tokenizer: Tokenizer,
    pub novelty: Option<Novelty>,
    /// The novelty above which no label is given.
    pub most_novelty: Option<f64>,
    pub types: Types,
}

impl Task {
    pub fn new(mut head: Head, tokenizer: Tokenizer) -> Result<Self> {
        head.prepare(&tokenizer)?;
        Ok(Self { head, tokenizer, novelty: None, most_novelty: None, types: Types::default() })
    }

    pub fn has_several_labels(&self) -> bool {
        matches!(self.head.schema(), Schema::Labels { .. })
    }

    /// What the model reads of a text.
    pub fn readable<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        self.head.readable(&self.tokenizer, text)
    }

    /// Fails, with the reason, for a row that cannot be trained on.
    pub fn examples(&self, row: &Row, prompt: usize) -> Result<Vec<Example>> {
        self.head.examples(&self.tokenizer, row, prompt)
    }

    /// One prediction for each text, in order.
    pub fn predict(
        &self,
        engine: &mut dyn Engine,
        texts: &[&str],
        options: DecodeOptions,
    ) -> Result<Vec<Prediction>> {
        let mut predictions = self.head.predict(&self.tokenizer, engine, texts, options)?;
        if !self.types.fields.is_empty() {
            for (text, prediction) in texts.iter().zip(&mut predictions) {
                self.standardize(text, prediction);
            }
        }
        let Some(novelty) = &self.novelty else { return Ok(predictions) };
        for (text, prediction) in texts.iter().zip(&mut predictions).filter(|(_, one)| one.answer.is_some()) {
            let began = Instant::now();
            let measured = novelty.of(&self.head.cleaned(text), prediction);
            prediction.novelty = Some(measured);
            prediction.abstained |= self.most_novelty.is_some_and(|most| measured > most);
            for value in &mut prediction.values {
                value.withheld |= prediction.abstained;
            }
            prediction.latency_ms += elapsed_ms(began);
            if !self.head.generates() {
                prediction.ttft_ms = Some(prediction.latency_ms);
            }
        }
        Ok(predictions)
    }

    /// Reads each typed value into standard form.
    fn standardize(&self, text: &str, prediction: &mut Prediction) {
        if self.head.generates() {
            for field in prediction.answer.iter().filter_map(Answer::fields).flatten() {
                let written = |text: &String| Extracted {
                    field: field.name.clone(),
                    text: text.clone(),
                    ..Extracted::default()
                };
                prediction.values.extend(field.values.iter().map(written));
            }
        }
        for value in &mut prediction.values {
            value.standard =
                self.types.read(&value.field, &value.text, text, value.start).or(value.standard.take());
        }
    }

    pub fn complete(&self, engine: &mut dyn Engine, request: CompletionRequest) -> Result<Completion> {
        if self.most_novelty.is_some() || self.head.abstain().is_some() {
            let prediction = self.predict(engine, &[request.text], request.options)?.remove(0);
            if prediction.abstained || !self.head.generates() {
                return request.answer_with(prediction);
            }
        }
        self.head.complete(&self.tokenizer, engine, request)
    }

    /// Every label with its score, the best first.
    pub fn ranked_labels(
        &self,
        engine: &mut dyn Engine,
        text: &str,
        prediction: &Prediction,
    ) -> Result<Vec<(&str, f64)>> {
        let scores = self.head.label_scores(&self.tokenizer, engine, text, prediction)?;
        let mut ranked: Vec<(&str, f64)> = self.head.schema().names().into_iter().zip(scores).collect();
        ranked.retain(|(_, score)| *score > 0.0);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked)
    }

    /// Fails if the engine has a tokenizer of its own and it gives other ids for this text than ours.
    pub fn check_tokens(&self, engine: &dyn Engine, text: &str, prompt: usize) -> Result<()> {
        let Ok(text) = self.readable(text) else { return Ok(()) };
        text.split(PAIR).try_for_each(|text| self.check_one_text(engine, text, prompt))
    }

    fn check_one_text(&self, engine: &dyn Engine, text: &str, prompt: usize) -> Result<()> {
        let tokenizer = &self.tokenizer;
        let prompt = self.head.prompts().get(prompt);
        let rendered = prompt.map_or(text.into(), |prompt| prompt.render(text));
        let Some(stock) = engine.tokenize(&rendered, true) else { return Ok(()) };
        let plain = |piece: &str| engine.tokenize(piece, false).unwrap_or_default();
        let (ours, theirs) = match (prompt, tokenizer.spells_control(text)) {
            (Some(prompt), false) => (prompt.ids(tokenizer, text)?, stock),
            (Some(prompt), true) => {
                (prompt.ids(tokenizer, text)?, prompt.join(tokenizer, text, |piece| Ok(plain(piece)))?)
            }
            (None, false) => (tokenizer.framed(&tokenizer.encode(text)?), stock),
            (None, true) => (tokenizer.encode(text)?, plain(text)),
        };
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let from_there = |ids: &[u32]| ids[same..].iter().take(8).copied().collect::<Vec<_>>();
        ensure!(
            ours == theirs,
            "the runtime's tokenizer differs at token {same}: {:?}, against {:?}",
            from_there(&theirs),
            from_there(&ours)
        );
        Ok(())
    }
}
