//! Bradley and Terry's strengths, from the rows that each bundle wins against the others.

use std::collections::BTreeMap;

use toolkit_runtime::score::counts::Counts;

use super::bundle::Bundle;
use crate::measure::PairedComparison;

const ITERATIONS: usize = 200;
/// Among more bundles than this, each meets only so many, and the time grows in step with their number.
const PANEL: usize = 32;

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
    let mut centres: BTreeMap<_, (f64, f64)> = BTreeMap::new();
    for own in (0..bundles.len()).filter(|own| !pairings[*own].is_empty()) {
        let (total, count) = centres.entry(group_of(bundles[own])).or_default();
        *total += strengths[own].log10();
        *count += 1.0;
    }
    let rating = |own: usize| {
        let (total, count) = centres.get(&group_of(bundles[own])).filter(|_| !pairings[own].is_empty())?;
        Some((1000.0 + 400.0 * (strengths[own].log10() - total / count)).round())
    };
    (0..bundles.len()).map(rating).collect()
}

/// Those of one group can be compared.
fn group_of(bundle: &Bundle) -> (&str, &str) {
    (&bundle.manifest.task, bundle.evidence.rows_sha256.as_str())
}

/// For each bundle, its results against those that it can be compared with, or against a panel of them.
fn pairings(bundles: &[&Bundle]) -> Vec<Vec<Pairing>> {
    let counts: Vec<_> = bundles.iter().map(|bundle| bundle.evidence.counts()).collect();
    let mut groups: BTreeMap<_, Vec<(usize, &Vec<Counts>)>> = BTreeMap::new();
    for (index, (bundle, counts)) in bundles.iter().zip(&counts).enumerate() {
        let group = groups.entry(group_of(bundle)).or_default();
        group.extend(counts.as_ref().map(|counts| (index, counts)));
    }
    let mut pairings: Vec<Vec<Pairing>> = bundles.iter().map(|_| Vec::new()).collect();
    for group in groups.values() {
        let stride = group.len().div_ceil(PANEL).max(1);
        for (place, &(judge, theirs)) in group.iter().enumerate().step_by(stride) {
            // Two of the panel meet once.
            let others = group.iter().enumerate().filter(|(other, _)| other % stride != 0 || *other > place);
            for (_, &(own, ours)) in others {
                let (wins, losses) = PairedComparison::tally(ours, theirs);
                let played = (wins + losses) as f64 + 1.0;
                pairings[own].push(Pairing { opponent: judge, won: wins as f64 + 0.5, played });
                pairings[judge].push(Pairing { opponent: own, won: losses as f64 + 0.5, played });
            }
        }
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
