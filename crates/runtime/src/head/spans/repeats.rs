//! Values that a text has more than once, and fields with more than one value. A spreadsheet names a repeated value once, and
//! does not say where.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::windows::{Word, words_within};
use crate::prediction::Extracted;
use crate::row::{Answer, Row};
use crate::schema::{Listed, Schema};
use crate::text::offsets::{ValueSpan, occurrences};

/// A second value of a field that has never had one needs this score.
pub const LEAST_EXTRA_SCORE: f64 = 0.5;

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

/// Of a field that no training row has twice, keeps the surest value and those that are likely right.
pub fn without_unlikely_extras(mut spans: Vec<Extracted>, schema: &Schema) -> Vec<Extracted> {
    let mut least: BTreeMap<String, f64> = BTreeMap::new();
    for span in &spans {
        if schema.rule(&span.field).is_some_and(|rule| rule.list == Listed::Never) {
            let least = least.entry(span.field.clone()).or_default();
            *least = span.score.unwrap_or(0.0).clamp(*least, LEAST_EXTRA_SCORE);
        }
    }
    spans.retain(|span| span.score.zip(least.get(&span.field)).is_none_or(|(score, least)| score >= *least));
    spans
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{FieldRule, Values};

    #[test]
    fn a_field_of_one_value_gets_a_second_only_if_that_is_likely() {
        let rule = |name: &str, list: Listed| FieldRule { list, ..FieldRule::copied(name, Values::Words) };
        let schema =
            Schema::Fields { fields: vec![rule("many", Listed::Several), rule("one", Listed::Never)] };
        let kept = |field: &str, scores: &[Option<f64>]| -> Vec<Option<f64>> {
            let span = |score: &Option<f64>| Extracted {
                field: field.into(),
                score: *score,
                ..Extracted::default()
            };
            let spans = without_unlikely_extras(scores.iter().map(span).collect(), &schema);
            spans.into_iter().map(|span| span.score).collect()
        };
        assert_eq!(kept("one", &[Some(0.02), Some(0.9), Some(0.6)]), [Some(0.9), Some(0.6)]);
        assert_eq!(kept("one", &[Some(0.3), Some(0.1)]), [Some(0.3)]);
        assert_eq!(kept("one", &[None, None]), [None, None]);
        assert_eq!(kept("many", &[Some(0.02), Some(0.9)]), [Some(0.02), Some(0.9)]);
    }
}
