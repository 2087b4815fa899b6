//! One completion as the OpenAI interface asks for it: sampled, cut at a stop string, and told as it is written.

use anyhow::Result;
use rand::prelude::*;

use super::generation::Generation;
use super::sampling::log_total;
use super::{Engine, Reply, Sampling, Task, Way};
use crate::data::Answer;
use crate::recipe::Head;

pub struct Completion {
    pub text: String,
    /// It reached `max_tokens`, or the model's own limit.
    pub cut: bool,
    pub prompt_tokens: usize,
    pub tokens: usize,
    /// The mean log-probability of the chosen tokens.
    pub likelihood: f32,
}

impl Task {
    /// `tell` is given each new stretch of the text.
    pub fn complete(
        &self,
        engine: &mut dyn Engine,
        text: &str,
        way: Way,
        sampling: &Sampling,
        random: &mut impl Rng,
        tell: &mut dyn FnMut(&str),
    ) -> Result<Completion> {
        let mut done =
            Completion { text: String::new(), cut: false, prompt_tokens: 0, tokens: 1, likelihood: 0.0 };
        let mut extend = |done: &mut Completion, so_far: &str, whole| {
            let (end, stopped) = sampling.before_stop(so_far, whole);
            if let Some(new) = so_far.get(done.text.len()..end).filter(|new| !new.is_empty()) {
                tell(new);
                done.text += new;
            }
            stopped
        };
        if self.spec.head != Head::Generate {
            let reply = self.answer(engine, &[text], way)?.remove(0);
            let said = match &reply.answer {
                None => anyhow::bail!(reply.error.unwrap_or_default()),
                Some(Answer::Label(label)) => {
                    if reply.abstained {
                        String::new()
                    } else {
                        label.clone()
                    }
                }
                Some(Answer::Labels(labels)) => serde_json::to_string(labels)?,
                Some(fields) => fields.to_json(text)["fields"].to_string(),
            };
            extend(&mut done, &said, true);
            return Ok(Completion { prompt_tokens: reply.prompt_tokens, ..done });
        }
        let head = self.readable(text)?;
        let (mut ids, shared) = self.prompted(head, way)?;
        (done.prompt_tokens, done.tokens) = (ids.len(), 0);
        engine.begin(&ids.drain(..shared).collect::<Vec<_>>())?;
        let reply = Reply { prompt_tokens: done.prompt_tokens, ..Reply::default() };
        let (mut generation, mut chosen) = (Generation::new(self, ids, head, reply, way.decoding), 0.0);
        loop {
            let (feed, written) = (generation.take_feed(), generation.written_ids());
            let own = &written[..written.len().min(sampling.max_tokens)];
            done.cut = own.len() < written.len() || (own.len() == sampling.max_tokens && !feed.is_empty());
            done.tokens = own.len();
            let bytes: Vec<u8> = own.iter().flat_map(|id| self.tokenizer.spelling(*id)).copied().collect();
            let bytes =
                generation.said().filter(|said| !(done.cut && bytes.starts_with(said))).unwrap_or(&bytes);
            let so_far = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            if feed.is_empty() && !done.cut {
                if let Some(fault) = generation.fault() {
                    anyhow::bail!("{fault}");
                }
                let reply = generation.finish(0.0);
                anyhow::ensure!(
                    reply.error.is_none() || !reply.output.is_empty(),
                    reply.error.unwrap_or_default()
                );
                done.cut = !extend(&mut done, &reply.output, true) && reply.truncated;
                break;
            }
            let whole = done.cut;
            if extend(&mut done, so_far, whole) {
                done.cut = false;
                break;
            } else if done.cut {
                break;
            }
            let (mut logits, count) = (engine.forward(&[feed])?.concat(), written.len());
            let (raw, total) = (logits.clone(), log_total(&logits));
            sampling.apply(&mut logits, written, random);
            generation.advance(&logits, 0.0);
            done.likelihood += raw
                [generation.written_ids().get(count).copied().unwrap_or(self.answer_tokens.eos) as usize]
                - total;
            chosen += 1.0;
        }
        Ok(Completion { likelihood: done.likelihood / f32::max(chosen, 1.0), ..done })
    }
}
