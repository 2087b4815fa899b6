//! One completion as the OpenAI interface asks for it: sampled, cut at a stop string, and streamed as it is written.

use anyhow::{Result, bail};
use rand::Rng;

use super::generation::Generation;
use super::options::DecodeOptions;
use super::sampling::{Sampling, log_sum_exp};
use crate::engine::Engine;
use crate::prediction::Prediction;
use crate::row::Answer;

pub struct CompletionRequest<'a> {
    pub text: &'a str,
    pub options: DecodeOptions,
    pub sampling: &'a Sampling,
    pub random: &'a mut dyn Rng,
    /// Is given each new stretch of the completion.
    pub on_text: &'a mut dyn FnMut(&str),
}

#[derive(Default)]
pub struct Completion {
    pub text: String,
    /// It reached `max_tokens`, or the model's own limit.
    pub cut: bool,
    pub prompt_tokens: usize,
    pub tokens: usize,
    /// The mean log-probability of the chosen tokens.
    pub likelihood: f32,
    /// The text was too long to be read whole.
    pub truncated: bool,
    /// Absent where the answer was not written to its end.
    pub prediction: Option<Prediction>,
}

impl CompletionRequest<'_> {
    /// Streams what `so_far` adds to the completion, and returns whether it holds a stop string.
    fn extend(&mut self, completion: &mut Completion, so_far: &str, whole: bool) -> bool {
        let (end, stopped) = self.sampling.before_stop(so_far, whole);
        let new = so_far.get(completion.text.len()..end).unwrap_or_default();
        if !new.is_empty() {
            (self.on_text)(new);
            completion.text += new;
        }
        stopped
    }

    /// For a head that answers in one pass, which counts as one token.
    pub(crate) fn answer_with(mut self, prediction: Prediction) -> Result<Completion> {
        let text = match &prediction.answer {
            None => bail!(prediction.error.unwrap_or_default()),
            Some(_) if prediction.abstained => String::new(),
            Some(Answer::Label(label)) => label.clone(),
            Some(Answer::Labels(labels)) => serde_json::to_string(labels)?,
            Some(fields @ Answer::Fields(_)) => fields.to_json(self.text)["fields"].to_string(),
            Some(Answer::Record { .. }) => {
                let mut record = prediction.to_json(self.text);
                if let Some(members) = record.as_object_mut() {
                    members.retain(|key, _| ["label", "fields", "values"].contains(&key.as_str()));
                }
                record.to_string()
            }
        };
        let mut completion =
            Completion { prompt_tokens: prediction.prompt_tokens, tokens: 1, ..Completion::default() };
        self.extend(&mut completion, &text, true);
        completion.prediction = Some(prediction);
        Ok(completion)
    }

    /// `engine` has begun the generation's sequence.
    pub(crate) fn sample(
        mut self,
        mut generation: Generation,
        engine: &mut dyn Engine,
    ) -> Result<Completion> {
        let max_tokens = self.sampling.max_tokens;
        let mut completion =
            Completion { prompt_tokens: generation.prompt_tokens(), ..Completion::default() };
        let mut chosen = 0_usize;
        loop {
            let feed = generation.take_feed();
            let written = generation.written_ids().len();
            let cut = written > max_tokens || (written == max_tokens && !feed.is_empty());
            completion.tokens = written.min(max_tokens);
            if feed.is_empty() && !cut {
                self.finish(&mut completion, generation)?;
                break;
            }
            let bytes = generation.spell(completion.tokens);
            let so_far = match generation.settled() {
                Some(settled) if !(cut && bytes.starts_with(settled)) => settled,
                _ => &bytes,
            };
            let so_far = so_far.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let stopped = self.extend(&mut completion, so_far, cut);
            if stopped || cut {
                completion.cut = !stopped;
                break;
            }
            let logits = engine.forward(&[feed])?.concat();
            let mut sampled = logits.clone();
            self.sampling.apply(&mut sampled, generation.written_ids(), self.random);
            generation.advance(&sampled, 0.0);
            completion.likelihood += logits[generation.token_at(written) as usize] - log_sum_exp(&logits);
            chosen += 1;
        }
        completion.likelihood /= chosen.max(1) as f32;
        Ok(completion)
    }

    fn finish(&mut self, completion: &mut Completion, generation: Generation) -> Result<()> {
        if let Some(fault) = generation.fault() {
            bail!("{fault}");
        }
        let prediction = generation.finish(0.0);
        if prediction.output.is_empty()
            && let Some(error) = prediction.error
        {
            bail!(error);
        }
        let stopped = self.extend(completion, &prediction.output, true);
        completion.cut = prediction.truncated && !stopped;
        // Whether to abstain was settled before any of it was written.
        completion.prediction = Some(Prediction { abstained: false, ..prediction });
        Ok(())
    }
}
