//! The `spans` head: a tag for each word, decoded to spans of the user's own text. Offsets here are bytes.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use unicode_segmentation::GraphemeCursor;

use super::places::{ends_word, places, starts_word};
use super::{Engine, Example, Reply, Tag, Target, Task, tags};
use crate::data::{Answer, Field, Row};

/// Whether at most one span in a hundred starts or ends inside a word.
pub fn spans_hold_whole_words(rows: &[Row]) -> bool {
    let inside = |row: &Row| -> Vec<bool> {
        let trimmed =
            places(&row.text, &row.answer).into_iter().map(|(_, _, range)| trimmed(&row.text, range));
        trimmed
            .map(|range| !starts_word(&row.text, range.start) || !ends_word(&row.text, range.end))
            .collect()
    };
    let inside: Vec<bool> = rows.iter().flat_map(inside).collect();
    inside.iter().filter(|inside| **inside).count() * 100 <= inside.len()
}

fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_start().len();
    start..start + text[range].trim().len()
}

/// The least that a span can hold: it never cuts a token, nor a character as the reader sees it.
struct Word {
    first_token: usize,
    range: Range<usize>,
}

struct Reading {
    ids: Vec<u32>,
    words: Vec<Word>,
}

/// The tokens that a pass reads, and those of them that take their tags from it.
struct Window {
    read: Range<usize>,
    owned: Range<usize>,
}

/// Neighbours overlap by a quarter, and meet in the middle of the overlap, so each token has context on both sides.
fn windows(tokens: usize, size: usize) -> Vec<Window> {
    let (mut windows, margin, mut next) = (Vec::new(), size / 8, 0_usize);
    while next < tokens {
        let start = next.saturating_sub(margin).min(tokens.saturating_sub(size));
        let end = tokens.min(start + size);
        let owned = next..if end == tokens { end } else { end - margin };
        next = owned.end;
        windows.push(Window { read: start..end, owned });
    }
    windows
}

impl Task {
    fn read(&self, text: &str) -> Result<Reading> {
        let ((ids, ranges), mut words) = (self.tokenizer.encode_with_places(text)?, Vec::<Word>::new());
        for (token, range) in ranges.into_iter().enumerate() {
            let mut range = trimmed(text, range);
            if range.is_empty() {
                continue;
            }
            // A normalizer may have dropped the accent or the joiner that ends this character.
            let mut cursor = GraphemeCursor::new(text.floor_char_boundary(range.end - 1), text.len(), true);
            range.end = cursor.next_boundary(text, 0).ok().flatten().unwrap_or(range.end);
            match words.last_mut() {
                Some(word)
                    if range.start < word.range.end
                        || (self.spec.whole_words && !starts_word(text, range.start)) =>
                {
                    word.range.end = word.range.end.max(range.end);
                }
                _ => words.push(Word { first_token: token, range }),
            }
        }
        Ok(Reading { ids, words })
    }

    /// Each window's ids, and the words that it owns with their first tokens' places among those ids.
    fn passes<'a>(
        &self,
        reading: &'a Reading,
    ) -> impl Iterator<Item = (Vec<u32>, Vec<(usize, usize)>)> + use<'a, '_> {
        let (framing, words) = (usize::from(self.tokenizer.before.is_some()), &reading.words);
        windows(reading.ids.len(), self.spec.max_length).into_iter().map(move |Window { read, owned }| {
            let [first, end] =
                [owned.start, owned.end].map(|token| words.partition_point(|word| word.first_token < token));
            let own =
                (first..end).map(|word| (word, words[word].first_token - read.start + framing)).collect();
            (self.tokenizer.framed(&reading.ids[read]), own)
        })
    }

    /// Tags cannot overlap, so of spans that do, the longest is taught.
    pub(super) fn tagging_examples(&self, row: &Row) -> Result<Vec<Example>> {
        let (reading, mut spans) = (self.read(&row.text)?, places(&row.text, &row.answer));
        if let Some((name, value)) =
            row.answer.items().into_iter().find(|item| !spans.iter().any(|span| (span.0, span.1) == *item))
        {
            anyhow::bail!("the value {value:?} of `{name}` does not stand in the text");
        }
        let class = |field: Option<&str>, first: bool, last: bool| {
            tags::taught(&self.tags, field, first, last)
                .with_context(|| format!("the model has no tag for `{}`", field.unwrap_or("O")))
        };
        let (outside, words) = (class(None, true, false)?, &reading.words);
        let mut classes = vec![outside; words.len()];
        spans.sort_by_key(|(_, _, range)| std::cmp::Reverse(range.len()));
        for (name, _, range) in spans {
            let first = words.partition_point(|word| word.range.end <= range.start);
            let own =
                &mut classes[first..words.partition_point(|word| word.range.start < range.end).max(first)];
            if own.iter().all(|class| *class == outside) {
                for at in 0..own.len() {
                    own[at] = class(Some(name), at == 0, at + 1 == own.len())?;
                }
            }
        }
        let target = |(word, place): (usize, usize)| Target {
            place,
            classes: vec![(classes[word] as u32, 1.0)],
            about: Some(words[word].range.start),
        };
        let examples = self.passes(&reading).filter(|(_, own)| !own.is_empty());
        let examples: Vec<_> = examples
            .map(|(ids, own)| Example { ids, shared: 0, targets: own.into_iter().map(target).collect() })
            .collect();
        anyhow::ensure!(!examples.is_empty(), "the text has no word");
        Ok(examples)
    }

    pub(super) fn tag(&self, engine: &mut dyn Engine, texts: &[&str]) -> Result<Vec<Reply>> {
        let began = Instant::now();
        let readings: Vec<Reading> = texts.iter().map(|text| self.read(text)).collect::<Result<_>>()?;
        let (mut windows, mut owners) = (Vec::new(), Vec::new());
        for (text, reading) in readings.iter().enumerate() {
            for (ids, own) in self.passes(reading) {
                windows.push(ids);
                owners.push((text, own));
            }
        }
        let (mut replies, width) = (vec![Reply::default(); texts.len()], self.tags.len());
        for ((text, own), scores) in owners.into_iter().zip(self.score(engine, &windows)?) {
            let words = &readings[text].words;
            let of_word = |(word, place): (usize, usize)| {
                (words[word].range.start, scores[place * width..][..width].to_vec())
            };
            replies[text].logits.extend(own.into_iter().map(of_word));
            replies[text].prompt_tokens += scores.len() / width;
        }
        let finish = |((reply, text), reading): ((Reply, &&str), &Reading)| {
            if !reply.logits.iter().flat_map(|(_, logits)| logits).all(|logit| logit.is_finite()) {
                return Reply::failed("the model's output is not finite");
            }
            let path = tags::best_path(&self.tags, &reply.logits);
            let certainty =
                |((_, logits), tag): (&(usize, Vec<f32>), &usize)| self.probabilities(logits, 1.0)[*tag];
            let confidence = reply.logits.iter().zip(&path).map(certainty).reduce(f64::min);
            Reply {
                answer: Some(Answer::Fields(self.fields(text, &reading.words, &path))),
                confidence,
                ..reply
            }
            .answered_at_once(began)
        };
        Ok(replies.into_iter().zip(texts).zip(&readings).map(finish).collect())
    }

    fn fields(&self, text: &str, words: &[Word], path: &[usize]) -> Vec<Field> {
        let (mut spans, mut before) = (Vec::<(&str, Range<usize>)>::new(), None::<&Tag>);
        for (word, tag) in words.iter().zip(path.iter().map(|tag| &self.tags[*tag])) {
            match (tag.field.as_deref(), spans.last_mut()) {
                (Some(_), Some((_, range))) if before.is_some_and(|before| tag.carries_on(before)) => {
                    range.end = word.range.end
                }
                (Some(field), _) => spans.push((field, word.range.clone())),
                (None, _) => {}
            }
            before = Some(tag);
        }
        let mut fields = Field::of_spans(text, spans);
        fields.iter_mut().for_each(|field| field.list = self.spec.schema.is_list(field));
        fields
    }
}
