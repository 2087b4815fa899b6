//! The task layer: rows to ids, and logits to answers. Training and every runtime go through it, so they
//! cannot disagree. `generating`, `labelling` and `tagging` each hold one head.

mod answer_tokens;
mod completion;
mod confidence;
mod draft;
pub mod gbnf;
mod generating;
mod generation;
mod grammar;
mod labelling;
pub mod metrics;
pub mod places;
pub mod prompt;
mod reply;
mod sampling;
pub mod schema;
mod spec;
pub mod statistics;
mod tagging;
mod tags;
mod tokenizer;
pub mod vocab;

use anyhow::{Result, ensure};

use answer_tokens::AnswerTokens;
pub use completion::Completion;
pub use prompt::Prompt;
pub use reply::{Reply, elapsed_ms};
pub use sampling::Sampling;
pub use schema::Schema;
pub use spec::{Spec, Way};
pub use tags::{Tag, tag_names};
pub use tokenizer::Tokenizer;
pub use vocab::Vocab;

use crate::data::Row;
use crate::error::bad_input;
use crate::recipe::Head;

/// A model that turns token ids into logits.
pub trait Engine {
    /// How many tokens may run side by side. With 0 each row runs alone, as a dynamically quantized graph
    /// must: its scales are taken over all that it is fed.
    fn batch_tokens(&self) -> usize {
        0
    }

    /// Forgets all sequences. The next ones follow `start`, which is computed only if it differs from the last.
    fn begin(&mut self, start: &[u32]) -> Result<()>;

    /// Extends sequence `i` by `feeds[i]`, and returns the next token's logits for each feed that is not empty.
    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>>;

    /// For each window, a label head's logits, or a tag head's for one token after another.
    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>>;

    /// The ids from the runtime's own tokenizer, if it has one. `stock` frames the text and reads control tokens.
    fn tokenize(&self, _text: &str, _stock: bool) -> Option<Vec<u32>> {
        None
    }
}

pub struct Task {
    pub spec: Spec,
    pub tokenizer: Tokenizer,
    answer_tokens: AnswerTokens,
    /// For each prompt, the ids that come before the text.
    starts: Vec<Vec<u32>>,
    tags: Vec<Tag>,
    /// Each class whose label an earlier one has too, and that one. A checkpoint's labels can be renamed so.
    namesakes: Vec<(usize, usize)>,
}

/// A training sequence.
#[derive(Clone)]
pub struct Example {
    pub ids: Vec<u32>,
    /// How many of the first ids are the prompt's own, and the same in other examples.
    pub shared: usize,
    pub targets: Vec<Target>,
}

#[derive(Clone)]
pub struct Target {
    /// The place in `ids` whose output this is. A label head has its own rule.
    pub place: usize,
    /// The right classes, and their weights.
    pub classes: Vec<(u32, f32)>,
    /// Where this is a choice among [`Task::classes`]: the byte of the text that it is about, or 0 for the whole.
    pub about: Option<usize>,
}

impl Task {
    pub fn new(spec: Spec, tokenizer: Tokenizer) -> Result<Self> {
        let generates = spec.head == Head::Generate;
        ensure!(spec.prompts.is_empty() != generates, "a generator has prompts, and no other head has");
        let answer_tokens = generates.then(|| AnswerTokens::new(&spec.schema, &tokenizer)).transpose()?;
        Ok(Self {
            starts: spec.prompts.iter().map(|prompt| prompt.start(&tokenizer)).collect::<Result<_>>()?,
            tags: Tag::parse_all(&spec.tags, spec.inside_opens),
            namesakes: labelling::namesakes(&spec.schema),
            answer_tokens: answer_tokens.unwrap_or_default(),
            spec,
            tokenizer,
        })
    }

    /// What the model reads of a text. A label can be told from a long text's start, but fields cannot.
    pub fn readable<'a>(&self, text: &'a str) -> Result<&'a str> {
        if self.spec.head == Head::Spans {
            return Ok(text);
        }
        let (limit, head) = (self.spec.max_length, self.tokenizer.head(text, self.spec.max_length)?);
        let whole = head.len() == text.len() || !matches!(self.spec.schema, Schema::Fields { .. });
        ensure!(whole, "the text is longer than the model's max_length of {limit} tokens");
        Ok(head)
    }

    /// The name of each of [`Reply::logits`]' columns, and its class in a [`Target`]. A generator has them only
    /// if one token tells its labels apart.
    pub fn classes(&self) -> Vec<(&str, u32)> {
        let first = &self.answer_tokens.first;
        match self.spec.head {
            Head::Label => self.spec.schema.names().into_iter().zip(0..).collect(),
            Head::Spans => self.spec.tags.iter().map(String::as_str).zip(0..).collect(),
            Head::Generate if self.has_label_tokens() => {
                self.spec.schema.names().into_iter().zip(first.iter().map(|ids| ids[0])).collect()
            }
            Head::Generate => Vec::new(),
        }
    }

    fn has_label_tokens(&self) -> bool {
        matches!(self.spec.schema, Schema::Label { .. })
            && self.answer_tokens.first.iter().all(|ids| ids.len() == 2)
    }

    /// Fails, with the reason, for a row that cannot be trained on. Only a generator has prompts.
    pub fn examples(&self, row: &Row, prompt: usize) -> Result<Vec<Example>> {
        match self.spec.head {
            Head::Generate => Ok(vec![self.generating_example(row, prompt)?]),
            Head::Label => Ok(vec![self.labelling_example(row)?]),
            Head::Spans => self.tagging_examples(row),
        }
    }

    /// One reply for each text, in order. A fault of one row is in its reply; a fault of the engine is the error.
    pub fn answer(&self, engine: &mut dyn Engine, texts: &[&str], way: Way) -> Result<Vec<Reply>> {
        match self.spec.head {
            Head::Generate => self.generate(engine, texts, way),
            Head::Label => self.label(engine, texts),
            Head::Spans => self.tag(engine, texts),
        }
    }

    /// Every label with its score, the best first.
    pub fn ranked_labels(
        &self,
        engine: &mut dyn Engine,
        text: &str,
        reply: &Reply,
    ) -> Result<Vec<(&str, f64)>> {
        let scores = match (&self.spec.schema, reply.logits.first()) {
            (Schema::Fields { .. }, _) => {
                return Err(bad_input("an extractor has no labels to rank", "leave out `top`"));
            }
            (_, Some((_, logits))) => self.probabilities(logits, self.spec.temperature.unwrap_or(1.0)),
            (Schema::Label { .. }, None) => self.label_probabilities(engine, text)?,
            (Schema::Labels { labels }, None) => {
                labels.iter().map(|label| reply.scores.get(label).copied().unwrap_or(0.0)).collect()
            }
        };
        let mut ranked: Vec<(&str, f64)> =
            self.spec.schema.names().into_iter().zip(scores).filter(|(_, score)| *score > 0.0).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked)
    }

    /// Runs windows in as few passes as the engine allows.
    fn score(&self, engine: &mut dyn Engine, windows: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let (mut scores, mut rest) = (Vec::new(), windows);
        while !rest.is_empty() {
            let totals = rest
                .iter()
                .scan(0, |total, ids| Some(std::mem::replace(total, *total + ids.len()) + ids.len()));
            let pass;
            (pass, rest) =
                rest.split_at(totals.take_while(|total| *total <= engine.batch_tokens()).count().max(1));
            scores.extend(engine.score(&pass.iter().map(Vec::as_slice).collect::<Vec<_>>())?);
        }
        let classes =
            if self.spec.head == Head::Spans { self.tags.len() } else { self.spec.schema.names().len() };
        let rows = |ids: &Vec<u32>| if self.spec.head == Head::Spans { ids.len() } else { 1 };
        let fits = scores.iter().map(Vec::len).eq(windows.iter().map(|ids| rows(ids) * classes));
        ensure!(fits, "the model's output does not fit the manifest's {classes} classes");
        Ok(scores)
    }

    /// Fails if the engine has a tokenizer of its own and it gives other ids for this text than ours.
    pub fn check_tokens(&self, engine: &dyn Engine, text: &str, prompt: usize) -> Result<()> {
        let (Ok(text), tokenizer) = (self.readable(text), &self.tokenizer) else { return Ok(()) };
        let plain = |piece: &str| engine.tokenize(piece, false).unwrap_or_default();
        let prompt = self.spec.prompts.get(prompt);
        let Some(stock) = engine.tokenize(&prompt.map_or(text.into(), |prompt| prompt.render(text)), true)
        else {
            return Ok(());
        };
        let (ours, theirs) = match (prompt, tokenizer.spells_control(text)) {
            (Some(prompt), false) => (prompt.ids(tokenizer, text)?, stock),
            (Some(prompt), true) => {
                (prompt.ids(tokenizer, text)?, prompt.join(tokenizer, text, |piece| Ok(plain(piece)))?)
            }
            (None, false) => (tokenizer.framed(&tokenizer.encode(text)?), stock),
            (None, true) => (tokenizer.encode(text)?, plain(text)),
        };
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        ensure!(
            ours == theirs,
            "the runtime's tokenizer differs at token {same} of {text:?}: {theirs:?}, against {ours:?}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests;
