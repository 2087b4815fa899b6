//! Exchanges a row's copied values for others, in the text and the answer alike. A small model would
//! otherwise learn the training values by heart, and never learn to copy.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use toolkit_runtime::row::{Answer, Field, Row};
use toolkit_runtime::schema::Values;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::offsets::{ValueSpan, occurrences, value_offsets};

pub struct Augmenter<'a> {
    /// The distinct training values of each field that is copied from the text.
    pools: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Augmenter<'a> {
    pub fn new(task: &Task, rows: &'a [Row]) -> Self {
        let schema = task.head.schema();
        let mut pools: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (name, value) in rows.iter().flat_map(|row| row.answer.items()) {
            if schema.rule(name).is_some_and(|rule| rule.values != Values::Free) {
                pools.entry(name).or_default().insert(value);
            }
        }
        Self { pools: pools.into_iter().map(|(name, values)| (name, values.into_iter().collect())).collect() }
    }

    /// `None` where nothing was exchanged. A row with a free value is left alone: that may derive from the others.
    pub fn vary(&self, row: &Row, chance: f64, random: &mut impl Rng) -> Option<Row> {
        let Answer::Fields(fields) = &row.answer else { return None };
        let old_spans = value_offsets(&row.text, &row.answer);
        let apart = old_spans.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start);
        if !apart || old_spans.len() < row.answer.items().len() {
            return None;
        }
        let has_offsets = fields.iter().all(|field| !field.starts.is_empty());
        let mut text = String::new();
        let mut new_spans = Vec::new();
        let mut copied = 0;
        for ValueSpan { field, value, range } in old_spans {
            let pool = self.pools.get(field)?;
            let is_located = has_offsets || occurrences(&row.text, value).len() == 1;
            text += &row.text[copied..range.start];
            let start = text.len();
            if is_located && random.random_bool(chance) {
                text.push_str(pool.choose(random)?);
            } else {
                text.push_str(value);
            }
            new_spans.push((field, start..text.len()));
            copied = range.end;
        }
        text += &row.text[copied..];
        if text == row.text {
            return None;
        }
        let answer = Answer::Fields(Field::of_spans(&text, new_spans));
        Some(Row::new(row.line.clone(), text, answer))
    }
}
