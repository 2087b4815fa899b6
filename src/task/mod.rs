//! The task layer: rows to ids, and logits to answers. Training and every runtime go through it, so they
//! cannot disagree.

pub mod bpe;
mod generation;
mod grammar;
pub mod metrics;
pub mod prompt;
pub mod schema;
pub mod statistics;
mod tokenizer;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use generation::Generation;
pub use prompt::Prompt;
pub use schema::Schema;
pub use tokenizer::Tokenizer;

use crate::data::{Answer, Row};
use crate::recipe::{Decoding, Format};

/// A model that continues sequences of tokens.
pub trait Engine {
    /// How many prompt tokens, padding included, may run side by side. With 0 each row runs alone, as a
    /// dynamically quantized graph must: its scales are taken over all that it is fed.
    fn batch_tokens(&self) -> usize {
        0
    }

    /// Forgets all sequences.
    fn reset(&mut self);

    /// Extends sequence `i` by `feeds[i]`, and returns the next token's logits for each feed that is not empty.
    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>>;

    /// The ids from the runtime's own tokenizer, if it has one. `stock` adds BOS and reads control tokens.
    fn tokenize(&self, _text: &str, _stock: bool) -> Option<Vec<u32>> {
        None
    }
}

/// With the tokenizer, all that it takes to put a text to a model and read its answer. Lengths are in tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    #[serde(flatten)]
    pub schema: Schema,
    /// `predict` uses the first.
    pub prompts: Vec<Prompt>,
    pub max_length: usize,
    pub max_answer: usize,
    /// Prompt and answer together.
    pub context: usize,
}

pub struct Task {
    pub spec: Spec,
    pub tokenizer: Tokenizer,
    labels: LabelTokens,
}

/// The tokens of each label where it starts an answer and, in a list, where it follows another.
#[derive(Default)]
struct LabelTokens {
    first: Vec<Vec<u32>>,
    further: Vec<Vec<u32>>,
    open: Vec<u32>,
    close: Vec<u32>,
}

/// A training sequence. The loss covers the ids from `answer_start` on, and the last of them is EOS.
pub struct Example {
    pub ids: Vec<u32>,
    pub answer_start: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// Absent exactly when there is an `error`.
    pub answer: Option<Answer>,
    pub error: Option<String>,
    pub output: String,
    /// The probability of each label given, among those that were allowed.
    pub scores: BTreeMap<String, f64>,
    /// The text was cut to `max_length`, or the answer was closed at `max_answer`.
    pub truncated: bool,
    pub prompt_tokens: usize,
    /// Tokens that the model chose, as against those that the constraint forced.
    pub chosen_tokens: usize,
    pub ttft_ms: Option<f64>,
    pub latency_ms: f64,
}

impl Spec {
    /// Sets the lengths from the longest training answer and the positions that the base has.
    pub fn fit(
        rows: &[Row],
        formats: &[Format],
        tokenizer: &Tokenizer,
        max_length: usize,
        positions: usize,
    ) -> Result<Self> {
        /// A text can take a few more tokens inside a prompt than alone.
        const SLACK: usize = 4;
        let (schema, prompts) =
            (Schema::learn(rows), formats.iter().copied().map(Prompt::new).collect::<Vec<_>>());
        let mut frame = 0;
        for prompt in &prompts {
            frame = frame.max(prompt.ids(tokenizer, "")?.len() + SLACK);
        }
        let room = positions.saturating_sub(frame);
        let mut longest = 0;
        for row in rows {
            longest = longest.max(answer_ids(&schema, tokenizer, row)?.len());
        }
        let max_answer = (2 * longest + 16).min(longest.max(room / 2)).min(room * 3 / 4);
        let max_length = max_length.min(room - max_answer);
        Ok(Self { schema, prompts, max_length, max_answer, context: frame + max_length + max_answer })
    }
}

pub fn answer_ids(schema: &Schema, tokenizer: &Tokenizer, row: &Row) -> Result<Vec<u32>> {
    let pieces = schema.spell(&row.text, &row.answer).into_iter().map(prompt::Piece::Text);
    prompt::join(pieces.chain([prompt::Piece::Control(tokenizer.eos)]).collect(), |piece| {
        tokenizer.encode(piece)
    })
}

impl Task {
    pub fn new(spec: Spec, tokenizer: Tokenizer) -> Result<Self> {
        ensure!(!spec.prompts.is_empty(), "the model has no prompt");
        let ended = |text: &str| Ok([tokenizer.encode(text)?, vec![tokenizer.eos]].concat());
        let items = |labels: &[String], first| -> Result<_> {
            labels.iter().map(|label| tokenizer.encode(&schema::list_item(label, first))).collect()
        };
        let labels = match &spec.schema {
            Schema::Label { labels } => LabelTokens {
                first: labels.iter().map(|label| ended(label)).collect::<Result<_>>()?,
                ..Default::default()
            },
            Schema::Labels { labels } => LabelTokens {
                first: items(labels, true)?,
                further: items(labels, false)?,
                open: tokenizer.encode("[")?,
                close: ended("]")?,
            },
            Schema::Fields { .. } => LabelTokens::default(),
        };
        Ok(Self { spec, tokenizer, labels })
    }

    /// What the model reads of a text. A label can be told from a long text's start, but fields cannot.
    pub fn readable<'a>(&self, text: &'a str) -> Result<&'a str> {
        let (limit, head) = (self.spec.max_length, self.tokenizer.head(text, self.spec.max_length)?);
        let whole = head.len() == text.len() || !matches!(self.spec.schema, Schema::Fields { .. });
        ensure!(whole, "the text is longer than the model's max_length of {limit} tokens");
        Ok(head)
    }

    /// Fails, with the reason, for a row that cannot be trained on.
    pub fn example(&self, row: &Row, prompt: &Prompt) -> Result<Example> {
        let mut ids = prompt.ids(&self.tokenizer, self.readable(&row.text)?)?;
        let (answer_start, answer) = (ids.len(), answer_ids(&self.spec.schema, &self.tokenizer, row)?);
        let room = self.spec.max_answer.min(self.spec.context.saturating_sub(answer_start));
        ensure!(
            answer.len() <= room,
            "the answer takes {} tokens, and the base has room for {room}",
            answer.len()
        );
        ids.extend(answer);
        Ok(Example { ids, answer_start })
    }

    /// One reply for each text, in order. A fault of one row is in its reply; a fault of the engine is the error.
    pub fn answer(
        &self,
        engine: &mut dyn Engine,
        texts: &[&str],
        prompt: &Prompt,
        decoding: Decoding,
    ) -> Result<Vec<Reply>> {
        let mut replies = vec![Reply::default(); texts.len()];
        let (mut group, mut longest, mut began) = (Vec::new(), 0, Instant::now());
        for (index, text) in texts.iter().enumerate() {
            let encoded = self.readable(text).and_then(|head| Ok((head, prompt.ids(&self.tokenizer, head)?)));
            match encoded {
                Err(error) => replies[index].error = Some(error.to_string()),
                Ok((head, ids)) => {
                    if !group.is_empty() && (group.len() + 1) * longest.max(ids.len()) > engine.batch_tokens()
                    {
                        run(engine, std::mem::take(&mut group), began, &mut replies)?;
                        (longest, began) = (0, Instant::now());
                    }
                    longest = longest.max(ids.len());
                    group.push((index, Generation::new(self, ids, head, head.len() < text.len(), decoding)));
                }
            }
        }
        run(engine, group, began, &mut replies)?;
        Ok(replies)
    }

    /// Fails if the engine has a tokenizer of its own and it gives other ids for this prompt than ours.
    pub fn check_tokens(&self, engine: &dyn Engine, text: &str, prompt: &Prompt) -> Result<()> {
        let Ok(text) = self.readable(text) else { return Ok(()) };
        let Some(mut theirs) = engine.tokenize(&prompt.render(text), true) else { return Ok(()) };
        if self.tokenizer.spells_control(text) {
            let plain = |piece: &str| Ok(engine.tokenize(piece, false).unwrap_or_default());
            theirs = prompt::join(prompt.pieces(&self.tokenizer, text), plain)?;
        }
        let ours = prompt.ids(&self.tokenizer, text)?;
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        ensure!(
            ours == theirs,
            "the runtime's tokenizer differs at token {same} of {text:?}: {theirs:?}, against {ours:?}"
        );
        Ok(())
    }
}

fn run(
    engine: &mut dyn Engine,
    mut group: Vec<(usize, Generation)>,
    began: Instant,
    replies: &mut [Reply],
) -> Result<()> {
    let elapsed_ms = || began.elapsed().as_secs_f64() * 1e3;
    engine.reset();
    loop {
        let feeds: Vec<Vec<u32>> = group.iter_mut().map(|(_, generation)| generation.take_feed()).collect();
        if feeds.iter().all(Vec::is_empty) {
            break;
        }
        let running = group.iter_mut().zip(&feeds).filter(|(_, feed)| !feed.is_empty());
        for (((_, generation), _), logits) in running.zip(engine.forward(&feeds)?) {
            generation.advance(&logits, elapsed_ms());
        }
    }
    for (index, generation) in group {
        replies[index] = generation.finish(elapsed_ms());
    }
    Ok(())
}

#[cfg(test)]
mod tests;
