//! Intervals and a paired test. The resampling is seeded, so the same answers give the same results.

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::counts::Counts;

/// A metric's 95% confidence interval, and its standard error.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
    pub standard_error: f64,
}

/// Wilson's interval for a proportion.
pub fn wilson(share: f64, rows: usize) -> Interval {
    let n = rows as f64;
    let z = 1.959_963_984_540_054_f64;
    let variance = share * (1.0 - share) / n;
    let centre = share + z * z / (2.0 * n);
    let margin = z * (variance + z * z / (4.0 * n * n)).sqrt();
    let scale = 1.0 + z * z / n;
    Interval {
        low: ((centre - margin) / scale).max(0.0),
        high: ((centre + margin) / scale).min(1.0),
        standard_error: variance.sqrt(),
    }
}

/// The percentile interval of micro-F1, over 1,000 resamplings of the rows.
pub fn bootstrap(rows: &[Counts]) -> Interval {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut scores = Vec::new();
    for _ in 0..1000 {
        let mut resampled = Counts::default();
        for _ in 0..rows.len() {
            resampled += rows.choose(&mut random).copied().unwrap_or_default();
        }
        scores.push(resampled.f1());
    }
    scores.sort_by(f64::total_cmp);
    Interval { low: scores[24], high: scores[974], standard_error: ndarray::aview1(&scores).std(1.0) }
}

/// The two-sided p-value of a paired randomization test: how often the scores lie at least this far apart
/// when each row's two results are exchanged by a coin. For accuracy this is McNemar's exact test.
pub fn paired_p(a: &[Counts], b: &[Counts]) -> f64 {
    /// With no more differing rows than this, every way of exchanging them is tried.
    const ENUMERATED: usize = 16;
    const DRAWS: usize = 20_000;

    let mut shared = Counts::default();
    let mut differing = Vec::new();
    for (&a, &b) in a.iter().zip(b) {
        if a == b {
            shared += a;
        } else {
            differing.push((a, b));
        }
    }
    let observed = f1_gap(shared, &differing, |_| false) - 1e-12;
    if differing.len() <= ENUMERATED {
        // Each bit of a mask says whether one row is exchanged.
        let masks = 1_usize << differing.len();
        let gaps = (0..masks).map(|mask| f1_gap(shared, &differing, |row| (mask >> row) & 1 == 1));
        return gaps.filter(|gap| *gap >= observed).count() as f64 / masks as f64;
    }
    let right = Counts { tp: 1, fp: 0, fn_: 0 };
    let wrong = Counts { tp: 0, fp: 1, fn_: 1 };
    if differing.iter().all(|pair| [(right, wrong), (wrong, right)].contains(pair)) {
        return sign_test(differing.iter().filter(|(a, _)| *a == right).count(), differing.len());
    }
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut coins = vec![0_u8; differing.len().div_ceil(8)];
    // The observed gap counts as one more draw.
    let mut as_far_apart = 1_usize;
    for _ in 0..DRAWS {
        random.fill_bytes(&mut coins);
        if f1_gap(shared, &differing, |row| (coins[row / 8] >> (row % 8)) & 1 == 1) >= observed {
            as_far_apart += 1;
        }
    }
    as_far_apart as f64 / (DRAWS + 1) as f64
}

/// The chance that a fair coin's `tosses` are split at least as unevenly as `heads` and the rest.
fn sign_test(heads: usize, tosses: usize) -> f64 {
    let mut log_chance = -(tosses as f64) * std::f64::consts::LN_2;
    let mut tail = 0.0;
    for count in 0..=heads.min(tosses - heads) {
        tail += log_chance.exp();
        log_chance += ((tosses - count) as f64 / (count + 1) as f64).ln();
    }
    (2.0 * tail).min(1.0)
}

/// How far apart the two sides' F1 lie, once the differing rows that `exchange` picks have changed sides.
fn f1_gap(shared: Counts, differing: &[(Counts, Counts)], mut exchange: impl FnMut(usize) -> bool) -> f64 {
    let mut left = shared;
    let mut right = shared;
    for (row, &(a, b)) in differing.iter().enumerate() {
        // Without a branch, which a coin would make the processor guess wrongly half of the time.
        let sides = [a, b];
        let first = usize::from(exchange(row));
        left += sides[first];
        right += sides[1 - first];
    }
    (left.f1() - right.f1()).abs()
}

/// Whether the mean of `a` is below that of `b` by more than twice the standard error of their paired differences.
pub fn is_clearly_lower(a: &[f64], b: &[f64]) -> bool {
    const FEWEST_PAIRS: usize = 10;
    if a.len() != b.len() || a.len() < FEWEST_PAIRS {
        return false;
    }
    let gains: ndarray::Array1<f64> = b.iter().zip(a).map(|(b, a)| b - a).collect();
    let count = gains.len() as f64;
    gains.sum() / count > 2.0 * gains.std(1.0) / count.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_matches_the_textbook_value() {
        let interval = wilson(0.9, 100);
        assert!((interval.low - 0.8256).abs() < 1e-4, "{interval:?}");
        assert!((interval.high - 0.9448).abs() < 1e-4, "{interval:?}");
        assert!((interval.standard_error - 0.03).abs() < 1e-9, "{interval:?}");
    }

    #[test]
    fn the_paired_test_is_mcnemars_for_accuracy() {
        let right = Counts { tp: 1, fp: 0, fn_: 0 };
        let wrong = Counts { tp: 0, fp: 1, fn_: 1 };
        let p = |lost: usize, won: usize| {
            let a = [vec![right; lost], vec![wrong; won], vec![right; 50]].concat();
            let b = [vec![wrong; lost], vec![right; won], vec![right; 50]].concat();
            paired_p(&a, &b)
        };
        assert_eq!(p(0, 0), 1.0);
        assert_eq!(p(5, 0), 0.0625);
        assert_eq!(p(6, 0), 0.03125);
        assert_eq!(p(8, 2), 112.0 / 1024.0);
        assert!((p(20, 10) - 0.0987).abs() < 0.01);
    }
}
