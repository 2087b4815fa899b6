//! Exchanges a row's copied values for others, in the text and the answer alike. A small model would
//! otherwise learn the training values by heart, and never learn to copy.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use toolkit_runtime::row::{Field, Row};
use toolkit_runtime::schema::{Schema, Values};
use toolkit_runtime::task::Task;
use toolkit_runtime::text::offsets::{ValueSpan, occurrences, value_offsets};

/// A row's label and chosen values. They may follow from what is copied, so only rows that agree in them exchange values.
type Chosen<'a> = Vec<(&'a str, &'a str)>;

pub struct Augmenter<'a> {
    schema: &'a Schema,
    /// The distinct training values of each field that is copied from the text.
    pools: BTreeMap<Chosen<'a>, BTreeMap<&'a str, Vec<&'a str>>>,
}

fn chosen<'a>(schema: &Schema, row: &'a Row) -> Chosen<'a> {
    let mut items = row.answer.items();
    items.retain(|(name, value)| value.is_empty() || schema.is_chosen(name));
    items
}

fn are_apart(spans: &[ValueSpan]) -> bool {
    spans.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start)
}

impl<'a> Augmenter<'a> {
    pub fn new(task: &'a Task, rows: &'a [Row]) -> Self {
        let schema = task.head.schema();
        let mut pools: BTreeMap<Chosen, BTreeMap<&str, BTreeSet<&str>>> = BTreeMap::new();
        // A value that has another within it would lose that in a new place.
        let is_flat = |row: &&Row| are_apart(&value_offsets(&row.text, &schema.copied(row)));
        for row in rows.iter().filter(|row| row.answer.fields().is_some()).filter(is_flat) {
            let pool = pools.entry(chosen(schema, row)).or_default();
            for (name, value) in row.answer.items().into_iter().filter(|(_, value)| !value.is_empty()) {
                let is_free = schema.rule(name).is_none_or(|rule| rule.values == Values::Free);
                if !is_free || (!task.head.generates() && !schema.is_chosen(name)) {
                    pool.entry(name).or_default().insert(value);
                }
            }
        }
        let listed = |pool: BTreeMap<_, BTreeSet<_>>| {
            pool.into_iter().map(|(name, all)| (name, Vec::from_iter(all))).collect()
        };
        Self { schema, pools: pools.into_iter().map(|(chosen, pool)| (chosen, listed(pool))).collect() }
    }

    /// `None` where nothing was exchanged. A row with a free value is left alone: that may derive from the others.
    pub fn vary(&self, row: &'a Row, chance: f64, random: &mut impl Rng) -> Option<Row> {
        let pools = self.pools.get(&chosen(self.schema, row))?;
        let answer = self.schema.copied(row);
        let old_spans = value_offsets(&row.text, &answer);
        if !are_apart(&old_spans) || old_spans.len() < answer.items().len() {
            return None;
        }
        let has_offsets = answer.fields()?.iter().all(|field| !field.starts.is_empty());
        let mut text = String::new();
        let mut new_spans = Vec::new();
        let mut copied = 0;
        for ValueSpan { field, value, range } in old_spans {
            let pool = pools.get(field)?;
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
        let mut varied = row.answer.clone();
        let fields = varied.fields_mut()?;
        fields.retain(|field| self.schema.is_chosen(&field.name));
        fields.extend(Field::of_spans(&text, new_spans));
        Some(Row::new(row.line.clone(), text, varied))
    }
}
