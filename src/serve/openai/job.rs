//! The completions of one request, as a worker of the pool computes them.

use std::sync::Arc;

use anyhow::Result;
use rand::prelude::*;
use tokio::sync::mpsc::UnboundedSender;
use toolkit_runtime::decode::completion::{Completion, CompletionRequest};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::decode::sampling::Sampling;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::predictor::Predictor;
use toolkit_runtime::text::pieces::{is_cut, without_marks};

use crate::serve::error::HttpError;
use crate::serve::ranker::Ranker;
use crate::serve::verdict::AnsweredBy;

/// An `index` is a choice's place in the response.
pub enum Event {
    Text {
        index: usize,
        text: String,
    },
    /// `answered_by` is filled in where the server has a fallback.
    Finished {
        index: usize,
        completion: Box<Completion>,
        answered_by: Option<AnsweredBy>,
    },
    Failed(HttpError),
}

pub struct CompletionJob {
    pub texts: Vec<String>,
    pub options: DecodeOptions,
    pub sampling: Sampling,
    /// How many completions of each text are returned.
    pub choices: usize,
    /// How many are sampled for each text. If they outnumber the `choices`, the best are returned.
    pub candidates: usize,
    /// Without one, the best are the likeliest.
    pub ranker: Option<Arc<Ranker>>,
    /// Whether all candidates but the first are drawn at a temperature of 1, so that they differ.
    pub varies: bool,
    pub seed: u64,
}

impl CompletionJob {
    pub fn total_choices(&self) -> usize {
        self.texts.len() * self.choices
    }

    /// Sending an event fails only when the client has gone, which is no error.
    pub fn run(&self, predictor: &mut Predictor, events: &UnboundedSender<Event>) {
        let mut random = StdRng::seed_from_u64(self.seed);
        for (number, text) in self.texts.iter().enumerate() {
            let first_index = number * self.choices;
            let candidates = self.sample(predictor, text, first_index, &mut random, events);
            match candidates.map_err(HttpError::from).and_then(|candidates| self.best_first(text, candidates))
            {
                Ok(candidates) => self.send_choices(candidates, first_index, events),
                Err(error) => {
                    let _ = events.send(Event::Failed(error));
                    return;
                }
            }
        }
    }

    /// The best of several is known only once all are written, so their text cannot be sent as it comes.
    fn ranks_candidates(&self) -> bool {
        self.candidates > self.choices || (self.ranker.is_some() && self.candidates > 1)
    }

    fn sample(
        &self,
        predictor: &mut Predictor,
        text: &str,
        first_index: usize,
        random: &mut StdRng,
        events: &UnboundedSender<Event>,
    ) -> Result<Vec<Completion>> {
        let text = &*without_marks(text);
        let read = predictor.task.readable(text).map_err(|error| bad_input(error.to_string(), ""))?;
        let truncated = is_cut(&read, &predictor.task.head.cleaned(text));
        let varied = Sampling { temperature: 1.0, ..self.sampling.clone() };
        let mut candidates = Vec::new();
        for index in first_index..first_index + self.candidates {
            if events.is_closed() {
                break;
            }
            let mut on_text = |new: &str| {
                if !self.ranks_candidates() {
                    let _ = events.send(Event::Text { index, text: new.into() });
                }
            };
            let request = CompletionRequest {
                text,
                options: self.options,
                sampling: if self.varies && index > first_index { &varied } else { &self.sampling },
                random: &mut *random,
                on_text: &mut on_text,
            };
            candidates.push(Completion {
                truncated,
                ..predictor.task.complete(predictor.engine.as_mut(), request)?
            });
        }
        Ok(candidates)
    }

    fn best_first(&self, text: &str, mut candidates: Vec<Completion>) -> Result<Vec<Completion>, HttpError> {
        if !self.ranks_candidates() {
            return Ok(candidates);
        }
        candidates.sort_by(|a, b| b.likelihood.total_cmp(&a.likelihood));
        let Some(ranker) = &self.ranker else { return Ok(candidates) };
        let scores =
            ranker.scores(text, candidates.iter().map(|candidate| candidate.text.clone()).collect())?;
        let mut scored: Vec<(f64, Completion)> = scores.into_iter().zip(candidates).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(scored.into_iter().map(|(_, candidate)| candidate).collect())
    }

    fn send_choices(&self, candidates: Vec<Completion>, first_index: usize, events: &UnboundedSender<Event>) {
        for (index, mut completion) in (first_index..first_index + self.choices).zip(candidates) {
            // The usage counts a text's prompt once.
            if index != first_index {
                completion.prompt_tokens = 0;
            }
            if self.ranks_candidates() {
                let _ = events.send(Event::Text { index, text: completion.text.clone() });
            }
            let _ = events.send(Event::Finished { index, completion: completion.into(), answered_by: None });
        }
    }
}
