//! The `label` head: one label or several from one pass.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use web_time::Instant;

use super::interface::{Calibrated, HeadOptions, Lengths, NewHead, TaskHead, Validation};
use crate::columns::Kind;
use crate::decode::options::DecodeOptions;
use crate::engine::{Engine, score_windows};
use crate::example::{Example, Target};
use crate::model::output::{Loss, Output, Reads};
use crate::prediction::Prediction;
use crate::row::{Answer, Row};
use crate::schema::Schema;
use crate::score::calibration::{Outcomes, sigmoid, softmax};
use crate::score::metrics::main_score;
use crate::text::pieces;
use crate::text::tokenizer::Tokenizer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {
    #[serde(flatten)]
    schema: Schema,
    #[serde(flatten)]
    lengths: Lengths,
    /// The logits are divided by this.
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    /// With several labels, the score from which each is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    thresholds: Vec<f64>,
    /// The score below which no label is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    abstain: Option<f64>,
    /// Each class whose label an earlier one has too, and that one. A checkpoint's labels can be renamed so.
    #[serde(skip)]
    aliases: Vec<(usize, usize)>,
}

/// What the model reads of a text.
struct Window {
    ids: Vec<u32>,
    truncated: bool,
}

impl NewHead for Classifier {
    const READS: Reads = Reads::Pooled;
    const KINDS: &[Kind] = &[Kind::Classify];

    fn new(options: HeadOptions) -> Self {
        Self {
            schema: options.schema,
            lengths: Lengths::up_to(options.max_length),
            temperature: None,
            thresholds: Vec::new(),
            abstain: None,
            aliases: Vec::new(),
        }
    }
}

impl Classifier {
    fn loss(&self) -> Loss {
        if matches!(self.schema, Schema::Labels { .. }) { Loss::Sigmoid } else { Loss::Softmax }
    }

    fn window(&self, tokenizer: &Tokenizer, text: &str) -> Result<Window> {
        let start = self.readable(tokenizer, text)?;
        let mut ids = tokenizer.encode(&start)?;
        ids.truncate(self.lengths.max_length);
        let ids = tokenizer.framed(&ids);
        ensure!(!ids.is_empty(), "the text is empty");
        Ok(Window { ids, truncated: pieces::is_cut(&start, text) })
    }

    fn scores(&self, logits: &[f32]) -> Vec<f64> {
        self.probabilities(logits, self.temperature.unwrap_or(1.0))
    }

    pub(super) fn decide(&self, logits: Vec<f32>) -> Prediction {
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Prediction::failed("the model's output is not finite");
        }
        let names = self.schema.names();
        let scores = self.scores(&logits);
        let mut prediction = Prediction { logits: vec![(0, logits)], ..Prediction::default() };
        if self.loss() == Loss::Sigmoid {
            for (class, score) in scores.iter().enumerate() {
                if *score >= self.thresholds.get(class).copied().unwrap_or(0.5) {
                    prediction.scores.insert(names[class].into(), *score);
                }
            }
            prediction.confidence = scores.iter().map(|score| score.max(1.0 - score)).reduce(f64::min);
            prediction.answer = Some(Answer::Labels(prediction.scores.keys().cloned().collect()));
        } else {
            let best = (0..names.len()).rev().max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0);
            prediction.abstained = self.abstain.is_some_and(|least| scores[best] < least);
            prediction.scores.insert(names[best].into(), scores[best]);
            prediction.confidence = Some(scores[best]);
            prediction.answer = Some(Answer::Label(names[best].into()));
        }
        prediction
    }

    /// The rows that were answered.
    fn outcomes<'a>(&'a self, rows: &[Row], predictions: &'a [Prediction]) -> Outcomes<'a> {
        let names = self.schema.names();
        let mut outcomes = Outcomes {
            classes: names.len(),
            loss: self.loss(),
            truths: Vec::new(),
            logits: Vec::new(),
            probabilities: Box::new(|logits, temperature| self.probabilities(logits, temperature)),
        };
        for (row, prediction) in rows.iter().zip(predictions) {
            let Some((_, logits)) = prediction.logits.first() else { continue };
            let items = row.answer.items();
            let mut truth: Vec<bool> =
                names.iter().map(|name| items.iter().any(|(label, _)| label == name)).collect();
            for (alias, _) in &self.aliases {
                truth[*alias] = false;
            }
            outcomes.truths.push(truth);
            outcomes.logits.push(logits);
        }
        outcomes
    }

    pub(super) fn bias_shifts(&self, rows: &[Row], predictions: &[Prediction]) -> Vec<f32> {
        self.outcomes(rows, predictions).bias_shifts()
    }

    /// Sets the temperature, and with several labels the thresholds.
    pub(super) fn fit_scores(&mut self, rows: &[Row], predictions: &[Prediction]) {
        let outcomes = self.outcomes(rows, predictions);
        let temperature = outcomes.temperature();
        let thresholds = match self.loss() {
            Loss::Sigmoid => outcomes.thresholds(temperature),
            Loss::Softmax => Vec::new(),
        };
        drop(outcomes);
        self.temperature = Some(temperature);
        self.thresholds = thresholds;
    }
}

impl TaskHead for Classifier {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn lengths(&self) -> Lengths {
        self.lengths
    }

    fn output(&self) -> Output {
        Output::pooled(self.schema.names().into_iter().map(str::to_owned).collect(), self.loss())
    }

    fn fit_lengths(&mut self, tokenizer: &Tokenizer, _: &[Row], positions: usize) -> Result<()> {
        self.lengths = self.lengths.fitted(positions, tokenizer.framed(&[]).len(), 0)?;
        Ok(())
    }

    fn prepare(&mut self, _: &Tokenizer) -> Result<()> {
        let mut firsts = HashMap::new();
        self.aliases.clear();
        for (class, name) in self.schema.names().into_iter().enumerate() {
            let first = *firsts.entry(name).or_insert(class);
            if first != class {
                self.aliases.push((class, first));
            }
        }
        Ok(())
    }

    fn classes(&self) -> Vec<(&str, u32)> {
        self.schema.names().into_iter().zip(0..).collect()
    }

    fn examples(&self, tokenizer: &Tokenizer, row: &Row, _: usize) -> Result<Vec<Example>> {
        let names = self.schema.names();
        let mut classes = Vec::new();
        for (label, _) in row.answer.items() {
            let class = names.iter().position(|name| *name == label);
            let class = class.with_context(|| format!("the model has no label `{label}`"))?;
            classes.push((class as u32, 1.0));
        }
        let ids = self.window(tokenizer, &row.text)?.ids;
        let target = Target { position: 0, classes, about: Some(0) };
        Ok(vec![Example { ids, shared: 0, targets: vec![target] }])
    }

    fn predict(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        texts: &[&str],
        _: DecodeOptions,
    ) -> Result<Vec<Prediction>> {
        let began = Instant::now();
        let windows: Vec<Result<Window>> = texts.iter().map(|text| self.window(tokenizer, text)).collect();
        let ids: Vec<&[u32]> = windows.iter().flatten().map(|window| window.ids.as_slice()).collect();
        let mut logits = score_windows(engine, &ids, Self::READS, self.schema.names().len())?.into_iter();
        let mut predictions = Vec::new();
        for window in windows {
            predictions.push(match window {
                Ok(Window { ids, truncated }) => {
                    let decided = self.decide(logits.next().unwrap_or_default());
                    Prediction { prompt_tokens: ids.len(), truncated, ..decided }.answered_at_once(began)
                }
                Err(error) => Prediction::failed(error),
            });
        }
        Ok(predictions)
    }

    /// A label can be told from a long text's start.
    fn readable<'a>(&self, tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        tokenizer.truncate(text, self.lengths.max_length)
    }

    /// With several labels each stands alone; otherwise they sum to 1. An alias gives its share to the first class
    /// of its name.
    fn probabilities(&self, logits: &[f32], temperature: f64) -> Vec<f64> {
        let mut scores = match self.loss() {
            Loss::Sigmoid => sigmoid(logits, temperature),
            Loss::Softmax => softmax(logits, temperature),
        };
        for &(alias, first) in &self.aliases {
            let own = std::mem::take(&mut scores[alias]);
            scores[first] = match self.loss() {
                Loss::Sigmoid => scores[first].max(own),
                Loss::Softmax => scores[first] + own,
            };
        }
        scores
    }

    fn label_scores(
        &self,
        _: &Tokenizer,
        _: &mut dyn Engine,
        _: &str,
        prediction: &Prediction,
    ) -> Result<Vec<f64>> {
        let (_, logits) = prediction.logits.first().context("the prediction has no logits")?;
        Ok(self.scores(logits))
    }

    fn adopt_classes(&mut self, classes: &[String]) {
        if let Schema::Label { labels } | Schema::Labels { labels } = &mut self.schema {
            *labels = classes.to_vec();
        }
    }

    fn calibrate(&mut self, validation: Validation) -> Result<Calibrated> {
        let Validation { tokenizer, load_engine, rows, may_shift_bias, .. } = validation;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let mut predictions =
            self.predict(tokenizer, load_engine().as_mut(), &texts, DecodeOptions::FIRST)?;
        let mut bias_shifts = Vec::new();
        // Several labels have their thresholds instead.
        if may_shift_bias && self.loss() == Loss::Softmax {
            bias_shifts = self.bias_shifts(rows, &predictions);
            for (_, logits) in predictions.iter_mut().flat_map(|prediction| &mut prediction.logits) {
                for (logit, shift) in logits.iter_mut().zip(&bias_shifts) {
                    *logit += shift;
                }
            }
        }
        self.fit_scores(rows, &predictions);
        for prediction in &mut predictions {
            *prediction = prediction.logits.pop().map(|(_, logits)| self.decide(logits)).unwrap_or_default();
        }
        Ok(Calibrated { score: Some(main_score(rows, &predictions)), bias_shifts })
    }

    fn temperature(&self) -> Option<f64> {
        self.temperature
    }

    fn abstain(&self) -> Option<f64> {
        self.abstain
    }

    fn set_abstain(&mut self, least: Option<f64>) {
        self.abstain = least;
    }
}
