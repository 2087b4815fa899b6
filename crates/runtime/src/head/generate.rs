//! The `generate` head: a prompt in, and the answer written token by token.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use web_time::Instant;

use super::interface::{HeadOptions, Lengths, NewHead, TaskHead, absent_value_ids, no_labels_to_rank};
use crate::choices::Decoding;
use crate::columns::Kind;
use crate::decode::answer_tokens::{AnswerTokens, answer_ids};
use crate::decode::completion::{Completion, CompletionRequest};
use crate::decode::generation::{Constraint, Generation, has_label_tokens, probability_among};
use crate::decode::options::DecodeOptions;
use crate::engine::Engine;
use crate::example::{Example, Target};
use crate::model::output::{Output, Reads};
use crate::prediction::{Prediction, elapsed_ms};
use crate::row::Row;
use crate::schema::Schema;
use crate::text::pieces;
use crate::text::prompt::Prompt;
use crate::text::tokenizer::Tokenizer;

/// A text can take a few more tokens inside a prompt than alone.
const PROMPT_SLACK: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generator {
    #[serde(flatten)]
    schema: Schema,
    prompts: Vec<Prompt>,
    #[serde(flatten)]
    lengths: Lengths,
    /// The score below which no label is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    abstain: Option<f64>,
    #[serde(skip)]
    answer_tokens: AnswerTokens,
    /// For each prompt, the ids that come before the text.
    #[serde(skip)]
    prefixes: Vec<Vec<u32>>,
}

/// A text in its prompt.
struct Prompted<'a> {
    /// What is read of the text.
    text: Cow<'a, str>,
    ids: Vec<u32>,
    /// How many of the first ids are the prompt's fixed start, which an engine computes once.
    shared: usize,
}

/// Generations that run side by side, after the same prefix.
struct Batch<'a> {
    prefix: Vec<u32>,
    /// Each with the number of its text.
    generations: Vec<(usize, Generation<'a>)>,
    tokens: usize,
    began: Instant,
}

impl NewHead for Generator {
    const READS: Reads = Reads::NextToken;
    const KINDS: &[Kind] = &[Kind::Classify, Kind::Extract];

    fn new(options: HeadOptions) -> Self {
        Self {
            schema: options.schema,
            prompts: Prompt::all(options.formats),
            lengths: options.reading.lengths(),
            abstain: None,
            answer_tokens: AnswerTokens::default(),
            prefixes: Vec::new(),
        }
    }
}

impl Generator {
    fn has_label_tokens(&self) -> bool {
        has_label_tokens(&self.schema, &self.answer_tokens)
    }

    fn prompted<'a>(
        &self,
        tokenizer: &Tokenizer,
        text: &'a str,
        options: DecodeOptions,
    ) -> Result<Prompted<'a>> {
        let text = self.readable(tokenizer, text)?;
        let prompt = self.prompts.get(options.prompt).context("the bundle has no such prompt")?;
        let ids = prompt.ids(tokenizer, &text)?;
        let shared = match options.decoding {
            // A stock client feeds the prompt whole, and in int8 that gives slightly other numbers.
            Decoding::Free => 0,
            // A text can run into the last token of the prefix.
            Decoding::Constrained => {
                ids.iter().zip(&self.prefixes[options.prompt]).take_while(|(a, b)| a == b).count()
            }
        };
        Ok(Prompted { text, ids, shared })
    }

    /// How many tokens an answer may take after a prompt of this length.
    fn room(&self, prompt_tokens: usize) -> usize {
        self.lengths.max_answer.min(self.lengths.context.saturating_sub(prompt_tokens))
    }

    fn generation<'a>(
        &'a self,
        tokenizer: &'a Tokenizer,
        prompted: &Prompted,
        truncated: bool,
        decoding: Decoding,
    ) -> Generation<'a> {
        let constraint = Constraint {
            tokenizer,
            schema: &self.schema,
            tokens: &self.answer_tokens,
            abstain: self.abstain,
            room: self.room(prompted.ids.len()),
            decoding,
        };
        let prediction = Prediction { prompt_tokens: prompted.ids.len(), truncated, ..Prediction::default() };
        Generation::new(constraint, prompted.ids[prompted.shared..].to_vec(), &prompted.text, prediction)
    }

    /// Each label's probability under the constraint, where labels take several tokens: one pass for each fork.
    fn label_probabilities(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        text: &str,
    ) -> Result<Vec<f64>> {
        let prompted = self.prompted(tokenizer, text, DecodeOptions::FIRST)?;
        let (prefix, rest) = prompted.ids.split_at(prompted.shared);
        let labels = &self.answer_tokens.first;
        let mut forks: BTreeMap<&[u32], BTreeMap<u32, f64>> = BTreeMap::new();
        for ids in labels {
            for (at, id) in ids.iter().enumerate() {
                forks.entry(&ids[..at]).or_default().insert(*id, 1.0);
            }
        }
        for (written, next) in forks.iter_mut().filter(|(_, next)| next.len() > 1) {
            engine.begin(prefix)?;
            let logits = engine.forward(&[[rest, written].concat()])?.concat();
            let allowed: Vec<u32> = next.keys().copied().collect();
            for (id, probability) in next {
                *probability = probability_among(&logits, allowed.iter().copied(), *id);
            }
        }
        let probability = |ids: &Vec<u32>| (0..ids.len()).map(|at| forks[&ids[..at]][&ids[at]]).product();
        Ok(labels.iter().map(probability).collect())
    }
}

impl Batch<'_> {
    fn new() -> Self {
        Self { prefix: Vec::new(), generations: Vec::new(), tokens: 0, began: Instant::now() }
    }

    fn run(mut self, engine: &mut dyn Engine, predictions: &mut [Prediction]) -> Result<()> {
        engine.begin(&self.prefix)?;
        loop {
            let feeds: Vec<Vec<u32>> =
                self.generations.iter_mut().map(|(_, generation)| generation.take_feed()).collect();
            if feeds.iter().all(Vec::is_empty) {
                break;
            }
            let running = self.generations.iter_mut().zip(&feeds).filter(|(_, feed)| !feed.is_empty());
            for (((_, generation), _), logits) in running.zip(engine.forward(&feeds)?) {
                generation.advance(&logits, elapsed_ms(self.began));
            }
        }
        for (index, generation) in self.generations {
            predictions[index] = generation.finish(elapsed_ms(self.began));
        }
        Ok(())
    }
}

impl TaskHead for Generator {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn lengths(&self) -> Lengths {
        self.lengths
    }

    fn output(&self) -> Output {
        Output::next_token()
    }

    fn fit_lengths(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()> {
        let mut frame = tokenizer.framed(&[]).len();
        for prompt in &self.prompts {
            frame = frame.max(prompt.ids(tokenizer, "")?.len() + PROMPT_SLACK);
        }
        let mut longest = 0;
        for row in rows {
            longest = longest.max(answer_ids(&self.schema, tokenizer, row)?.len());
        }
        let room = positions.saturating_sub(frame);
        let max_answer = (2 * longest + 16).min(longest.max(room / 2)).min(room * 3 / 4);
        self.lengths = self.lengths.fitted(positions, frame, max_answer)?;
        Ok(())
    }

    fn prepare(&mut self, tokenizer: &Tokenizer) -> Result<()> {
        ensure!(!self.prompts.is_empty(), "a generator needs a prompt");
        self.answer_tokens = AnswerTokens::new(&self.schema, tokenizer)?;
        self.prompts.iter().try_for_each(|prompt| prompt.check(tokenizer))?;
        self.prefixes = self.prompts.iter().map(|prompt| prompt.start(tokenizer)).collect::<Result<_>>()?;
        Ok(())
    }

    /// A generator has classes only if one token tells its labels apart.
    fn classes(&self) -> Vec<(&str, u32)> {
        if !self.has_label_tokens() {
            return Vec::new();
        }
        self.schema.names().into_iter().zip(self.answer_tokens.first.iter().map(|ids| ids[0])).collect()
    }

    /// Every token of the answer is a target, and the last of them is EOS.
    fn examples(&self, tokenizer: &Tokenizer, row: &Row, prompt: usize) -> Result<Vec<Example>> {
        let options = DecodeOptions { prompt, ..DecodeOptions::FIRST };
        let Prompted { mut ids, shared, .. } = self.prompted(tokenizer, &row.text, options)?;
        let answer = answer_ids(&self.schema, tokenizer, row)?;
        let room = self.room(ids.len());
        ensure!(
            answer.len() <= room,
            "the answer takes {} tokens, and the base has room for {room}",
            answer.len()
        );
        let target = |(at, id): (usize, &u32)| Target {
            position: Some(ids.len() - 1 + at),
            among: None,
            classes: vec![(*id, 1.0)],
            about: (at == 0 && self.has_label_tokens()).then_some(0),
        };
        let targets = answer.iter().enumerate().map(target).collect();
        ids.extend(&answer[..answer.len() - 1]);
        Ok(vec![Example { ids, shared, targets }])
    }

    fn predict(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        texts: &[&str],
        options: DecodeOptions,
    ) -> Result<Vec<Prediction>> {
        let mut predictions = vec![Prediction::default(); texts.len()];
        let mut batch = Batch::new();
        for (index, text) in texts.iter().enumerate() {
            let prompted = match self.prompted(tokenizer, text, options) {
                Ok(prompted) => prompted,
                Err(error) => {
                    predictions[index] = Prediction::failed(error);
                    continue;
                }
            };
            let prefix = &prompted.ids[..prompted.shared];
            let fits = batch.tokens + prompted.ids.len() <= engine.batch_tokens() && prefix == batch.prefix;
            if !fits && !batch.generations.is_empty() {
                batch.run(engine, &mut predictions)?;
                batch = Batch::new();
            }
            let truncated = pieces::is_cut(&prompted.text, text);
            batch.prefix = prefix.to_vec();
            batch.tokens += prompted.ids.len();
            batch
                .generations
                .push((index, self.generation(tokenizer, &prompted, truncated, options.decoding)));
        }
        batch.run(engine, &mut predictions)?;
        Ok(predictions)
    }

    fn prompts(&self) -> &[Prompt] {
        &self.prompts
    }

    /// A label can be told from a long text's start, but fields cannot.
    fn readable<'a>(&self, tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        let limit = self.lengths.max_length;
        let start = tokenizer.truncate(text, limit)?;
        let may_be_cut = !matches!(self.schema, Schema::Fields { .. });
        ensure!(
            may_be_cut || start.len() == text.len(),
            "the text is longer than the model's max_length of {limit} tokens"
        );
        Ok(start)
    }

    fn tokens_in_use(&self, tokenizer: &Tokenizer, row: &Row) -> Result<BTreeSet<u32>> {
        let text = tokenizer.truncate(&row.text, self.lengths.max_length)?;
        let mut used = BTreeSet::from_iter(absent_value_ids(tokenizer, row, &text)?);
        for prompt in &self.prompts {
            used.extend(prompt.ids(tokenizer, &text)?);
        }
        Ok(used)
    }

    fn own_tokens(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for phrase in self.schema.phrases() {
            ids.extend(tokenizer.phrase(&phrase)?);
        }
        Ok(ids)
    }

    fn label_scores(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        text: &str,
        prediction: &Prediction,
    ) -> Result<Vec<f64>> {
        match (&self.schema, prediction.logits.first()) {
            (Schema::Fields { .. } | Schema::Record { .. }, _) => Err(no_labels_to_rank()),
            (_, Some((_, logits))) => Ok(self.probabilities(logits, 1.0)),
            (Schema::Label { .. }, None) => self.label_probabilities(tokenizer, engine, text),
            (Schema::Labels { labels }, None) => {
                Ok(labels.iter().map(|label| prediction.scores.get(label).copied().unwrap_or(0.0)).collect())
            }
        }
    }

    fn complete(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        request: CompletionRequest,
    ) -> Result<Completion> {
        let prompted = self.prompted(tokenizer, request.text, request.options)?;
        engine.begin(&prompted.ids[..prompted.shared])?;
        let generation = self.generation(tokenizer, &prompted, false, request.options.decoding);
        request.sample(generation, engine)
    }

    fn abstain(&self) -> Option<f64> {
        self.abstain
    }

    fn set_abstain(&mut self, least: Option<f64>) {
        self.abstain = least;
    }
}
