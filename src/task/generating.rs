//! The `generate` head: a prompt in, and the answer written token by token.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::answer_tokens::answer_ids;
use super::generation::{Generation, share};
use super::reply::elapsed_ms;
use super::{Engine, Example, Reply, Target, Task, Way};
use crate::data::Row;
use crate::recipe::Decoding;

impl Task {
    /// The prompt's ids, and how many of the first are its fixed start. A text can run into the last of those.
    pub(super) fn prompted(&self, text: &str, Way { prompt, decoding }: Way) -> Result<(Vec<u32>, usize)> {
        let ids = self
            .spec
            .prompts
            .get(prompt)
            .context("the bundle has no such prompt")?
            .ids(&self.tokenizer, text)?;
        let shared = ids.iter().zip(&self.starts[prompt]).take_while(|(a, b)| a == b).count();
        // A stock client feeds the prompt whole, and in int8 that gives slightly other numbers.
        Ok((ids, if decoding == Decoding::Free { 0 } else { shared }))
    }

    /// Every token of the answer is a target, and the last of them is EOS.
    pub(super) fn generating_example(&self, row: &Row, prompt: usize) -> Result<Example> {
        let (mut ids, shared) = self.prompted(self.readable(&row.text)?, Way { prompt, ..Way::FIRST })?;
        let answer = answer_ids(&self.spec.schema, &self.tokenizer, row)?;
        let room = self.spec.max_answer.min(self.spec.context.saturating_sub(ids.len()));
        ensure!(
            answer.len() <= room,
            "the answer takes {} tokens, and the base has room for {room}",
            answer.len()
        );
        let target = |(at, id): (usize, &u32)| Target {
            place: ids.len() - 1 + at,
            classes: vec![(*id, 1.0)],
            about: (at == 0 && self.has_label_tokens()).then_some(0),
        };
        let targets = answer.iter().enumerate().map(target).collect();
        ids.extend(&answer[..answer.len() - 1]);
        Ok(Example { ids, shared, targets })
    }

    /// Each label's probability under the constraint, where labels take several tokens: one pass for each fork.
    pub(super) fn label_probabilities(&self, engine: &mut dyn Engine, text: &str) -> Result<Vec<f64>> {
        let ((prompt, shared), labels) =
            (self.prompted(self.readable(text)?, Way::FIRST)?, &self.answer_tokens.first);
        let mut forks: BTreeMap<&[u32], BTreeMap<u32, f64>> = BTreeMap::new();
        for (ids, at) in labels.iter().flat_map(|ids| (0..ids.len()).map(move |at| (ids, at))) {
            forks.entry(&ids[..at]).or_default().insert(ids[at], 1.0);
        }
        for (written, next) in forks.iter_mut().filter(|(_, next)| next.len() > 1) {
            engine.begin(&prompt[..shared])?;
            let (logits, allowed) =
                (engine.forward(&[[&prompt[shared..], written].concat()])?.concat(), next.clone());
            next.iter_mut()
                .for_each(|(id, probability)| *probability = share(&logits, allowed.keys().copied(), *id));
        }
        Ok(labels.iter().map(|ids| (0..ids.len()).map(|at| forks[&ids[..at]][&ids[at]]).product()).collect())
    }

    pub(super) fn generate(&self, engine: &mut dyn Engine, texts: &[&str], way: Way) -> Result<Vec<Reply>> {
        let mut replies = vec![Reply::default(); texts.len()];
        let (mut group, mut start, mut tokens, mut began) = (Vec::new(), Vec::new(), 0, Instant::now());
        for (index, text) in texts.iter().enumerate() {
            let (head, (mut ids, shared)) =
                match self.readable(text).and_then(|head| Ok((head, self.prompted(head, way)?))) {
                    Ok(encoded) => encoded,
                    Err(error) => {
                        replies[index] = Reply::failed(error);
                        continue;
                    }
                };
            if !group.is_empty() && (tokens + ids.len() > engine.batch_tokens() || ids[..shared] != start) {
                run(engine, &start, std::mem::take(&mut group), began, &mut replies)?;
                (tokens, began) = (0, Instant::now());
            }
            let reply =
                Reply { prompt_tokens: ids.len(), truncated: head.len() < text.len(), ..Reply::default() };
            tokens += ids.len();
            start = ids.drain(..shared).collect();
            group.push((index, Generation::new(self, ids, head, reply, way.decoding)));
        }
        run(engine, &start, group, began, &mut replies)?;
        Ok(replies)
    }
}

fn run(
    engine: &mut dyn Engine,
    start: &[u32],
    mut group: Vec<(usize, Generation)>,
    began: Instant,
    replies: &mut [Reply],
) -> Result<()> {
    engine.begin(start)?;
    loop {
        let feeds: Vec<Vec<u32>> = group.iter_mut().map(|(_, generation)| generation.take_feed()).collect();
        if feeds.iter().all(Vec::is_empty) {
            break;
        }
        let running = group.iter_mut().zip(&feeds).filter(|(_, feed)| !feed.is_empty());
        for (((_, generation), _), logits) in running.zip(engine.forward(&feeds)?) {
            generation.advance(&logits, elapsed_ms(began));
        }
    }
    for (index, generation) in group {
        replies[index] = generation.finish(elapsed_ms(began));
    }
    Ok(())
}
