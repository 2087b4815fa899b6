//! Where an export's outputs differ from the trained model's, right or wrong.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::data::{Answer, Line, Row};
use crate::task::Reply;

const ROWS_KEPT: usize = 25;
const CHARACTERS_KEPT: usize = 400;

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
fn output(reply: &Reply, text: &str) -> String {
    match reply.given() {
        _ if !reply.output.is_empty() && !reply.abstained => reply.output.clone(),
        Some(Answer::Label(label)) => label.clone(),
        Some(answer) => answer.to_json(text).to_string(),
        None => String::new(),
    }
}

impl Drift {
    pub fn new(rows: &[Row], trained: &[Reply], exported: &[Reply]) -> Self {
        let (mut distance, mut differing, mut kept) = (0.0, 0, Vec::new());
        for (row, (trained, exported)) in rows.iter().zip(trained.iter().zip(exported)) {
            let [trained, exported] = [trained, exported].map(|reply| output(reply, &row.text));
            if trained == exported {
                continue;
            }
            let start = |text: &str, length| text.chars().take(length).collect::<String>();
            distance += 1.0 - strsim::normalized_levenshtein(&start(&trained, 4000), &start(&exported, 4000));
            differing += 1;
            let first_difference = trained.chars().zip(exported.chars()).take_while(|(a, b)| a == b).count();
            let [text, trained, exported] =
                [&row.text, &trained, &exported].map(|text| Some(start(text, CHARACTERS_KEPT)));
            kept.extend((differing <= ROWS_KEPT).then(|| Difference {
                line: row.line.clone(),
                first_difference,
                text,
                trained,
                exported,
            }));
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
        self.rows.iter_mut().for_each(|row| (row.text, row.trained, row.exported) = (None, None, None));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_names_the_first_differing_character() {
        let reply = |label: &str| Reply::from(Some(Answer::Label(label.into())));
        let rows = [3, 4].map(|line| Row {
            line: Line::Number(line),
            text: "t".into(),
            answer: Answer::Label("x".into()),
        });
        let drift = Drift::new(&rows, &["same", "éabc"].map(reply), &["same", "éaXc"].map(reply));
        assert_eq!((drift.exact_match, drift.similarity, drift.rows.len()), (0.5, 0.875, 1));
        assert_eq!((&drift.rows[0].line, drift.rows[0].first_difference), (&Line::Number(4), 2));
    }
}
