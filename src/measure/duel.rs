//! Two models on the same rows.

use std::fmt;

use serde::Serialize;

use super::gates::SIGNIFICANCE;
use crate::task::metrics::Counts;
use crate::task::statistics::paired_p;

/// Seen from the first. A row is won by making fewer mistakes on it.
#[derive(Clone, Copy, Serialize)]
pub struct Duel {
    pub rows: usize,
    pub wins: usize,
    pub losses: usize,
    pub ties: usize,
    /// Wins as a share of the rows that are not ties.
    pub win_ratio: Option<f64>,
    /// The first's main metric less the second's, and the paired test of that.
    pub difference: f64,
    pub p: f64,
}

impl Duel {
    pub fn outcome(a: &Counts, b: &Counts) -> std::cmp::Ordering {
        (b.extra + b.missed).cmp(&(a.extra + a.missed))
    }

    pub fn tally(a: &[Counts], b: &[Counts]) -> (usize, usize) {
        let outcomes = || a.iter().zip(b).map(|(a, b)| Self::outcome(a, b));
        (outcomes().filter(|one| one.is_gt()).count(), outcomes().filter(|one| one.is_lt()).count())
    }

    pub fn new(a: &[Counts], b: &[Counts]) -> Self {
        let ((wins, losses), score) =
            (Self::tally(a, b), |rows: &[Counts]| rows.iter().copied().sum::<Counts>().f1());
        Self {
            rows: a.len(),
            wins,
            losses,
            ties: a.len() - wins - losses,
            win_ratio: (wins + losses > 0).then(|| wins as f64 / (wins + losses) as f64),
            difference: score(a) - score(b),
            p: paired_p(a, b),
        }
    }

    pub fn is_significantly_worse(&self) -> bool {
        self.difference < 0.0 && self.p < SIGNIFICANCE
    }
}

impl fmt::Display for Duel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, wins, losses, difference, p, .. } = self;
        write!(
            f,
            "{wins} wins and {losses} losses in {rows} rows, a difference of {difference:+.4} (p = {p:.4})"
        )
    }
}
