//! A word has one tag on each level. Spans that nest or overlap stand on different levels, and most tasks need one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};

use super::windows::{Word, words_within};
use crate::row::Row;
use crate::schema::Schema;
use crate::score::calibration::softmax;
use crate::text::offsets::{ValueSpan, value_offsets, without_overlaps};
use crate::text::tags::{TagSet, best_path, tag_names};

const MOST_LEVELS: usize = 16;
/// How deep a field is learnt to nest in itself.
const MOST_DEPTH: usize = 4;
/// Fewer overlaps of two fields than this are taken for slips.
const FEWEST_OVERLAPS: usize = 2;

/// A field, and how many longer spans of the same field lie around or across it.
type Slot<'a> = (&'a str, usize);

/// The names of each level's tags. Fields that never overlap share a level, where they compete for a word.
pub fn plan(schema: &Schema, rows: &[Row]) -> Vec<Vec<String>> {
    let copied = schema.rules().iter().filter(|rule| !rule.is_chosen());
    let mut counts: BTreeMap<Slot, usize> = copied.map(|rule| ((rule.name.as_str(), 0), 0)).collect();
    let mut overlaps: BTreeMap<(Slot, Slot), usize> = BTreeMap::new();
    for row in rows {
        let answer = schema.copied(row);
        let spans = with_depths(schema, value_offsets(&row.text, &answer));
        for (at, (slot, range)) in spans.iter().enumerate() {
            *counts.entry(*slot).or_default() += 1;
            for (other, _) in spans[at + 1..].iter().take_while(|(_, later)| later.start < range.end) {
                *overlaps.entry((*slot, *other)).or_default() += 1;
                *overlaps.entry((*other, *slot)).or_default() += 1;
            }
        }
    }
    let mut slots = Vec::from_iter(counts);
    slots.retain(|((_, depth), count)| *depth == 0 || *count >= FEWEST_OVERLAPS);
    slots.sort_by_key(|((_, depth), count)| (*depth, Reverse(*count)));

    let mut levels: Vec<Vec<Slot>> = vec![Vec::new()];
    for (slot, _) in slots {
        let (field, depth) = slot;
        let clashes = |level: &usize| -> usize {
            let counts = levels[*level].iter().filter_map(|other| overlaps.get(&(slot, *other)));
            counts.filter(|count| **count >= FEWEST_OVERLAPS).sum()
        };
        // A field's inner spans come after its outer ones, which is the order in which spans are given their levels.
        let outer = levels.iter().rposition(|level| level.iter().any(|(other, _)| *other == field));
        let open = outer.map_or(0, |level| level + 1)..levels.len();
        match open.min_by_key(clashes) {
            Some(level) if clashes(&level) == 0 => levels[level].push(slot),
            _ if levels.len() < MOST_LEVELS => levels.push(vec![slot]),
            Some(level) if depth == 0 => levels[level].push(slot),
            _ => {}
        }
    }
    let fields =
        |level: &Vec<Slot>| tag_names(level.iter().map(|(field, _)| *field).collect::<BTreeSet<_>>());
    levels.iter().map(fields).collect()
}

/// In the order of the text.
fn with_depths<'a>(schema: &'a Schema, spans: Vec<ValueSpan>) -> Vec<(Slot<'a>, Range<usize>)> {
    let mut by_field: BTreeMap<&str, Vec<ValueSpan>> = BTreeMap::new();
    for span in spans {
        by_field.entry(span.field).or_default().push(span);
    }
    let mut found = Vec::new();
    for (field, mut rest) in by_field {
        let Some(rule) = schema.rule(field) else { continue };
        for depth in 0..MOST_DEPTH {
            let outermost = without_overlaps(rest.clone());
            let taken: BTreeSet<_> =
                outermost.iter().map(|span| (span.range.start, span.range.end)).collect();
            rest.retain(|span| !taken.contains(&(span.range.start, span.range.end)));
            found.extend(outermost.into_iter().map(|span| ((rule.name.as_str(), depth), span.range)));
        }
    }
    found.sort_by_key(|(_, range)| range.start);
    found
}

#[derive(Clone, Debug)]
pub struct Level {
    pub tags: TagSet,
    /// Its tags among the head's classes.
    pub classes: Range<usize>,
}

/// A span as a level's tags give it.
pub struct Found<'a> {
    pub field: &'a str,
    pub range: Range<usize>,
    /// Of its words' tags, and of the next word not carrying it on.
    pub probability: f64,
}

/// For each level, each word's tag. Longer spans choose first, and each takes the first level of its field that is free.
pub fn word_tags(levels: &[Level], mut spans: Vec<ValueSpan>, words: &[Word]) -> Result<Vec<Vec<usize>>> {
    let missing = |field: &str| format!("the model has no tag for `{field}`");
    let mut outside = Vec::new();
    for level in levels {
        outside.push(level.tags.target(None, true, false).with_context(|| missing("O"))?);
    }
    let mut tags: Vec<Vec<usize>> = outside.iter().map(|tag| vec![*tag; words.len()]).collect();
    spans.sort_by_key(|span| Reverse(span.range.len()));
    for span in spans {
        let covered = words_within(words, &span.range);
        let mut own = (0..levels.len()).filter(|level| levels[*level].tags.has(span.field)).peekable();
        own.peek().with_context(|| missing(span.field))?;
        let is_free = |level: &usize| tags[*level][covered.clone()].iter().all(|tag| *tag == outside[*level]);
        let Some(level) = own.find(is_free) else { continue };
        for word in covered.clone() {
            let tag =
                levels[level].tags.target(Some(span.field), word == covered.start, word + 1 == covered.end);
            tags[level][word] = tag.with_context(|| missing(span.field))?;
        }
    }
    Ok(tags)
}

impl Level {
    /// The spans of the likeliest tags, and the probability of the least likely of those. `logits` has each word's.
    pub fn decode(&self, words: &[Word], logits: &[(usize, Vec<f32>)]) -> (Vec<Found<'_>>, f64) {
        let own: Vec<&[f32]> =
            logits[..words.len()].iter().map(|(_, all)| &all[self.classes.clone()]).collect();
        let mut spans: Vec<Found> = Vec::new();
        let mut least = 1.0_f64;
        let mut before: Option<usize> = None;
        for ((word, logits), number) in words.iter().zip(&own).zip(best_path(&self.tags, &own)) {
            let probabilities = softmax(logits, 1.0);
            let probability = probabilities[number];
            let tag = &self.tags.tags[number];
            let open = before.zip(spans.last_mut());
            least = least.min(probability);
            before = tag.field.as_ref().map(|_| number);
            if let Some((last, span)) = open {
                if tag.carries_on(&self.tags.tags[last]) {
                    span.range.end = word.range.end;
                    span.probability *= probability;
                    continue;
                }
                span.probability *=
                    1.0 - self.tags.successors(last).map(|next| probabilities[next]).sum::<f64>();
            }
            if let Some(field) = &tag.field {
                spans.push(Found { field, range: word.range.clone(), probability });
            }
        }
        (spans, least)
    }
}
