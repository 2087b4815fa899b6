//! Intervals and a paired test. The resampling is seeded, so the same answers give the same figures.

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::metrics::Counts;

/// Wilson's 95% interval for a proportion, and its standard error.
pub fn wilson(share: f64, rows: usize) -> (f64, f64, f64) {
    let (n, z) = (rows as f64, 1.959_963_984_540_054_f64);
    let (centre, scale) = (share + z * z / (2.0 * n), 1.0 + z * z / n);
    let reach = z * (share * (1.0 - share) / n + z * z / (4.0 * n * n)).sqrt();
    (
        ((centre - reach) / scale).max(0.0),
        ((centre + reach) / scale).min(1.0),
        (share * (1.0 - share) / n).sqrt(),
    )
}

/// The 95% percentile interval of micro-F1 and its standard error, over 1,000 resamplings of the rows.
pub fn bootstrap(rows: &[Counts]) -> (f64, f64, f64) {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut draw = || (0..rows.len()).filter_map(|_| rows.choose(&mut random).copied()).sum::<Counts>().f1();
    let mut scores: Vec<f64> = (0..1000).map(|_| draw()).collect();
    scores.sort_by(f64::total_cmp);
    (scores[24], scores[974], ndarray::aview1(&scores).std(1.0))
}

/// The two-sided p-value of a paired randomization test: how often the scores lie at least this far apart
/// when each row's two results are exchanged by a coin. For accuracy this is McNemar's exact test.
pub fn paired_p(a: &[Counts], b: &[Counts]) -> f64 {
    const ENUMERATED: usize = 16;
    let (same, differing): (Vec<_>, Vec<_>) = a.iter().zip(b).partition(|(a, b)| a == b);
    let shared: Counts = same.into_iter().map(|(a, _)| *a).sum();
    let gap = |exchange: &mut dyn FnMut(usize) -> bool| {
        let sides = differing
            .iter()
            .enumerate()
            .map(|(row, &(a, b))| if exchange(row) { (*b, *a) } else { (*a, *b) });
        let (a, b) = sides.fold((shared, shared), |(left, right), (a, b)| (left + a, right + b));
        (a.f1() - b.f1()).abs()
    };
    let observed = gap(&mut |_| false) - 1e-12;
    if differing.len() <= ENUMERATED {
        let ways = 1_usize << differing.len();
        return (0..ways).filter(|way| gap(&mut |row| way >> row & 1 == 1) >= observed).count() as f64
            / ways as f64;
    }
    let (mut random, draws) = (ChaCha8Rng::seed_from_u64(0), 20_000);
    ((0..draws).filter(|_| gap(&mut |_| random.random()) >= observed).count() + 1) as f64
        / f64::from(draws + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_matches_the_textbook_value() {
        let (low, high, error) = wilson(0.9, 100);
        assert!(
            (low - 0.8256).abs() < 1e-4 && (high - 0.9448).abs() < 1e-4 && (error - 0.03).abs() < 1e-9,
            "{low} {high}"
        );
    }

    #[test]
    fn the_paired_test_is_mcnemars_for_accuracy() {
        let p = |lost: usize, won: usize| {
            let (right, wrong) =
                (Counts { hits: 1, extra: 0, missed: 0 }, Counts { hits: 0, extra: 1, missed: 1 });
            let a = [vec![right; lost], vec![wrong; won], vec![right; 50]].concat();
            paired_p(&a, &[vec![wrong; lost], vec![right; won], vec![right; 50]].concat())
        };
        assert_eq!((p(0, 0), p(5, 0), p(6, 0), p(8, 2)), (1.0, 0.0625, 0.03125, 112.0 / 1024.0));
        assert!((p(20, 10) - 0.0987).abs() < 0.01);
    }
}
