//! What each column of a sample of records holds.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::record::Record;
use crate::{cells, tokens};

pub struct Profile<'a> {
    pub name: &'a str,
    /// Its cells that are not blank, each with its record.
    pub filled: Vec<(&'a Record, &'a Value)>,
    /// The records of the sample.
    pub rows: usize,
}

/// In the order in which the columns first appear.
pub fn profiles<'a>(sample: &[&'a Record]) -> Vec<Profile<'a>> {
    let mut profiles: Vec<Profile> = Vec::new();
    let mut places = HashMap::new();
    for record in sample {
        for (name, cell) in &record.cells {
            let at = *places.entry(name).or_insert_with(|| {
                profiles.push(Profile { name, filled: Vec::new(), rows: sample.len() });
                profiles.len() - 1
            });
            if !cells::is_blank(cell) {
                profiles[at].filled.push((record, cell));
            }
        }
    }
    profiles
}

/// In a script without spaces, two characters count as one.
pub fn words(text: &str) -> usize {
    let spaced = text.split_whitespace().filter(|word| word.contains(char::is_alphabetic)).count();
    spaced + text.chars().filter(|one| tokens::is_unspaced(*one)).count() / 2
}

impl Profile<'_> {
    /// Whether there are cells, and at least `tenths` of them are so.
    pub fn share_is(&self, tenths: usize, is: impl Fn(&Record, &Value) -> bool) -> bool {
        let count = self.filled.iter().filter(|(record, cell)| is(record, cell)).count();
        count > 0 && count * 10 >= self.filled.len() * tenths
    }

    pub fn has_gaps(&self) -> bool {
        self.filled.len() < self.rows
    }

    fn distinct(&self) -> usize {
        self.filled.iter().map(|(_, cell)| cell.to_string()).collect::<HashSet<_>>().len()
    }

    /// Of all its strings. A list or an object that is spelled out has none.
    pub fn words(&self) -> usize {
        let of_cell = |(_, cell): &(&Record, &Value)| cells::structured(cell).as_str().map_or(0, words);
        self.filled.iter().map(of_cell).sum()
    }

    /// Phrases or more, rather than names or codes. They may repeat.
    pub fn is_prose(&self) -> bool {
        !self.filled.is_empty() && 2 * self.words() >= 5 * self.filled.len()
    }

    pub fn is_free_text(&self) -> bool {
        self.is_prose() && !self.repeats()
    }

    fn repeats(&self) -> bool {
        2 * self.distinct() <= self.filled.len()
    }

    /// A few values that repeat, alone or in lists. In a very small file, one repeat has to do.
    pub fn holds_labels(&self) -> bool {
        let mut labels = Vec::new();
        for (_, cell) in &self.filled {
            for item in cells::one_or_many(&cells::structured(cell)) {
                let Some(label) = cells::scalar(item) else { return false };
                labels.extend(label.split(['|', ';', ',']).map(|part| part.trim().to_owned()));
            }
        }
        let distinct = labels.iter().collect::<HashSet<_>>().len();
        let most = if labels.len() < 12 { labels.len().saturating_sub(1) } else { labels.len() / 2 };
        (2..=most).contains(&distinct) && !self.is_free_text()
    }

    pub fn has_letters(&self) -> bool {
        let starts_with_digit =
            |cell: &Value| cell.as_str().is_some_and(|text| text.starts_with(char::is_numeric));
        let is_date = |cell: &Value| starts_with_digit(cell) && cell.to_string().contains(':');
        self.share_is(5, |_, cell| cell.to_string().contains(char::is_alphabetic) && !is_date(cell))
    }

    /// Its cells say whether a label applies. A few may say `?` or -1, which is then an error in their rows.
    pub fn holds_marks(&self) -> bool {
        let is_other_number = |cell: &Value| {
            let number = cells::scalar(cell).and_then(|text| text.trim().parse::<f64>().ok());
            cells::mark(cell).is_none() && number.is_some_and(|number| number >= 0.0)
        };
        self.share_is(8, |_, cell| cells::mark(cell).is_some())
            && !self.filled.iter().any(|(_, cell)| is_other_number(cell))
    }

    pub fn holds_lists(&self) -> bool {
        self.share_is(10, |_, cell| cells::structured(cell).is_array())
    }

    /// Plainly meant for an extractor: most cells that tell have fields, spans, or a tag for each token.
    pub fn holds_spans(&self) -> bool {
        let votes: Vec<bool> =
            self.filled.iter().filter_map(|(record, cell)| holds_spans(record, cell)).collect();
        2 * votes.iter().filter(|vote| **vote).count() > votes.len()
    }

    /// Whether nearly all of its values stand in their row's text, as a field's do.
    pub fn quotes(&self, text_column: &str) -> bool {
        self.share_is(9, |record, cell| {
            let text = record.cells.get(text_column).and_then(Value::as_str).unwrap_or_default();
            let stands =
                |value: &Value| value.as_str().is_some_and(|value| value.len() > 1 && text.contains(value));
            cells::one_or_many(&cells::structured(cell)).iter().all(stands)
        })
    }
}

/// `None` where the cell could be either.
fn holds_spans(record: &Record, cell: &Value) -> Option<bool> {
    match &*cells::structured(cell) {
        Value::Array(list) => {
            let first = list.first()?;
            if first.is_object() || first.is_array() {
                return Some(true);
            }
            let tags: Vec<&str> = list.iter().filter_map(Value::as_str).collect();
            if tokens::are_tags(&tags) {
                return Some(true);
            }
            let tokens = ["tokens", "words"].into_iter().find_map(|column| cells::tokens(record, column));
            let count = tokens.filter(|tokens| *tokens != tags).map(|tokens| tokens.len());
            if count == Some(1) { None } else { Some(count == Some(list.len())) }
        }
        Value::Object(fields) if fields.is_empty() => None,
        Value::Object(fields) => Some(fields.values().any(|value| value.is_string() || value[0].is_string())),
        _ => Some(false),
    }
}
