//! The `spans` head: a tag for each word, decoded to spans of the user's own text. Offsets here are bytes.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use unicode_segmentation::GraphemeCursor;
use web_time::Instant;

use super::interface::{Calibrated, HeadOptions, Lengths, NewHead, TaskHead, Validation};
use crate::columns::Kind;
use crate::decode::options::DecodeOptions;
use crate::engine::{Engine, score_windows};
use crate::example::{Example, Target};
use crate::model::output::{Output, Reads};
use crate::prediction::Prediction;
use crate::row::{Answer, Field, Row};
use crate::schema::{FieldRule, Listed, Schema, Values};
use crate::score::metrics::main_score;
use crate::text::offsets::{ends_word, starts_word, value_offsets};
use crate::text::tags::{Tag, TagSet, best_path, tag_names};
use crate::text::tokenizer::Tokenizer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tagger {
    #[serde(flatten)]
    schema: Schema,
    #[serde(flatten)]
    lengths: Lengths,
    /// The name of each logit.
    #[serde(rename = "tags")]
    tag_names: Vec<String>,
    /// Whether an `I-` tag may start a span, as in a checkpoint that was trained on IOB1.
    #[serde(rename = "inside_opens", default, skip_serializing_if = "std::ops::Not::not")]
    iob1: bool,
    /// Whether a span holds whole words, each of which takes its first token's tag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    whole_words: bool,
    #[serde(skip)]
    tags: TagSet,
}

/// The least that a span can hold: it never cuts a token, nor a character as the reader sees it.
struct Word {
    first_token: usize,
    range: Range<usize>,
}

/// The ids that one pass reads.
struct Window {
    ids: Vec<u32>,
    /// Each word that takes its tag from this pass, and the position of its first token in `ids`.
    words: Vec<(usize, usize)>,
}

struct Tokenized {
    words: Vec<Word>,
    windows: Vec<Window>,
}

impl NewHead for Tagger {
    const READS: Reads = Reads::EachToken;
    const KINDS: &[Kind] = &[Kind::Extract];

    fn new(options: HeadOptions) -> Self {
        Self {
            tag_names: tag_names(&options.schema),
            schema: options.schema,
            lengths: options.reading.lengths(),
            iob1: false,
            whole_words: spans_hold_whole_words(options.rows),
            tags: TagSet::default(),
        }
    }
}

/// Whether at most one span in a hundred starts or ends inside a word.
fn spans_hold_whole_words(rows: &[Row]) -> bool {
    let mut spans = 0;
    let mut inside = 0;
    for row in rows {
        for span in value_offsets(&row.text, &row.answer) {
            let range = trimmed(&row.text, span.range);
            spans += 1;
            if !starts_word(&row.text, range.start) || !ends_word(&row.text, range.end) {
                inside += 1;
            }
        }
    }
    inside * 100 <= spans
}

fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_start().len();
    start..start + text[range].trim().len()
}

impl Tagger {
    fn words(&self, text: &str, tokens: Vec<Range<usize>>) -> Vec<Word> {
        let mut words: Vec<Word> = Vec::new();
        for (token, range) in tokens.into_iter().enumerate() {
            let mut range = trimmed(text, range);
            if range.is_empty() {
                continue;
            }
            // A normalizer may have dropped the accent or the joiner that ends this character.
            let mut cursor = GraphemeCursor::new(text.floor_char_boundary(range.end - 1), text.len(), true);
            range.end = cursor.next_boundary(text, 0).ok().flatten().unwrap_or(range.end);
            let inside_word = self.whole_words && !starts_word(text, range.start);
            match words.last_mut() {
                Some(word) if inside_word || range.start < word.range.end => {
                    word.range.end = word.range.end.max(range.end);
                }
                _ => words.push(Word { first_token: token, range }),
            }
        }
        words
    }

    /// Neighbouring windows overlap by a quarter, and meet in the middle of the overlap, so each token has context
    /// on both sides.
    fn tokenize(&self, tokenizer: &Tokenizer, text: &str) -> Result<Tokenized> {
        let (ids, tokens) = tokenizer.encode_with_offsets(text)?;
        let words = self.words(text, tokens);
        let words_before = |token: usize| words.partition_point(|word| word.first_token < token);
        let size = self.lengths.max_length;
        let margin = size / 8;
        let framing = usize::from(tokenizer.before.is_some());
        let mut windows = Vec::new();
        let mut next = 0_usize;
        while next < ids.len() {
            let start = next.saturating_sub(margin).min(ids.len().saturating_sub(size));
            let end = ids.len().min(start + size);
            let owned_end = if end == ids.len() { end } else { end - margin };
            let owned = words_before(next)..words_before(owned_end);
            windows.push(Window {
                ids: tokenizer.framed(&ids[start..end]),
                words: owned.map(|word| (word, words[word].first_token - start + framing)).collect(),
            });
            next = owned_end;
        }
        Ok(Tokenized { words, windows })
    }

    /// Each word's tag. Tags cannot overlap, so of spans that do, the longest is kept.
    fn word_tags(&self, row: &Row, words: &[Word]) -> Result<Vec<usize>> {
        let mut spans = value_offsets(&row.text, &row.answer);
        if let Some((name, value)) = row.answer.items_outside(&row.text).first() {
            bail!("the value {value:?} of `{name}` does not stand in the text");
        }
        let tag = |field: Option<&str>, first: bool, last: bool| {
            self.tags
                .target(field, first, last)
                .with_context(|| format!("the model has no tag for `{}`", field.unwrap_or("O")))
        };
        let outside = tag(None, true, false)?;
        let mut tags = vec![outside; words.len()];
        spans.sort_by_key(|span| std::cmp::Reverse(span.range.len()));
        for span in spans {
            let first = words.partition_point(|word| word.range.end <= span.range.start);
            let end = words.partition_point(|word| word.range.start < span.range.end).max(first);
            if tags[first..end].iter().all(|tag| *tag == outside) {
                for (word, own) in (first..end).zip(&mut tags[first..end]) {
                    *own = tag(Some(span.field), word == first, word + 1 == end)?;
                }
            }
        }
        Ok(tags)
    }

    /// `logits` holds each word's, with the byte at which the word starts.
    fn decide(&self, text: &str, words: &[Word], logits: Vec<(usize, Vec<f32>)>) -> Prediction {
        let path = best_path(&self.tags, &logits);
        let scores = logits.iter().zip(&path).map(|((_, logits), tag)| self.probabilities(logits, 1.0)[*tag]);
        Prediction {
            answer: Some(Answer::Fields(self.fields(text, words, &path))),
            confidence: scores.reduce(f64::min),
            logits,
            ..Prediction::default()
        }
    }

    fn fields(&self, text: &str, words: &[Word], path: &[usize]) -> Vec<Field> {
        let mut spans: Vec<(&str, Range<usize>)> = Vec::new();
        let mut before: Option<&Tag> = None;
        for (word, tag) in words.iter().zip(path) {
            let tag = &self.tags.tags[*tag];
            let carries_on = before.is_some_and(|before| tag.carries_on(before));
            match (tag.field.as_deref(), spans.last_mut()) {
                (Some(_), Some((_, range))) if carries_on => range.end = word.range.end,
                (Some(field), _) => spans.push((field, word.range.clone())),
                (None, _) => {}
            }
            before = Some(tag);
        }
        let mut fields = Field::of_spans(text, spans);
        for field in &mut fields {
            field.list = self.schema.is_list(field);
        }
        fields
    }
}

impl TaskHead for Tagger {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn lengths(&self) -> Lengths {
        self.lengths
    }

    fn output(&self) -> Output {
        Output::each_token(self.tag_names.clone())
    }

    fn fit_lengths(&mut self, tokenizer: &Tokenizer, _: &[Row], positions: usize) -> Result<()> {
        self.lengths = self.lengths.fitted(positions, tokenizer.framed(&[]).len(), 0)?;
        Ok(())
    }

    fn prepare(&mut self, _: &Tokenizer) -> Result<()> {
        self.tags = TagSet::new(&self.tag_names, self.iob1);
        Ok(())
    }

    fn classes(&self) -> Vec<(&str, u32)> {
        self.tag_names.iter().map(String::as_str).zip(0..).collect()
    }

    fn examples(&self, tokenizer: &Tokenizer, row: &Row, _: usize) -> Result<Vec<Example>> {
        let Tokenized { words, windows } = self.tokenize(tokenizer, &row.text)?;
        let tags = self.word_tags(row, &words)?;
        let target = |(word, position): (usize, usize)| Target {
            position,
            classes: vec![(tags[word] as u32, 1.0)],
            about: Some(words[word].range.start),
        };
        let mut examples = Vec::new();
        for window in windows.into_iter().filter(|window| !window.words.is_empty()) {
            let targets = window.words.into_iter().map(target).collect();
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
        let width = self.tag_names.len();
        let tokenized: Vec<Tokenized> =
            texts.iter().map(|text| self.tokenize(tokenizer, text)).collect::<Result<_>>()?;
        let ids: Vec<&[u32]> =
            tokenized.iter().flat_map(|text| &text.windows).map(|window| window.ids.as_slice()).collect();
        let mut scored = score_windows(engine, &ids, Self::READS, width)?.into_iter();
        let mut predictions = Vec::new();
        for (text, Tokenized { words, windows }) in texts.iter().zip(&tokenized) {
            let mut logits = Vec::new();
            for (window, scores) in windows.iter().zip(&mut scored) {
                for &(word, position) in &window.words {
                    logits.push((words[word].range.start, scores[position * width..][..width].to_vec()));
                }
            }
            if !logits.iter().flat_map(|(_, logits)| logits).all(|logit| logit.is_finite()) {
                predictions.push(Prediction::failed("the model's output is not finite"));
                continue;
            }
            let prompt_tokens = windows.iter().map(|window| window.ids.len()).sum();
            let prediction = Prediction { prompt_tokens, ..self.decide(text, words, logits) };
            predictions.push(prediction.answered_at_once(began));
        }
        Ok(predictions)
    }

    fn adopt_classes(&mut self, classes: &[String]) {
        let names: BTreeSet<String> =
            Tag::parse_all(classes, false).into_iter().filter_map(|tag| tag.field).collect();
        let rule = |name: String| {
            let known = self.schema.rule(&name).cloned();
            known.unwrap_or(FieldRule { name, values: Values::Words, list: Listed::Several })
        };
        self.schema = Schema::Fields { fields: names.into_iter().map(rule).collect() };
        self.tag_names = classes.to_vec();
    }

    fn inherit(&mut self, parent: &dyn TaskHead) {
        if let Some(parent) = (parent as &dyn Any).downcast_ref::<Self>() {
            self.iob1 = parent.iob1;
        }
    }

    /// IOB1 has the same tags as BIO, so only the answers tell which of them a checkpoint was trained on.
    fn calibrate(&mut self, validation: Validation) -> Result<Calibrated> {
        let Validation { tokenizer, load_engine, rows, foreign_weights, .. } = validation;
        if !foreign_weights {
            return Ok(Calibrated::default());
        }
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let engine = &mut *load_engine();
        let mut iob1 = Self { iob1: true, ..self.clone() };
        iob1.prepare(tokenizer)?;
        let as_bio = self.predict(tokenizer, engine, &texts, DecodeOptions::FIRST)?;
        let as_iob1 = iob1.predict(tokenizer, engine, &texts, DecodeOptions::FIRST)?;
        let mut predictions = as_bio;
        if main_score(rows, &as_iob1) > main_score(rows, &predictions) {
            *self = iob1;
            predictions = as_iob1;
        }
        Ok(Calibrated { predictions: Some(predictions), ..Calibrated::default() })
    }
}
