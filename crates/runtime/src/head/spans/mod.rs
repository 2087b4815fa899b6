//! The `spans` head: a whole record from one pass. Each word's tags are decoded to spans of the user's own text, and the
//! label and the closed fields are chosen beside them. Offsets here are bytes.

mod choices;
mod levels;
mod repeats;
mod windows;

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use web_time::Instant;

use self::choices::Choice;
use self::levels::Level;
use self::windows::{Tokenized, Windows, Word};
use super::interface::{Calibrated, HeadOptions, Lengths, NewHead, TaskHead, Validation, no_labels_to_rank};
use crate::columns::Kind;
use crate::decode::options::DecodeOptions;
use crate::engine::{Engine, score_windows};
use crate::example::{Example, Target};
use crate::model::output::{Output, Reads};
use crate::prediction::{Extracted, Prediction};
use crate::row::{Answer, Row};
use crate::schema::{FieldRule, Schema, Values};
use crate::score::calibration::{Platt, softmax};
use crate::score::metrics::main_score;
use crate::score::outcomes::is_right;
use crate::text::offsets::value_offsets;
use crate::text::tags::{Tag, TagSet};
use crate::text::tokenizer::Tokenizer;

/// In the loss, a choice for the whole text counts for this share of the text's words, and for at least one.
const CHOICE_WEIGHT: f32 = 0.25;
/// What is tried as a shift of the outside tag's logit.
const OUTSIDE_SHIFTS: [f32; 8] = [-0.5, -1.0, -1.5, -2.0, -2.5, -3.0, -3.5, -4.0];
/// A shift is taken if it gains this much F1, on at least so many validation spans.
const LEAST_GAIN: f64 = 0.005;
const ENOUGH_SPANS: usize = 300;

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
    /// The fields that give a value once, however often the text has it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    given_once: BTreeSet<String>,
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
    prompt_tokens: usize,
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
            trains: options.trains,
            schema: options.schema,
            iob1: false,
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
            let (found, least) = level.decode(&logits.words, &logits.by_byte);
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
        if !logits.by_byte.iter().flat_map(|(_, logits)| logits).all(|logit| logit.is_finite()) {
            return Prediction::failed("the model's output is not finite");
        }
        let is_record = self.schema.kind() == Kind::Joint;
        if is_record && logits.words.is_empty() {
            return Prediction::failed("the text has no word");
        }
        let (mut values, mut confidence) = self.spans(text, logits);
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

    fn decide_all(&self, rows: &[Row], logits: &[Logits]) -> Vec<Prediction> {
        rows.iter().zip(logits).map(|(row, logits)| self.decide(&row.text, logits)).collect()
    }

    /// A tagger misses the names that training never showed it more often than it makes one up. Where validation shows
    /// that, the outside tag is made less likely. `logits` get the shifts that are returned.
    fn shift_outside(&self, rows: &[Row], logits: &mut [Logits]) -> Vec<f32> {
        let outside = |level: &Level| Some(level.classes.start + level.tags.target(None, true, false)?);
        let outside: Vec<usize> = self.levels.iter().filter_map(outside).collect();
        let mut applied = 0.0;
        let mut score_with = |shift: f32| {
            let of_words = logits.iter_mut().flat_map(|text| &mut text.by_byte[..text.words.len()]);
            for (_, word) in of_words {
                outside.iter().for_each(|class| word[*class] += shift - applied);
            }
            applied = shift;
            main_score(rows, &self.decide_all(rows, logits))
        };
        let mut best = (score_with(0.0) + LEAST_GAIN, 0.0);
        for shift in OUTSIDE_SHIFTS {
            let score = score_with(shift);
            if score > best.0 {
                best = (score, shift);
            }
        }
        let (_, shift) = best;
        score_with(shift);
        (0..self.tag_count()).map(|class| if outside.contains(&class) { shift } else { 0.0 }).collect()
    }

    fn fit_scores(&mut self, rows: &[Row], logits: &[Logits]) {
        self.span_scores = Some(Platt::IDENTITY);
        let mut outcomes = Vec::new();
        for (row, prediction) in rows.iter().zip(self.decide_all(rows, logits)) {
            let gold = row.answer.items_with_offsets();
            let spans = prediction.values.iter().filter(|value| value.start.is_some());
            outcomes.extend(spans.filter_map(|span| Some((span.score?, is_right(&gold, span)))));
        }
        self.span_scores = Some(Platt::fit(&outcomes));

        let places: Vec<Range<usize>> = self.placed_choices().map(|(_, classes)| classes).collect();
        for (choice, classes) in self.choices.iter_mut().zip(places) {
            choice.fit_temperature(rows.iter().zip(logits).filter_map(|(row, logits)| {
                let (_, mean) = logits.by_byte.get(logits.words.len())?;
                Some((&row.answer, &mean[classes.clone()]))
            }));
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
        self.windows.fit(tokenizer, rows, positions)
    }

    fn prepare(&mut self, _: &Tokenizer) -> Result<()> {
        self.class_names = self.all_class_names();
        self.levels.clear();
        for names in std::iter::once(&self.tag_names).chain(&self.nested_tags) {
            ensure!(!names.is_empty(), "a level of the spans head has no tags");
            let start = self.tag_count();
            self.levels
                .push(Level { tags: TagSet::new(names, self.iob1), classes: start..start + names.len() });
        }
        Ok(())
    }

    fn classes(&self) -> Vec<(&str, u32)> {
        self.class_names.iter().map(String::as_str).zip(0..).collect()
    }

    fn examples(&self, tokenizer: &Tokenizer, row: &Row, _: usize) -> Result<Vec<Example>> {
        let Tokenized { words, windows } = self.windows.tokenize(tokenizer, &row.text, self.whole_words)?;
        let copied = self.schema.copied(row);
        if let Some((name, value)) = copied.items_outside(&row.text).first() {
            bail!("the value {value:?} of `{name}` does not stand in the text");
        }
        let spans = value_offsets(&row.text, &copied);
        let in_doubt = repeats::words_in_doubt(&row.text, &copied, &spans, &words);
        let tags = levels::word_tags(&self.levels, spans, &words)?;
        let among =
            |classes: &Range<usize>| (!self.is_stock()).then_some(classes.start as u32..classes.end as u32);
        let mut examples = Vec::new();
        for window in windows.into_iter().filter(|window| !window.words.is_empty()) {
            let mut targets = Vec::new();
            for &(word, position) in &window.words {
                for (level, tags) in self.levels.iter().zip(&tags) {
                    let class = (level.classes.start + tags[word]) as u32;
                    targets.push(Target {
                        position: Some(position),
                        classes: if in_doubt[word] { Vec::new() } else { vec![(class, 1.0)] },
                        among: among(&level.classes),
                        about: Some(words[word].range.start),
                    });
                }
            }
            let share: f32 = std::env::var("X_WEIGHT").map_or(CHOICE_WEIGHT, |w| w.parse().unwrap());
            let weight = (share * window.words.len() as f32).max(1.0);
            for (choice, classes) in self.placed_choices() {
                let Some(right) = choice.target(&row.answer)? else { continue };
                targets.push(Target {
                    position: None,
                    classes: vec![((classes.start + right) as u32, weight)],
                    among: among(&classes),
                    about: Some(row.text.len()),
                });
            }
            examples.push(Example { ids: window.ids, shared: 0, targets });
        }
        ensure!(!examples.is_empty(), "the text has no word");
        Ok(examples)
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
        let mut steps = self.windows.steps();
        steps.push(
            "A word is a token without the white space around it, joined to any that shares a character with it. With \
             `whole_words` in the manifest, tokens that start inside a word join it too. A word has its first token's logits, in \
             the order of the manifest's `tags`."
                .into(),
        );
        steps.push(
            "Take the tags with the highest sum of logits among which each `I-` or `E-` tag continues a span of its own field \
             (Viterbi). With `inside_opens` in the manifest, an `I-` tag may start one."
                .into(),
        );
        if !self.nested_tags.is_empty() {
            steps.push("Do the same with the logits that follow, for each list of `nested_tags`.".into());
        }
        steps.push(
            "A span runs from its first word's start to its last word's end, in code points of the text."
                .into(),
        );
        steps.push(
            "Its probability is the product of its words' softmax for their tags, and of the next word's for not continuing \
             it. Its score is sigmoid(`slope` x logit(probability) + `intercept`), from the manifest's `span_scores`."
                .into(),
        );
        if !self.given_once.is_empty() {
            steps.push(
                "Of equal values of a field in `given_once`, keep the one with the highest score.".into(),
            );
        }
        if !self.choices.is_empty() {
            steps.push(
                "The last logits belong to the manifest's `choices`, one to each of their `values`. Average them over all \
                 words. For each choice, take softmax(logits / `temperature`) and give the first of the highest."
                    .into(),
            );
        }
        steps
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
        let Validation { tokenizer, load_engine, rows, foreign_weights, may_shift_bias } = validation;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let mut logits = self.logits(tokenizer, &mut *load_engine(), &texts)?;
        // IOB1 has the same tags as BIO, so only the answers tell which of them a checkpoint was trained on.
        if foreign_weights {
            let mut iob1 = Self { iob1: true, ..self.clone() };
            iob1.prepare(tokenizer)?;
            let score = |head: &Self| main_score(rows, &head.decide_all(rows, &logits));
            if score(&iob1) > score(self) {
                *self = iob1;
            }
        }
        let spans: usize = rows.iter().map(|row| self.schema.copied(row).items().len()).sum();
        let may_shift = may_shift_bias && spans >= ENOUGH_SPANS;
        let bias_shifts = if may_shift { self.shift_outside(rows, &mut logits) } else { Vec::new() };
        self.fit_scores(rows, &logits);
        Ok(Calibrated { predictions: Some(self.decide_all(rows, &logits)), bias_shifts })
    }

    fn abstain(&self) -> Option<f64> {
        self.abstain
    }

    fn set_abstain(&mut self, least: Option<f64>) {
        self.abstain = least;
    }
}
