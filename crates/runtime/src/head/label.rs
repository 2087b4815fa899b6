//! The `label` head: one label or several from one pass.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use web_time::Instant;

use super::excerpt::{Excerpt, Excerpts};
use super::interface::{Calibrated, HeadOptions, Lengths, NewHead, TaskHead, Validation};
use crate::choices::LongTexts;
use crate::columns::Kind;
use crate::decode::options::DecodeOptions;
use crate::engine::{Engine, score_windows};
use crate::example::{Example, Target};
use crate::model::output::{Loss, Output, Reads};
use crate::prediction::Prediction;
use crate::row::{Answer, Row};
use crate::schema::Schema;
use crate::score::calibration::{Outcomes, sigmoid, softmax};
use crate::score::statistics::is_clearly_lower;
use crate::text::tokenizer::Tokenizer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {
    #[serde(flatten)]
    schema: Schema,
    #[serde(flatten)]
    excerpts: Excerpts,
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

impl NewHead for Classifier {
    const READS: Reads = Reads::Pooled;
    const KINDS: &[Kind] = &[Kind::Classify];

    fn new(options: HeadOptions) -> Self {
        Self {
            excerpts: Excerpts::new(&options),
            schema: options.schema,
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

    /// Several windows cost several passes, so they are taken only if they lower the loss on the rows that are cut by
    /// more than twice its standard error. `predictions` are then theirs.
    fn try_windows(
        &mut self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        rows: &[Row],
        predictions: &mut [Prediction],
    ) -> Result<()> {
        let mut windowed = self.clone();
        windowed.excerpts.long_texts = Some(LongTexts::Windows);
        let cut: Vec<usize> = (0..rows.len()).filter(|row| predictions[*row].truncated).collect();
        let cut_rows: Vec<Row> = cut.iter().map(|row| rows[*row].clone()).collect();
        let texts: Vec<&str> = cut_rows.iter().map(|row| row.text.as_str()).collect();
        let by_ends: Vec<Prediction> = cut.iter().map(|row| predictions[*row].clone()).collect();
        let by_windows = windowed.predict(tokenizer, engine, &texts, DecodeOptions::FIRST)?;
        let losses = |predictions: &[Prediction]| self.outcomes(&cut_rows, predictions).losses();
        if is_clearly_lower(&losses(&by_windows), &losses(&by_ends)) {
            *self = windowed;
            for (row, prediction) in cut.into_iter().zip(by_windows) {
                predictions[row] = prediction;
            }
        }
        Ok(())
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

/// Of each class's logits over some windows.
fn mean(windows: Vec<Vec<f32>>) -> Vec<f32> {
    let classes = windows.first().map_or(0, Vec::len);
    (0..classes)
        .map(|class| windows.iter().map(|logits| logits[class]).sum::<f32>() / windows.len() as f32)
        .collect()
}

impl TaskHead for Classifier {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn lengths(&self) -> Lengths {
        self.excerpts.lengths
    }

    fn output(&self) -> Output {
        Output::pooled(self.schema.names().into_iter().map(str::to_owned).collect(), self.loss())
    }

    fn fit_lengths(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()> {
        self.excerpts.fit(tokenizer, rows, positions)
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
        let target = Target { classes, about: Some(0), ..Target::default() };
        let windows = self.excerpts.of(tokenizer, &row.text)?.windows;
        Ok(windows.into_iter().map(|ids| Example { ids, shared: 0, targets: vec![target.clone()] }).collect())
    }

    fn predict(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        texts: &[&str],
        _: DecodeOptions,
    ) -> Result<Vec<Prediction>> {
        let began = Instant::now();
        let excerpts: Vec<Result<Excerpt>> =
            texts.iter().map(|text| self.excerpts.of(tokenizer, text)).collect();
        let ids: Vec<&[u32]> =
            excerpts.iter().flatten().flat_map(|excerpt| &excerpt.windows).map(Vec::as_slice).collect();
        let mut logits = score_windows(engine, &ids, Self::READS, self.schema.names().len())?.into_iter();
        let mut predictions = Vec::new();
        for excerpt in excerpts {
            predictions.push(match excerpt {
                Ok(Excerpt { windows, truncated }) => {
                    let decided = self.decide(mean(logits.by_ref().take(windows.len()).collect()));
                    let prompt_tokens = windows.iter().map(Vec::len).sum();
                    Prediction { prompt_tokens, truncated, ..decided }.answered_at_once(began)
                }
                Err(error) => Prediction::failed(error),
            });
        }
        Ok(predictions)
    }

    fn readable<'a>(&self, tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        self.excerpts.text(tokenizer, text)
    }

    fn cleaned<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.excerpts.cleaning.apply(text)
    }

    fn reading_steps(&self) -> Vec<String> {
        self.excerpts.steps()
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

    fn inherit(&mut self, parent: &dyn TaskHead) {
        if let Some(parent) = (parent as &dyn Any).downcast_ref::<Self>() {
            self.excerpts.inherit(&parent.excerpts);
        }
    }

    fn calibrate(&mut self, validation: Validation) -> Result<Calibrated> {
        let Validation { tokenizer, load_engine, rows, may_shift_bias, .. } = validation;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let engine = &mut *load_engine();
        let mut predictions = self.predict(tokenizer, engine, &texts, DecodeOptions::FIRST)?;
        if self.excerpts.may_take_windows() {
            self.try_windows(tokenizer, engine, rows, &mut predictions)?;
        }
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
        Ok(Calibrated { predictions: Some(predictions), bias_shifts })
    }

    fn calibrate_on_logits(&mut self, rows: &[Row], logits: Vec<Vec<f32>>) -> Vec<Prediction> {
        let predictions: Vec<Prediction> = logits.iter().map(|logits| self.decide(logits.clone())).collect();
        self.fit_scores(rows, &predictions);
        logits.into_iter().map(|logits| self.decide(logits)).collect()
    }

    fn temperature(&self) -> Option<f64> {
        self.temperature
    }

    fn fold_temperature(&mut self) {
        self.temperature = self.temperature.and(Some(1.0));
    }

    fn abstain(&self) -> Option<f64> {
        self.abstain
    }

    fn set_abstain(&mut self, least: Option<f64>) {
        self.abstain = least;
    }
}
