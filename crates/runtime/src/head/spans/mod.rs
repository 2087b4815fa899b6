//! The `spans` head: a whole record from one pass. Each word's tags are decoded to spans of the user's own text, and the
//! label and the closed fields are chosen beside them. Offsets here are bytes.

mod amounts;
mod calibration;
mod choices;
mod description;
mod levels;
mod repeats;
mod targets;
mod windows;

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use web_time::Instant;

use self::choices::Choice;
use self::levels::Level;
use self::windows::{Tokenized, Windows, Word};
use super::interface::{Calibrated, HeadOptions, Lengths, NewHead, TaskHead, Validation, no_labels_to_rank};
use crate::columns::Kind;
use crate::decode::options::DecodeOptions;
use crate::engine::{Engine, score_windows};
use crate::example::Example;
use crate::model::output::{Output, Reads};
use crate::prediction::{Extracted, Prediction};
use crate::row::{Answer, Row};
use crate::schema::{FieldRule, Schema, Values};
use crate::score::calibration::{Platt, softmax};
use crate::text::tags::{Tag, TagSet};
use crate::text::tokenizer::Tokenizer;
use crate::text::transitions::Transitions;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tagger {
    #[serde(flatten)]
    schema: Schema,
    #[serde(flatten)]
    windows: Windows,
    /// The names of the first logits.
    #[serde(rename = "tags")]
    tag_names: Vec<String>,
    /// Those of each further level, for spans that nest or overlap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nested_tags: Vec<Vec<String>>,
    /// What the last logits choose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    choices: Vec<Choice>,
    /// Whether an `I-` tag may start a span, as in a checkpoint that was trained on IOB1.
    #[serde(rename = "inside_opens", default, skip_serializing_if = "std::ops::Not::not")]
    iob1: bool,
    /// Whether a span holds whole words, each of which takes its first token's tag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    whole_words: bool,
    /// For each level.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    transitions: Vec<Transitions>,
    /// The fields that give a value once, however often the text has it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    given_once: BTreeSet<String>,
    /// The fields whose spans leave out a currency sign before their digits.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    without_currency: BTreeSet<String>,
    /// From a span's probability to its score. Until it is fitted, spans have no score.
    #[serde(skip_serializing_if = "Option::is_none")]
    span_scores: Option<Platt>,
    /// The score below which a label or a value is withheld.
    #[serde(skip_serializing_if = "Option::is_none")]
    abstain: Option<f64>,
    /// Whether it is to be trained, and so can have other levels and choices than its parent.
    #[serde(skip)]
    trains: bool,
    #[serde(skip)]
    levels: Vec<Level>,
    #[serde(skip)]
    class_names: Vec<String>,
}

/// What the model made of a text, before anything is decided.
struct Logits {
    words: Vec<Word>,
    /// Each word's tag logits, by the byte at which it starts. With choices, the mean of all logits follows.
    by_byte: Vec<(usize, Vec<f32>)>,
    windows: usize,
    prompt_tokens: usize,
}

impl Logits {
    fn are_finite(&self) -> bool {
        self.by_byte.iter().flat_map(|(_, logits)| logits).all(|logit| logit.is_finite())
    }
}

impl NewHead for Tagger {
    const READS: Reads = Reads::EachToken;
    const KINDS: &[Kind] = &[Kind::Extract, Kind::Joint];

    fn new(options: HeadOptions) -> Self {
        let mut nested_tags = levels::plan(&options.schema, options.rows);
        let mut choices = choices::plan(&options.schema, options.rows);
        // A checkpoint that is taken as it is has one level of tags.
        if !options.trains {
            nested_tags = levels::plan(&options.schema, &[]);
            choices.retain(|choice| choice.field.is_none());
        }
        Self {
            tag_names: nested_tags.remove(0),
            nested_tags,
            choices,
            windows: Windows::new(&options),
            whole_words: windows::spans_hold_whole_words(&options),
            given_once: repeats::given_once(&options.schema, options.rows),
            without_currency: amounts::without_currency(&options.schema, options.rows),
            trains: options.trains,
            schema: options.schema,
            iob1: false,
            transitions: Vec::new(),
            span_scores: None,
            abstain: None,
            levels: Vec::new(),
            class_names: Vec::new(),
        }
    }
}

impl Tagger {
    fn all_class_names(&self) -> Vec<String> {
        let mut names = self.tag_names.clone();
        for (level, tags) in (2..).zip(&self.nested_tags) {
            names.extend(tags.iter().map(|tag| format!("{level}:{tag}")));
        }
        names.extend(self.choices.iter().flat_map(Choice::class_names));
        names
    }

    fn tag_count(&self) -> usize {
        self.levels.last().map_or(0, |level| level.classes.end)
    }

    /// Each choice, and its classes.
    fn placed_choices(&self) -> impl Iterator<Item = (&Choice, Range<usize>)> {
        self.choices.iter().scan(self.tag_count(), |next, choice| {
            let start = std::mem::replace(next, *next + choice.values.len());
            Some((choice, start..*next))
        })
    }

    fn logits(&self, tokenizer: &Tokenizer, engine: &mut dyn Engine, texts: &[&str]) -> Result<Vec<Logits>> {
        let width = self.class_names.len();
        let tokenized: Vec<Tokenized> = texts
            .iter()
            .map(|text| self.windows.tokenize(tokenizer, text, self.whole_words))
            .collect::<Result<_>>()?;
        let ids: Vec<&[u32]> =
            tokenized.iter().flat_map(|text| &text.windows).map(|window| window.ids.as_slice()).collect();
        let mut scored = score_windows(engine, &ids, Self::READS, width)?.into_iter();
        let mut all = Vec::new();
        for (text, Tokenized { words, windows }) in texts.iter().zip(tokenized) {
            let mut by_byte = Vec::new();
            let mut mean = vec![0.0; width];
            for (window, scores) in windows.iter().zip(&mut scored) {
                for &(word, position) in &window.words {
                    let logits = &scores[position * width..][..width];
                    by_byte.push((words[word].range.start, logits[..self.tag_count()].to_vec()));
                    for (mean, logit) in mean.iter_mut().zip(logits).skip(self.tag_count()) {
                        *mean += logit / words.len() as f32;
                    }
                }
            }
            if !self.choices.is_empty() && !words.is_empty() {
                by_byte.push((text.len(), mean));
            }
            all.push(Logits {
                words,
                by_byte,
                windows: windows.len(),
                prompt_tokens: windows.iter().map(|window| window.ids.len()).sum(),
            });
        }
        Ok(all)
    }

    /// The spans of every level in the order of the text, and the probability of the least likely tag.
    fn spans(&self, text: &str, logits: &Logits) -> (Vec<Extracted>, f64) {
        let mut spans = Vec::new();
        let mut confidence = 1.0_f64;
        for level in &self.levels {
            let (mut found, least) = level.decode(&logits.words, &logits.by_byte);
            for span in found.iter_mut().filter(|span| self.without_currency.contains(span.field)) {
                span.range = amounts::after_currency(text, span.range.clone());
            }
            confidence = confidence.min(least);
            spans.extend(found.into_iter().map(|span| Extracted {
                field: span.field.into(),
                start: Some(span.range.start),
                text: text[span.range].into(),
                score: self.span_scores.map(|platt| platt.score(span.probability)),
                ..Extracted::default()
            }));
        }
        (repeats::without_repeats(spans, &self.given_once), confidence)
    }

    fn decide(&self, text: &str, logits: &Logits) -> Prediction {
        if !logits.are_finite() {
            return Prediction::failed("the model's output is not finite");
        }
        let is_record = self.schema.kind() == Kind::Joint;
        if is_record && logits.words.is_empty() {
            return Prediction::failed("the text has no word");
        }
        let (mut values, mut confidence) = self.spans(text, logits);
        // A document may well have several values where a row has one.
        if logits.windows == 1 {
            values = repeats::without_unlikely_extras(values, &self.schema);
        }
        let mut prediction = Prediction { prompt_tokens: logits.prompt_tokens, ..Prediction::default() };
        if let Some((_, mean)) = logits.by_byte.get(logits.words.len()) {
            for (choice, classes) in self.placed_choices() {
                let (chosen, score) = choice.decide(&mean[classes]);
                confidence = confidence.min(score);
                let Some(chosen) = chosen else { continue };
                match &choice.field {
                    None => prediction.scores.extend([(chosen.into(), score)]),
                    Some(field) => values.push(Extracted {
                        field: field.clone(),
                        text: chosen.into(),
                        score: Some(score),
                        standard: Some(Ok(chosen.into())),
                        ..Extracted::default()
                    }),
                }
            }
        }
        let is_too_low = |score: f64| self.abstain.is_some_and(|least| score < least);
        for value in &mut values {
            value.withheld = value.score.is_some_and(is_too_low);
        }
        let mut fields = Extracted::gather(&values);
        for field in &mut fields {
            field.list = self.schema.is_list(field);
        }
        let label =
            prediction.scores.iter().find(|(_, score)| !is_too_low(**score)).map(|(label, _)| label.clone());
        Prediction {
            answer: Some(if is_record { Answer::Record { label, fields } } else { Answer::Fields(fields) }),
            confidence: (!logits.words.is_empty()).then_some(confidence),
            values,
            ..prediction
        }
    }
}

impl TaskHead for Tagger {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn lengths(&self) -> Lengths {
        self.windows.lengths
    }

    fn output(&self) -> Output {
        Output::each_token(self.all_class_names())
    }

    fn fit_lengths(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()> {
        if self.trains && self.transitions.is_empty() {
            self.prepare(tokenizer)?;
            self.transitions = self.count_transitions(rows);
        }
        self.windows.fit(tokenizer, rows, positions)
    }

    fn prepare(&mut self, _: &Tokenizer) -> Result<()> {
        self.class_names = self.all_class_names();
        self.levels.clear();
        for (level, names) in std::iter::once(&self.tag_names).chain(&self.nested_tags).enumerate() {
            ensure!(!names.is_empty(), "a level of the spans head has no tags");
            let mut tags = TagSet::new(names, self.iob1);
            if let Some(transitions) = self.transitions.get(level) {
                tags = tags.with_transitions(names, transitions);
            }
            let start = self.tag_count();
            self.levels.push(Level { tags, classes: start..start + names.len() });
        }
        Ok(())
    }

    fn classes(&self) -> Vec<(&str, u32)> {
        self.class_names.iter().map(String::as_str).zip(0..).collect()
    }

    fn examples(&self, tokenizer: &Tokenizer, row: &Row, _: usize) -> Result<Vec<Example>> {
        self.windows_with_targets(tokenizer, row)
    }

    fn predict(
        &self,
        tokenizer: &Tokenizer,
        engine: &mut dyn Engine,
        texts: &[&str],
        _: DecodeOptions,
    ) -> Result<Vec<Prediction>> {
        let began = Instant::now();
        let mut predictions = Vec::new();
        for (text, logits) in texts.iter().zip(self.logits(tokenizer, engine, texts)?) {
            let decided = self.decide(text, &logits);
            predictions.push(Prediction { logits: logits.by_byte, ..decided }.answered_at_once(began));
        }
        Ok(predictions)
    }

    fn decoding_steps(&self) -> Vec<String> {
        self.describe_decoding()
    }

    /// Those of each level, and of each choice, sum to 1.
    fn probabilities(&self, logits: &[f32], temperature: f64) -> Vec<f64> {
        let levels = self.levels.iter().map(|level| level.classes.clone());
        let groups = levels.chain(self.placed_choices().map(|(_, classes)| classes));
        groups.filter_map(|classes| logits.get(classes)).flat_map(|own| softmax(own, temperature)).collect()
    }

    fn label_scores(
        &self,
        _: &Tokenizer,
        _: &mut dyn Engine,
        _: &str,
        prediction: &Prediction,
    ) -> Result<Vec<f64>> {
        let label = self.placed_choices().find(|(choice, _)| choice.field.is_none());
        let (choice, classes) = label.ok_or_else(no_labels_to_rank)?;
        let mean = prediction.logits.last().and_then(|(_, mean)| mean.get(classes));
        Ok(choice.scores(mean.context("the prediction has no logits")?))
    }

    fn is_stock(&self) -> bool {
        self.nested_tags.is_empty() && self.choices.is_empty()
    }

    fn adopt_classes(&mut self, classes: &[String]) {
        let names: BTreeSet<String> =
            Tag::parse_all(classes, false).into_iter().filter_map(|tag| tag.field).collect();
        let rule = |name: String| {
            let known = self.schema.rule(&name).filter(|rule| !rule.is_chosen()).cloned();
            known.unwrap_or(FieldRule::copied(name, Values::Words))
        };
        self.schema = Schema::Fields { fields: names.into_iter().map(rule).collect() };
        self.tag_names = classes.to_vec();
    }

    fn inherit(&mut self, parent: &dyn TaskHead) {
        let Some(parent) = (parent as &dyn Any).downcast_ref::<Self>() else { return };
        self.iob1 = parent.iob1;
        self.windows.inherit(&parent.windows);
        if !self.trains {
            self.transitions.clone_from(&parent.transitions);
        }
        for choice in self.choices.iter_mut().filter(|choice| !choice.values.contains(&None)) {
            if parent.choices.iter().any(|old| old.field == choice.field && old.values.contains(&None)) {
                choice.values.insert(0, None);
            }
        }
        if !self.trains && !parent.is_stock() && parent.schema.kind() == self.schema.kind() {
            *self = Self { windows: self.windows.clone(), abstain: None, ..parent.clone() };
        }
    }

    fn calibrate(&mut self, validation: Validation) -> Result<Calibrated> {
        self.fit_on(validation)
    }

    fn abstain(&self) -> Option<f64> {
        self.abstain
    }

    fn set_abstain(&mut self, least: Option<f64>) {
        self.abstain = least;
    }
}
