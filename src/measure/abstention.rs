//! `abstain.accuracy`: the lowest score at which the answered rows are shown to be that accurate.
//!
//! Each threshold gets an exact binomial test. They are tried from the highest down, and one that passes hands its share
//! of the risk on to the next (the fallback procedure of Wiens 2003), so trying many costs no confidence.

use std::fmt;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::error::rejected;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::outcomes::outcomes;

use crate::recipe::Promise;

/// Where a run of tests starts, in hundredths of the rows, and its share of the risk.
const STARTS: [(usize, f64); 3] = [(15, 0.1), (30, 0.15), (50, 0.75)];

/// The threshold that `abstain.accuracy` led to, and the rows that show it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Abstention {
    pub accuracy: f64,
    pub confidence: f64,
    /// Below it, no label or value is given.
    pub score: f64,
    pub rows: usize,
    /// The labels and values of those rows that reach `score`, and how many of those are wrong.
    pub answered: usize,
    pub wrong: usize,
}

/// The answered rows that it takes to keep a promise, if this share of them is wrong. `None` if no number would do.
pub fn rows_needed(promise: Promise, share_wrong: f64) -> Option<usize> {
    let shows = |rows: &usize| {
        let wrong = (share_wrong * *rows as f64).round() as usize;
        chance_of_so_few(wrong, *rows, promise) <= 1.0 - promise.confidence
    };
    let counts = std::iter::successors(Some(1_usize), |rows| Some(rows + 1 + rows / 5000));
    counts.take_while(|rows| *rows <= 1_000_000 && share_wrong < 1.0 - promise.accuracy).find(shows)
}

/// Of no more than `wrong` mistakes in `rows`, for a model that is just as accurate as promised.
fn chance_of_so_few(wrong: usize, rows: usize, promise: Promise) -> f64 {
    let odds = (1.0 - promise.accuracy) / promise.accuracy;
    let mut log_chance = rows as f64 * promise.accuracy.ln();
    let mut total = 0.0;
    for count in 0..=wrong {
        total += log_chance.exp();
        log_chance += (odds * (rows - count) as f64 / (count + 1) as f64).ln();
    }
    total
}

impl Abstention {
    /// `predictions` abstain only for their novelty, if at all.
    pub fn fit(promise: Promise, rows: &[Row], predictions: &[Prediction]) -> Result<Self> {
        let given = outcomes(rows, predictions).into_iter().filter(|outcome| outcome.is_given);
        let found =
            Self::of_outcomes(promise, given.map(|outcome| (outcome.score, outcome.is_right)).collect())?;
        Ok(Self { rows: rows.len(), ..found })
    }

    /// Each outcome is a score, and whether its label or value is right.
    fn of_outcomes(promise: Promise, mut outcomes: Vec<(f64, bool)>) -> Result<Self> {
        let Promise { accuracy, confidence } = promise;
        outcomes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let rows = outcomes.len();
        let at = |hundredths: usize| {
            let score =
                outcomes.get((hundredths * rows).div_ceil(100).max(1) - 1).map_or(0.0, |(score, _)| *score);
            let answered = outcomes.partition_point(|(own, _)| *own >= score);
            let wrong = outcomes[..answered].iter().filter(|(_, is_right)| !is_right).count();
            Self { accuracy, confidence, score, rows, answered, wrong }
        };
        let mut found = None;
        let mut risk = 0.0;
        for hundredths in 1..=100 {
            let fresh = STARTS.iter().filter(|(start, _)| *start == hundredths);
            risk += fresh.map(|(_, share)| share * (1.0 - confidence)).sum::<f64>();
            let tried = at(hundredths);
            // Too few rows to pass even without a mistake are no test.
            if chance_of_so_few(0, tried.answered, promise) > risk + 1e-12 {
                continue;
            }
            if chance_of_so_few(tried.wrong, tried.answered, promise) <= risk + 1e-12 {
                found = Some(tried);
            } else {
                risk = 0.0;
            }
        }
        found.ok_or_else(|| {
            let Self { answered, wrong, .. } = at(50);
            let remedy = match rows_needed(promise, wrong as f64 / answered.max(1) as f64) {
                Some(needed) => format!("at that rate it needs about {} such answers", (2 * needed).max(rows + rows / 4)),
                None => "it needs a better model, or a lower `accuracy`".into(),
            };
            rejected(format!(
                "no threshold shows an accuracy of {accuracy} with a confidence of {confidence}: of {rows} answers, \
                 the {answered} surest have {wrong} mistakes; {remedy}"
            ))
        })
    }
}

impl fmt::Display for Abstention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accuracy, confidence, score, rows, answered, wrong } = self;
        write!(
            f,
            "from a score of {score:.4}, answers have an accuracy of at least {accuracy}, with a confidence of \
             {confidence}: on {rows} rows that made no other choice, {answered} answers are given and {wrong} of those are wrong"
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const PROMISE: Promise = Promise { accuracy: 0.98, confidence: 0.9 };

    #[test]
    fn the_rows_that_are_needed_are_just_enough() {
        assert_eq!(rows_needed(PROMISE, 0.0), Some(114));
        assert_eq!(rows_needed(PROMISE, 0.02), None);
        let flawless = |rows: usize| (0..rows).map(|row| (row as f64, true)).collect();
        assert_eq!(Abstention::of_outcomes(PROMISE, flawless(114)).unwrap().answered, 114);
        assert!(Abstention::of_outcomes(PROMISE, flawless(113)).is_err());
    }

    #[test]
    fn the_binomial_tail_is_the_textbooks() {
        assert!((chance_of_so_few(2, 100, PROMISE) - 0.6767).abs() < 1e-4);
    }

    #[test]
    fn the_promise_is_broken_no_more_often_than_its_confidence_allows() {
        // Scores are uniform, and one of s is wrong with a chance of 0.15 (1 - s)^2. So answers from t up are wrong
        // with a chance of 0.05 (1 - t)^2, which is 0.02 where 63% are answered.
        let mut random = StdRng::seed_from_u64(0);
        let mut broken = 0;
        let mut answered = 0.0;
        for _ in 0..300 {
            let scores: Vec<f64> = (0..2000).map(|_| random.random()).collect();
            let outcomes =
                scores.into_iter().map(|s| (s, !random.random_bool(0.15 * (1.0 - s).powi(2)))).collect();
            let Ok(found) = Abstention::of_outcomes(PROMISE, outcomes) else { continue };
            broken += usize::from(0.05 * (1.0 - found.score).powi(2) > 0.02);
            answered += (1.0 - found.score) / 300.0;
        }
        assert!(broken <= 30, "{broken}");
        assert!(answered > 0.45, "{answered}");
    }
}
