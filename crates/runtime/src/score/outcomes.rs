//! Each score of a prediction, beside whether its label or value is right.

use crate::prediction::{Extracted, Prediction};
use crate::row::Row;

pub struct Outcome {
    pub score: f64,
    pub is_right: bool,
    /// Whether the model gave it, rather than abstain.
    pub is_given: bool,
}

/// `gold` is from `Answer::items_with_offsets`. Where both have an offset, that must be right too.
pub fn is_right(gold: &[(&str, &str, Option<usize>)], value: &Extracted) -> bool {
    let has = |start: Option<usize>| gold.binary_search(&(&value.field, &value.text, start)).is_ok();
    let is_same = |(field, text, _): &(&str, &str, _)| *field == value.field && *text == value.text;
    if value.start.is_some() { has(value.start) || has(None) } else { gold.iter().any(is_same) }
}

pub fn outcomes(rows: &[Row], predictions: &[Prediction]) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for (row, prediction) in rows.iter().zip(predictions) {
        let gold = row.answer.items_with_offsets();
        let gives_labels = !prediction.withholds_answer();
        for (label, &score) in &prediction.scores {
            outcomes.push(Outcome {
                score,
                is_right: gold.contains(&(label, "", None)),
                is_given: gives_labels,
            });
        }
        for value in &prediction.values {
            let Some(score) = value.score else { continue };
            outcomes.push(Outcome { score, is_right: is_right(&gold, value), is_given: !value.withheld });
        }
    }
    outcomes
}
