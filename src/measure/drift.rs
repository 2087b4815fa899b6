//! Where an export's outputs differ from the trained model's, right or wrong.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::{Answer, Line, Row};

const ROWS_KEPT: usize = 25;
const CHARACTERS_KEPT: usize = 400;
/// The edit distance takes quadratic time.
const CHARACTERS_COMPARED: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The share of rows whose outputs are the same.
    pub exact_match: f64,
    /// The mean of one less the edit distance over the longer output's length.
    pub similarity: f64,
    pub differing: usize,
    /// The first 25 of those.
    pub rows: Vec<Difference>,
}

/// The three texts are cut to 400 characters, and are absent for a private task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub line: Line,
    /// In characters, from 0.
    pub first_difference: usize,
    pub text: Option<String>,
    pub trained: Option<String>,
    pub exported: Option<String>,
}

/// What a generator wrote, or another head's answer as text.
fn output(prediction: &Prediction, text: &str) -> String {
    if !prediction.output.is_empty() && !prediction.abstained {
        return prediction.output.clone();
    }
    match prediction.given() {
        Some(Answer::Label(label)) => label.clone(),
        Some(answer) => answer.to_json(text).to_string(),
        None => String::new(),
    }
}

fn prefix(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

fn edit_distance(a: &str, b: &str) -> f64 {
    1.0 - strsim::normalized_levenshtein(&prefix(a, CHARACTERS_COMPARED), &prefix(b, CHARACTERS_COMPARED))
}

impl Difference {
    fn new(row: &Row, trained: &str, exported: &str) -> Self {
        Self {
            line: row.line.clone(),
            first_difference: trained.chars().zip(exported.chars()).take_while(|(a, b)| a == b).count(),
            text: Some(prefix(&row.shown_text(), CHARACTERS_KEPT)),
            trained: Some(prefix(trained, CHARACTERS_KEPT)),
            exported: Some(prefix(exported, CHARACTERS_KEPT)),
        }
    }
}

impl Drift {
    pub fn new(rows: &[Row], trained: &[Prediction], exported: &[Prediction]) -> Self {
        let mut distance = 0.0;
        let mut differing = 0;
        let mut kept = Vec::new();
        for (row, (trained, exported)) in rows.iter().zip(trained.iter().zip(exported)) {
            let trained = output(trained, &row.text);
            let exported = output(exported, &row.text);
            if trained == exported {
                continue;
            }
            distance += edit_distance(&trained, &exported);
            differing += 1;
            if kept.len() < ROWS_KEPT {
                kept.push(Difference::new(row, &trained, &exported));
            }
        }
        let count = rows.len().max(1) as f64;
        Self {
            exact_match: 1.0 - differing as f64 / count,
            similarity: 1.0 - distance / count,
            differing,
            rows: kept,
        }
    }

    pub fn leave_out_texts(&mut self) {
        for row in &mut self.rows {
            row.text = None;
            row.trained = None;
            row.exported = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_names_the_first_differing_character() {
        let prediction =
            |label: &str| Prediction { answer: Some(Answer::Label(label.into())), ..Prediction::default() };
        let rows = [3, 4].map(|line| Row {
            slices: Vec::new(),
            line: Line::Number(line),
            text: "t".into(),
            answer: Answer::Label("x".into()),
        });
        let drift = Drift::new(&rows, &["same", "éabc"].map(prediction), &["same", "éaXc"].map(prediction));
        assert_eq!(drift.exact_match, 0.5);
        assert_eq!(drift.similarity, 0.875);
        assert_eq!(drift.rows.len(), 1);
        assert_eq!(drift.rows[0].line, Line::Number(4));
        assert_eq!(drift.rows[0].first_difference, 2);
    }
}
