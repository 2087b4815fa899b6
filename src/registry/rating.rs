//! Bradley and Terry's strengths, from the rows that each bundle wins against the others.

use super::bundle::Bundle;
use crate::measure::PairedComparison;

const ITERATIONS: usize = 200;

/// One bundle's rows against another's. Each side is granted half a win, which keeps a rating finite.
struct Pairing {
    /// Its index among the bundles.
    opponent: usize,
    won: f64,
    /// Ties are left out.
    played: f64,
}

/// On Elo's scale around 1000: 400 points more means ten times as many rows won. `None` for a bundle where no
/// other was judged on the same rows.
pub fn ratings(bundles: &[&Bundle]) -> Vec<Option<f64>> {
    let pairings = pairings(bundles);
    let strengths = fit_strengths(&pairings);
    pairings.iter().enumerate().map(|(own, pairings)| rating(own, pairings, &strengths)).collect()
}

/// For each bundle, its results against those that it can be compared with.
fn pairings(bundles: &[&Bundle]) -> Vec<Vec<Pairing>> {
    let counts: Vec<_> = bundles.iter().map(|bundle| bundle.evidence.counts()).collect();
    let pairing = |own: usize, opponent: usize| {
        let comparable = own != opponent
            && bundles[own].manifest.task == bundles[opponent].manifest.task
            && bundles[own].evidence.rows_sha256 == bundles[opponent].evidence.rows_sha256;
        if !comparable {
            return None;
        }
        let (wins, losses) = PairedComparison::tally(counts[own].as_ref()?, counts[opponent].as_ref()?);
        Some(Pairing { opponent, won: wins as f64 + 0.5, played: (wins + losses) as f64 + 1.0 })
    };
    let mut pairings = Vec::new();
    for own in 0..bundles.len() {
        pairings.push((0..bundles.len()).filter_map(|opponent| pairing(own, opponent)).collect());
    }
    pairings
}

fn fit_strengths(pairings: &[Vec<Pairing>]) -> Vec<f64> {
    let mut strengths = vec![1.0_f64; pairings.len()];
    for _ in 0..ITERATIONS {
        for (own, pairings) in pairings.iter().enumerate() {
            if pairings.is_empty() {
                continue;
            }
            let won: f64 = pairings.iter().map(|pairing| pairing.won).sum();
            let expected: f64 = pairings
                .iter()
                .map(|pairing| pairing.played / (strengths[own] + strengths[pairing.opponent]))
                .sum();
            strengths[own] = won / expected;
        }
    }
    strengths
}

/// Centred on the bundle and its opponents.
fn rating(own: usize, pairings: &[Pairing], strengths: &[f64]) -> Option<f64> {
    if pairings.is_empty() {
        return None;
    }
    let group = pairings.iter().map(|pairing| pairing.opponent).chain([own]);
    let total: f64 = group.map(|index| strengths[index].log10()).sum();
    let mean = total / (pairings.len() + 1) as f64;
    Some((1000.0 + 400.0 * (strengths[own].log10() - mean)).round())
}
