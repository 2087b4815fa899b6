//! What every head provides. Training, every engine and every command go through this, so they cannot disagree.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::choices::{Decoding, LongTexts, PromptChoice, PromptFormat};
use crate::columns::Kind;
use crate::decode::completion::{Completion, CompletionRequest};
use crate::decode::options::DecodeOptions;
use crate::engine::Engine;
use crate::error::bad_input;
use crate::example::Example;
use crate::model::output::{Output, Reads};
use crate::prediction::Prediction;
use crate::row::Row;
use crate::schema::Schema;
use crate::score::calibration::softmax;
use crate::text::clean::Clean;
use crate::text::pieces;
use crate::text::prompt::Prompt;
use crate::text::tokenizer::Tokenizer;

/// What a new head is made from.
pub struct HeadOptions<'a> {
    pub schema: Schema,
    /// The training rows.
    pub rows: &'a [Row],
    pub formats: &'a [PromptChoice],
    pub reading: &'a Reading,
    /// Whether the weights are to be trained, so that they can learn to read in any way.
    pub trains: bool,
}

/// What a recipe says of how a text is read. What is absent is the head's to choose.
#[derive(Clone, Default, Serialize)]
pub struct Reading {
    pub max_length: Option<usize>,
    pub long_texts: Option<LongTexts>,
    pub clean: Option<Vec<Clean>>,
}

impl Reading {
    pub const USUAL_LENGTH: usize = 512;

    /// Before the base is known.
    pub fn lengths(&self) -> Lengths {
        Lengths { max_length: self.max_length.unwrap_or(Self::USUAL_LENGTH), max_answer: 0, context: 0 }
    }
}

/// In tokens.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lengths {
    /// Of the text that one pass reads.
    pub max_length: usize,
    /// Of a generated answer.
    pub max_answer: usize,
    /// Everything in one sequence together.
    pub context: usize,
}

/// A model whose weights are final, and the rows on which its head may settle what is left.
pub struct Validation<'a> {
    pub tokenizer: &'a Tokenizer,
    /// Costs a copy of the weights.
    pub load_engine: &'a dyn Fn() -> Box<dyn Engine>,
    pub rows: &'a [Row],
    /// The weights were trained elsewhere, so their conventions are not known.
    pub foreign_weights: bool,
    /// Whether [`Calibrated::bias_shifts`] would be applied.
    pub may_shift_bias: bool,
}

#[derive(Default)]
pub struct Calibrated {
    /// For the validation rows, if the head has made them.
    pub predictions: Option<Vec<Prediction>>,
    /// What to add to each class's bias, if anything.
    pub bias_shifts: Vec<f32>,
}

/// What is known of a head before there is one.
pub trait NewHead: TaskHead {
    const READS: Reads;
    /// The kinds of task that it answers.
    const KINDS: &[Kind];

    fn new(options: HeadOptions) -> Self;
}

pub trait TaskHead: Any + Send + Sync {
    fn schema(&self) -> &Schema;

    fn lengths(&self) -> Lengths;

    fn output(&self) -> Output;

    /// Sets the lengths from the training rows and the positions that the base has.
    fn fit_lengths(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()>;

    /// Works out whatever a manifest does not store. `Task::new` calls it before any of the methods below.
    fn prepare(&mut self, tokenizer: &Tokenizer) -> Result<()>;

    /// The name of each column of [`Prediction::logits`], and its class in an example's targets.
    fn classes(&self) -> Vec<(&str, u32)>;

    /// Fails, with the reason, for a row that cannot be trained on. `prompt` indexes [`Self::prompts`], if any.
    fn examples(&self, tokenizer: &Tokenizer, row: &Row, prompt: usize) -> Result<Vec<Example>>;

    /// One prediction for each text, in order. A fault of one row is in its prediction; a fault of the engine is
    /// the error.
    fn predict(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        texts: &[&str],
        options: DecodeOptions,
    ) -> Result<Vec<Prediction>>;

    /// `predict` uses the first.
    fn prompts(&self) -> &[Prompt] {
        &[]
    }

    /// What the model reads of a text. Fails for a text that must not be cut and does not fit.
    fn readable<'a>(&self, _tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        Ok(text.into())
    }

    /// The text without what the model has been told to pass over.
    fn cleaned<'a>(&self, text: &'a str) -> Cow<'a, str> {
        text.into()
    }

    /// Whether some of the text goes unread for its length.
    fn cuts(&self, tokenizer: &Tokenizer, text: &str) -> bool {
        self.readable(tokenizer, text).is_ok_and(|read| pieces::is_cut(&read, &self.cleaned(text)))
    }

    /// What a stock client must do to a text to read it as this head does, a sentence for each step.
    fn reading_steps(&self) -> Vec<String> {
        Vec::new()
    }

    /// How a port gets from the logits to the answer, a sentence for each step, where the head's settings decide that.
    fn decoding_steps(&self) -> Vec<String> {
        Vec::new()
    }

    /// The tokens that a trimmed vocabulary must keep for this row.
    fn tokens_in_use(&self, tokenizer: &Tokenizer, row: &Row) -> Result<BTreeSet<u32>> {
        let text = self.readable(tokenizer, &row.text)?;
        Ok(tokenizer.encode(&text)?.into_iter().chain(absent_value_ids(tokenizer, row, &text)?).collect())
    }

    /// The tokens that it must keep whatever the rows are.
    fn own_tokens(&self, _tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    /// One probability for each of [`Self::classes`].
    fn probabilities(&self, logits: &[f32], temperature: f64) -> Vec<f64> {
        softmax(logits, temperature)
    }

    /// The score of each of the schema's labels, for a text that has been predicted.
    fn label_scores(
        &self,
        _tokenizer: &Tokenizer,
        _engine: &mut dyn Engine,
        _text: &str,
        _prediction: &Prediction,
    ) -> Result<Vec<f64>> {
        Err(no_labels_to_rank())
    }

    /// The answer as text, for the OpenAI interface.
    fn complete(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        request: CompletionRequest,
    ) -> Result<Completion> {
        let prediction = self.predict(tokenizer, engine, &[request.text], request.options)?.remove(0);
        request.answer_with(prediction)
    }

    /// Whether its logits are one set of labels, tags or tokens, as those of a checkpoint from elsewhere are.
    fn is_stock(&self) -> bool {
        true
    }

    /// Takes the classes of a checkpoint's own head, in its order, in place of those that the rows gave.
    fn adopt_classes(&mut self, _classes: &[String]) {}

    /// Takes over the conventions of the trained model whose weights this one starts from.
    fn inherit(&mut self, _parent: &dyn TaskHead) {}

    fn calibrate(&mut self, _validation: Validation) -> Result<Calibrated> {
        Ok(Calibrated::default())
    }

    /// As [`Self::calibrate`], from each row's logits, for a head that has one set of them a text.
    fn calibrate_on_logits(&mut self, _rows: &[Row], _logits: Vec<Vec<f32>>) -> Vec<Prediction> {
        Vec::new()
    }

    /// What the logits are divided by, where the head has fitted that.
    fn temperature(&self) -> Option<f64> {
        None
    }

    /// For weights that have been divided by the temperature.
    fn fold_temperature(&mut self) {}

    /// The score below which no label or value is given.
    fn abstain(&self) -> Option<f64> {
        None
    }

    fn set_abstain(&mut self, _least: Option<f64>) {}
}

impl dyn TaskHead {
    pub fn generates(&self) -> bool {
        !self.prompts().is_empty()
    }

    /// How many prompt formats a text can be put in. A head without prompts has one.
    pub fn formats(&self) -> usize {
        self.prompts().len().max(1)
    }

    /// Every prompt format with `decoding`, and then with the other. `predict` uses the first.
    pub fn variants(&self, decoding: Decoding) -> Vec<DecodeOptions> {
        if !self.generates() {
            return vec![DecodeOptions::FIRST];
        }
        let other = if decoding == Decoding::Free { Decoding::Constrained } else { Decoding::Free };
        let with = |decoding| (0..self.formats()).map(move |prompt| DecodeOptions { prompt, decoding });
        with(decoding).chain(with(other)).collect()
    }

    /// The format and decoding that `options` name, where the head has such things.
    pub fn variant(&self, options: DecodeOptions) -> Option<(PromptFormat, Decoding)> {
        self.prompts().get(options.prompt).map(|prompt| (prompt.format, options.decoding))
    }
}

impl Lengths {
    /// Cut to a base's `positions`, of which `frame` go around the text and `max_answer` follow it.
    pub fn fitted(self, positions: usize, frame: usize, max_answer: usize) -> Result<Self> {
        let max_length = self.max_length.min(positions.saturating_sub(frame + max_answer));
        if max_length == 0 {
            let message = format!("the base's {positions} positions leave no room for a text");
            return Err(bad_input(message, "choose another base"));
        }
        Ok(Self { max_length, max_answer, context: frame + max_length + max_answer })
    }
}

/// The ids of a row's values that do not stand in `text`.
pub fn absent_value_ids(tokenizer: &Tokenizer, row: &Row, text: &str) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for (_, value) in row.answer.items_outside(text) {
        if !value.is_empty() {
            ids.extend(tokenizer.encode(&format!(" {value}"))?);
        }
    }
    Ok(ids)
}

pub fn no_labels_to_rank() -> anyhow::Error {
    bad_input("an extractor has no labels to rank", "leave out `top`")
}
