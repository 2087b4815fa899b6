//! Values that a text has more than once. A spreadsheet names such a value once, and does not say where.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::windows::{Word, words_within};
use crate::prediction::Extracted;
use crate::row::{Answer, Row};
use crate::schema::Schema;
use crate::text::offsets::{ValueSpan, occurrences};

/// The fields of which two or more rows give a repeated value once, and no row gives one twice.
pub fn given_once(schema: &Schema, rows: &[Row]) -> BTreeSet<String> {
    let mut once: BTreeMap<&str, usize> = BTreeMap::new();
    let mut twice = BTreeSet::new();
    for row in rows {
        let fields = row.answer.fields().unwrap_or_default().iter();
        for field in fields.filter(|field| field.starts.is_empty() && !schema.is_chosen(&field.name)) {
            let distinct: BTreeSet<&String> = field.values.iter().collect();
            if distinct.len() < field.values.len() {
                twice.insert(field.name.as_str());
            } else if distinct.iter().any(|value| occurrences(&row.text, value).len() > 1) {
                *once.entry(&field.name).or_default() += 1;
            }
        }
    }
    once.into_iter()
        .filter(|(name, rows)| *rows >= 2 && !twice.contains(name))
        .map(|(name, _)| name.into())
        .collect()
}

/// For each word, whether it is of a further mention of a value without offsets. It may be the one that was meant, so
/// it is not taught as standing outside. `spans` are the mentions that are taught.
pub fn words_in_doubt(text: &str, answer: &Answer, spans: &[ValueSpan], words: &[Word]) -> Vec<bool> {
    let unplaced = answer.items_with_offsets().into_iter().filter(|(_, _, start)| start.is_none());
    let values: BTreeSet<&str> = unplaced.map(|(_, value, _)| value).collect();
    let mut in_doubt = vec![false; words.len()];
    for range in values.into_iter().flat_map(|value| occurrences(text, value)) {
        in_doubt[words_within(words, &range)].fill(true);
    }
    for span in spans {
        in_doubt[words_within(words, &span.range)].fill(false);
    }
    in_doubt
}

/// Keeps the surest of a span that two levels give, and of equal values of a field in `given_once`. The rest come in
/// the order of the text.
pub fn without_repeats(mut spans: Vec<Extracted>, given_once: &BTreeSet<String>) -> Vec<Extracted> {
    spans.sort_by(|a, b| b.score.unwrap_or(0.0).total_cmp(&a.score.unwrap_or(0.0)));
    let mut seen = HashSet::new();
    spans.retain(|span| {
        let start = span.start.filter(|_| !given_once.contains(&span.field));
        seen.insert((span.field.clone(), span.text.clone(), start))
    });
    spans.sort_by(|a, b| (a.start, &a.field, &a.text).cmp(&(b.start, &b.field, &b.text)));
    spans
}
