//! An averaged perceptron that tags each word in turn, from its spelling, its neighbours and the tag before it.

use std::collections::HashMap;
use std::ops::Range;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::row::Row;
use toolkit_runtime::schema::Schema;
use toolkit_runtime::text::offsets::value_offsets;
use toolkit_runtime::text::words::{hash, words};

const PASSES: usize = 8;
/// By which the right tag must win in training: about half of what one update adds to its lead.
const MARGIN: f32 = 16.0;
/// That one feature has weights for. A feature of every word would otherwise make the time grow with words x fields.
const MOST_TAGS: usize = 256;
/// The tag of a word in no span. Field `n` has `2n + 1` where a span begins, and `2n + 2` within it.
const OUTSIDE: usize = 0;

#[derive(Default)]
pub struct Tagger {
    fields: Vec<String>,
    weights: HashMap<u64, Vec<Weight>>,
}

struct Weight {
    tag: usize,
    value: f32,
    /// Each change times the step at which it was made, from which the mean over all steps follows.
    weighted_changes: f64,
}

struct Word {
    range: Range<usize>,
    itself: u64,
    features: Vec<u64>,
}

fn featured_words(text: &str) -> Vec<Word> {
    let ranges: Vec<Range<usize>> = words(text).collect();
    let lower: Vec<String> = ranges.iter().map(|range| text[range.clone()].to_lowercase()).collect();
    let shapes: Vec<String> = ranges.iter().map(|range| shape(&text[range.clone()])).collect();
    let mut featured = Vec::new();
    for (at, range) in ranges.into_iter().enumerate() {
        let near = |offset: isize| lower.get(at.wrapping_add_signed(offset)).map_or("", String::as_str);
        let near_shape =
            |offset: isize| shapes.get(at.wrapping_add_signed(offset)).map_or("", String::as_str);
        let word = near(0);
        let itself = hash(&["word", word]);
        let mut features = vec![
            itself,
            hash(&["bias"]),
            hash(&["-1", near(-1)]),
            hash(&["-2", near(-2)]),
            hash(&["+1", near(1)]),
            hash(&["+2", near(2)]),
            hash(&["-1 0", near(-1), word]),
            hash(&["0 +1", word, near(1)]),
            hash(&["-2 -1", near(-2), near(-1)]),
            hash(&["shape", near_shape(0)]),
            hash(&["shapes", near_shape(-1), near_shape(0), near_shape(1)]),
        ];
        for ((end, _), (start, _)) in
            word.char_indices().skip(2).zip(word.char_indices().rev().skip(1)).take(3)
        {
            features.extend([hash(&["prefix", &word[..end]]), hash(&["suffix", &word[start..]])]);
        }
        featured.push(Word { range, itself, features });
    }
    featured
}

/// `Aa` for `Oslo`, and `0` for `2026`.
fn shape(word: &str) -> String {
    let class = |c: char| match c {
        _ if c.is_uppercase() => 'A',
        _ if c.is_alphabetic() => 'a',
        _ if c.is_numeric() => '0',
        _ => c,
    };
    let mut classes: Vec<char> = word.chars().map(class).collect();
    classes.dedup();
    classes.into_iter().collect()
}

impl Word {
    fn features_after(&self, previous: usize) -> impl Iterator<Item = u64> {
        let tag = hash(&["tag", &previous.to_string()]);
        self.features.iter().copied().chain([tag, tag ^ self.itself])
    }
}

impl Tagger {
    pub fn fit(rows: &[Row], schema: &Schema) -> Self {
        let mut tagger = Self::default();
        let mut numbers = HashMap::new();
        let mut tagged: Vec<(Vec<Word>, Vec<usize>)> = Vec::new();
        for row in rows {
            let words = featured_words(&row.text);
            let mut tags = vec![OUTSIDE; words.len()];
            for span in value_offsets(&row.text, &schema.copied(row)) {
                let field = *numbers.entry(span.field.to_owned()).or_insert_with(|| {
                    tagger.fields.push(span.field.into());
                    tagger.fields.len() - 1
                });
                let first = words.partition_point(|word| word.range.end <= span.range.start);
                let end = words.partition_point(|word| word.range.start < span.range.end);
                if first < end && tags[first..end].iter().all(|tag| *tag == OUTSIDE) {
                    tags[first..end].fill(2 * field + 2);
                    tags[first] = 2 * field + 1;
                }
            }
            tagged.push((words, tags));
        }
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut step = 1.0;
        let mut scores = tagger.zero_scores();
        for _ in 0..PASSES {
            tagged.shuffle(&mut random);
            for (words, tags) in &tagged {
                let mut previous = OUTSIDE;
                for (word, tag) in words.iter().zip(tags) {
                    scores[*tag] = -MARGIN;
                    let given = tagger.best_tag(word, previous, &mut scores);
                    scores[*tag] = 0.0;
                    if given != *tag {
                        tagger.change(word, previous, *tag, 1.0, step);
                        tagger.change(word, previous, given, -1.0, step);
                    }
                    previous = *tag;
                    step += 1.0;
                }
            }
        }
        for weight in tagger.weights.values_mut().flatten() {
            weight.value -= (weight.weighted_changes / step) as f32;
        }
        tagger
    }

    fn change(&mut self, word: &Word, previous: usize, tag: usize, by: f32, step: f64) {
        for feature in word.features_after(previous) {
            let weights = self.weights.entry(feature).or_default();
            let at = weights.iter().position(|weight| weight.tag == tag).unwrap_or(weights.len());
            if at == MOST_TAGS {
                continue;
            }
            if at == weights.len() {
                weights.push(Weight { tag, value: 0.0, weighted_changes: 0.0 });
            }
            weights[at].value += by;
            weights[at].weighted_changes += f64::from(by) * step;
        }
    }

    fn zero_scores(&self) -> Vec<f32> {
        vec![0.0; 2 * self.fields.len() + 1]
    }

    /// The weights are added to `scores`, which are then zeroed. A span begins only with a tag that some feature has a weight for.
    fn best_tag(&self, word: &Word, previous: usize, scores: &mut [f32]) -> usize {
        let lists: Vec<_> =
            word.features_after(previous).filter_map(|feature| self.weights.get(&feature)).collect();
        let weights = || lists.iter().copied().flatten();
        for weight in weights() {
            scores[weight.tag] += weight.value;
        }
        let beginnings = weights().map(|weight| weight.tag).filter(|tag| tag % 2 == 1);
        let allowed = beginnings.chain([previous.next_multiple_of(2), OUTSIDE]);
        let best = allowed.max_by(|a, b| f32::total_cmp(&scores[*a], &scores[*b])).unwrap_or(OUTSIDE);
        for weight in weights() {
            scores[weight.tag] = 0.0;
        }
        best
    }

    pub fn spans(&self, text: &str) -> Vec<(&str, Range<usize>)> {
        let mut spans: Vec<(&str, Range<usize>)> = Vec::new();
        let mut tag = OUTSIDE;
        let mut scores = self.zero_scores();
        for word in featured_words(text) {
            tag = self.best_tag(&word, tag, &mut scores);
            if tag % 2 == 1 {
                spans.push((&self.fields[tag / 2], word.range));
            } else if tag != OUTSIDE
                && let Some((_, range)) = spans.last_mut()
            {
                range.end = word.range.end;
            }
        }
        spans
    }
}
