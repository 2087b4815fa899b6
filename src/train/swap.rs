//! Exchanges a row's copied values for others, in the text and the answer alike. A small model would
//! otherwise learn the training values by heart, and never learn to copy.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;

use crate::data::{Answer, Field, Row};
use crate::task::Task;
use crate::task::places::{occurrences, places};
use crate::task::schema::Values;

pub struct Swapper<'a> {
    /// The distinct training values of each field that is copied from the text.
    pools: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Swapper<'a> {
    pub fn new(task: &Task, rows: &'a [Row]) -> Self {
        let mut pools: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (name, value) in rows.iter().flat_map(|row| row.answer.items()) {
            if task.spec.schema.rule(name).is_some_and(|rule| rule.values != Values::Free) {
                pools.entry(name).or_default().insert(value);
            }
        }
        Self { pools: pools.into_iter().map(|(name, values)| (name, values.into_iter().collect())).collect() }
    }

    /// `None` where nothing was exchanged. A row with a free value is left alone: that may derive from the others.
    pub fn vary(&self, row: &Row, chance: f64, random: &mut impl Rng) -> Option<Row> {
        let (Answer::Fields(fields), places) = (&row.answer, places(&row.text, &row.answer)) else {
            return None;
        };
        let apart = places.windows(2).all(|pair| pair[0].2.end <= pair[1].2.start);
        if !apart || places.len() < row.answer.items().len() {
            return None;
        }
        let has_offsets = fields.iter().all(|field| !field.starts.is_empty());
        let (mut text, mut spans, mut copied) = (String::new(), Vec::new(), 0);
        for (name, value, range) in places {
            let (pool, certain) =
                (self.pools.get(name)?, has_offsets || occurrences(&row.text, value).len() == 1);
            text += &row.text[copied..range.start];
            let start = text.len();
            text += if certain && random.random_bool(chance) { pool.choose(random)? } else { value };
            spans.push((name, start..text.len()));
            copied = range.end;
        }
        text += &row.text[copied..];
        (text != row.text).then(|| Row {
            line: row.line.clone(),
            answer: Answer::Fields(Field::of_spans(&text, spans)),
            text,
        })
    }
}
