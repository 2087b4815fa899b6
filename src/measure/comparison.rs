//! Two models on the same rows.

use std::cmp::Ordering;
use std::fmt;

use serde::Serialize;
use toolkit_runtime::score::counts::Counts;
use toolkit_runtime::score::statistics::paired_p;

use super::gates::SIGNIFICANCE;

/// Seen from the first. A row is won by making fewer mistakes on it.
#[derive(Clone, Copy, Serialize)]
pub struct PairedComparison {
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

impl PairedComparison {
    pub fn outcome(a: &Counts, b: &Counts) -> Ordering {
        (b.fp + b.fn_).cmp(&(a.fp + a.fn_))
    }

    /// The first's wins and losses.
    pub fn tally(a: &[Counts], b: &[Counts]) -> (usize, usize) {
        let mut wins = 0;
        let mut losses = 0;
        for (a, b) in a.iter().zip(b) {
            match Self::outcome(a, b) {
                Ordering::Greater => wins += 1,
                Ordering::Less => losses += 1,
                Ordering::Equal => {}
            }
        }
        (wins, losses)
    }

    pub fn new(a: &[Counts], b: &[Counts]) -> Self {
        let (wins, losses) = Self::tally(a, b);
        let decided = wins + losses;
        let score = |rows: &[Counts]| rows.iter().copied().sum::<Counts>().f1();
        Self {
            rows: a.len(),
            wins,
            losses,
            ties: a.len() - decided,
            win_ratio: if decided > 0 { Some(wins as f64 / decided as f64) } else { None },
            difference: score(a) - score(b),
            p: paired_p(a, b),
        }
    }

    pub fn is_significantly_worse(&self) -> bool {
        self.difference < 0.0 && self.p < SIGNIFICANCE
    }
}

impl fmt::Display for PairedComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, wins, losses, difference, p, .. } = self;
        write!(
            f,
            "{wins} wins and {losses} losses in {rows} rows, a difference of {difference:+.4} (p = {p:.4})"
        )
    }
}
