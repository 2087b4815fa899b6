//! What a field's training values show: whether it is copied from the text or chosen from a list, and how many it has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::row::{Field, Row, folded};
use crate::text::offsets::{ends_word, in_other_case, occurrences, starts_word};
use crate::typed::{FieldType, NamedType};

/// A field with more distinct values is chosen from a list only if the recipe says so.
const MOST_CHOICES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FieldRule {
    pub name: String,
    pub values: Values,
    pub list: Listed,
    /// The closed list that its values are chosen from. Empty for a field that is copied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
}

/// The narrowest of these that every training value of the field fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Values {
    /// A stretch of the text that starts and ends at the edge of a word.
    Words,
    /// Any stretch of the text.
    Characters,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listed {
    Never,
    /// A list where there are several values, a string where there is one.
    Several,
    Always,
}

impl FieldRule {
    /// For a field that no training row shows.
    pub fn copied(name: impl Into<String>, values: Values) -> Self {
        Self { name: name.into(), values, list: Listed::Several, choices: Vec::new() }
    }

    pub fn is_chosen(&self) -> bool {
        !self.choices.is_empty()
    }

    /// In the order of their names.
    pub(super) fn learn_all(rows: &[Row], types: &BTreeMap<String, FieldType>) -> Vec<Self> {
        let mut usages: BTreeMap<&str, Usage> = BTreeMap::new();
        for row in rows {
            for field in row.answer.fields().unwrap_or_default() {
                usages.entry(&field.name).or_insert_with(Usage::unseen).add(&row.text, field);
            }
        }
        usages.iter().map(|(name, usage)| usage.rule(name, types.get(*name))).collect()
    }
}

/// How the training rows use one field.
struct Usage<'a> {
    values: Values,
    ever_several: bool,
    always_a_list: bool,
    /// Whether any value comes with its place in the text.
    has_offsets: bool,
    counts: BTreeMap<&'a str, usize>,
    /// How many values do not stand in their text, in any case.
    absent: usize,
}

impl<'a> Usage<'a> {
    fn unseen() -> Self {
        Self {
            values: Values::Words,
            ever_several: false,
            always_a_list: true,
            has_offsets: false,
            counts: BTreeMap::new(),
            absent: 0,
        }
    }

    fn add(&mut self, text: &str, field: &'a Field) {
        for (at, value) in field.values.iter().enumerate() {
            *self.counts.entry(value).or_default() += 1;
            let is_whole = |start: &usize| starts_word(text, *start) && ends_word(text, start + value.len());
            // Searching the text for each of its spans is slow, and needed only where that could change the rule.
            let is_settled = field
                .starts
                .get(at)
                .is_some_and(|start| is_whole(start) || self.values >= Values::Characters);
            if !is_settled {
                let fit = narrowest_fit(text, value);
                self.values = self.values.max(fit);
                self.absent += usize::from(fit == Values::Free && in_other_case(text, value).is_none());
            }
        }
        self.has_offsets |= !field.starts.is_empty();
        self.ever_several |= field.values.len() > 1;
        self.always_a_list &= field.list;
    }

    /// The commonest spelling of each value, and how often the value stands in any spelling.
    fn distinct(&self) -> Vec<(&'a str, usize)> {
        let mut by_count = Vec::from_iter(&self.counts);
        by_count.sort_by_key(|(_, count)| Reverse(**count));
        let mut distinct: BTreeMap<String, (&str, usize)> = BTreeMap::new();
        for (value, count) in by_count {
            let (_, total) = distinct.entry(folded(value)).or_insert((value.trim(), 0));
            *total += count;
        }
        distinct.into_values().filter(|(value, _)| !value.is_empty()).collect()
    }

    /// Copying misses the values that are not in their text. A list misses those that it has never seen, which are
    /// about as many as it has seen once.
    fn is_better_chosen(&self) -> bool {
        let total: usize = self.counts.values().sum();
        if self.has_offsets || 10 * self.absent < total {
            return false;
        }
        let distinct = self.distinct();
        let seen_once = distinct.iter().filter(|(_, count)| *count == 1).count();
        seen_once < self.absent && distinct.len() <= MOST_CHOICES.min(total / 2)
    }

    fn rule(&self, name: &str, stated: Option<&FieldType>) -> FieldRule {
        let list = if self.always_a_list {
            Listed::Always
        } else if self.ever_several {
            Listed::Several
        } else {
            Listed::Never
        };
        let is_chosen = match stated {
            None => self.is_better_chosen(),
            Some(FieldType::Named(NamedType::Choice)) => true,
            Some(FieldType::Named(NamedType::Boolean) | FieldType::Choices(_)) => !self.has_offsets,
            Some(FieldType::Named(_)) => false,
        };
        if !is_chosen {
            return FieldRule { list, ..FieldRule::copied(name, self.values) };
        }
        let choices = self.distinct().into_iter().map(|(value, _)| value.to_owned()).collect();
        FieldRule { name: name.into(), values: Values::Free, list, choices }
    }
}

fn narrowest_fit(text: &str, value: &str) -> Values {
    match occurrences(text, value).first() {
        Some(range) if starts_word(text, range.start) && ends_word(text, range.end) => Values::Words,
        Some(_) => Values::Characters,
        None => Values::Free,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::{Answer, Line};

    fn choices(stated: Option<NamedType>, row: impl Fn(usize) -> (String, String)) -> Vec<String> {
        let row = |number| {
            let (text, value) = row(number);
            let field = Field { name: "f".into(), values: vec![value], ..Field::default() };
            Row::new(Line::Number(number), text, Answer::Fields(vec![field]))
        };
        let rows: Vec<Row> = (0..60).map(row).collect();
        let types = stated.into_iter().map(|named| ("f".into(), FieldType::Named(named))).collect();
        FieldRule::learn_all(&rows, &types).remove(0).choices
    }

    #[test]
    fn a_field_is_chosen_if_its_values_repeat_and_cannot_be_copied_unless_its_type_says_otherwise() {
        let priority =
            |n: usize| ("a high shelf".into(), ["high", "low", "high", "low", "High "][n % 5].into());
        assert_eq!(choices(None, priority), ["high", "low"]);
        assert!(choices(Some(NamedType::Text), priority).is_empty());

        let city = |n: usize| (["to Oslo", "to Rome"][n % 2].into(), ["Oslo", "Rome"][n % 2].into());
        assert!(choices(None, city).is_empty());
        assert_eq!(choices(Some(NamedType::Choice), city), ["Oslo", "Rome"]);

        let in_lower_case = |n: usize| (["to oslo", "to Rome"][n % 2].into(), ["Oslo", "Rome"][n % 2].into());
        assert!(choices(None, in_lower_case).is_empty());

        let mistyped_order =
            |n: usize| (format!("order {}", n + usize::from(n.is_multiple_of(4))), n.to_string());
        assert!(choices(None, mistyped_order).is_empty());
    }
}
