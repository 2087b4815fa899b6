//! Exchanges a row's copied values for others, in the text and the answer alike. A small model would
//! otherwise learn the training values by heart, and never learn to copy.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rand::prelude::*;

use crate::data::{Answer, Row};
use crate::task::Task;
use crate::task::schema::{Values, occurrences};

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
        let Answer::Fields(fields) = &row.answer else { return None };
        let places: Vec<Vec<Range<usize>>> = fields
            .iter()
            .flat_map(|field| &field.values)
            .map(|value| occurrences(&row.text, value))
            .collect();
        let overlapping = |own: &Range<usize>| {
            places.iter().flatten().filter(|p| p.start < own.end && own.start < p.end).count()
        };
        let (mut fields, mut own_places, mut edits) = (fields.clone(), places.iter(), Vec::new());
        for field in &mut fields {
            let pool = self.pools.get(field.name.as_str())?;
            for (value, own) in field.values.iter_mut().zip(&mut own_places) {
                if let [place] = &own[..]
                    && overlapping(place) == 1
                    && random.random_bool(chance)
                {
                    *value = (*pool.choose(random)?).to_owned();
                    edits.push((place.clone(), value.clone()));
                }
            }
        }
        edits.sort_by_key(|(place, _)| std::cmp::Reverse(place.start));
        let mut text = row.text.clone();
        for (place, value) in &edits {
            text.replace_range(place.clone(), value);
        }
        (!edits.is_empty()).then_some(Row { line: row.line, text, answer: Answer::Fields(fields) })
    }
}
