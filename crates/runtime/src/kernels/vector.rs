//! Loops that the compiler vectorizes, compiled for AVX-512, AVX2 and the baseline, and chosen at run time.
//! Sums run in a fixed order, so a result depends neither on the choice nor on the threads. A closure that is
//! passed here must be `#[inline(always)]`, or it stays compiled for the baseline.

use crate::kernels::{Matrix, threads};

const LANES: usize = 16;
/// Values in one thread's share of work, enough to outweigh handing it over.
const SHARE: usize = 1 << 14;

#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// A matrix whose rows are filled in parallel.
pub fn by_rows(rows: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Matrix {
    let mut values = vec![0.0; rows * width];
    let together = SHARE.div_ceil(width);
    threads::share_out(values.chunks_mut(together * width), |share, values| {
        vectorized(
            #[inline(always)]
            || {
                for (row, values) in values.chunks_mut(width).enumerate() {
                    fill(share * together + row, values);
                }
            },
        )
    });
    Matrix::from_shape_vec((rows, width), values).expect("the values fill the shape")
}

/// One row, to which `add` has added each row's part.
pub fn over_rows(rows: usize, width: usize, add: impl Fn(usize, &mut [f32]) + Sync) -> Matrix {
    const TOGETHER: usize = 64;
    let partial = by_rows(
        rows.div_ceil(TOGETHER),
        width,
        #[inline(always)]
        |share, sums| {
            for row in share * TOGETHER..rows.min((share + 1) * TOGETHER) {
                add(row, sums);
            }
        },
    );
    partial.sum_axis(ndarray::Axis(0)).insert_axis(ndarray::Axis(0))
}

/// The sum of `term(a[i], b[i])`.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let mut total = 0.0;
    for (a, b) in a_rest.iter().zip(b_rest) {
        total += term(*a, *b);
    }
    total + lanes.iter().sum::<f32>()
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    sum_pairs(values, values, |value, _| value)
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_pairs(a, b, |a, b| a * b)
}

/// Cephes' polynomial, good to one part in ten million. Below e^-80 it gives e^-80, clear of slow subnormals.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 x 2^23 rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let x = x.clamp(-80.0, 88.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    let r = x - power * 0.693_359_4 + power * 2.121_944_4e-4;
    let tail = ((1.987_569_1e-4 * r + 1.398_199_9e-3) * r + 8.333_452e-3) * r + 4.166_579_6e-2;
    let series = ((tail * r + 0.166_666_66) * r + 0.5) * r * r + r + 1.0;
    series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1.0_f32.to_bits()))
}

/// Turns logits into probabilities, and returns the logarithm of their exponentials' sum.
#[inline(always)]
pub fn softmax(values: &mut [f32]) -> f32 {
    /// Smaller probabilities become 0: their products would be subnormal, which is a hundred times slower.
    const NEGLIGIBLE: f32 = -40.0;
    let largest = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for value in values.iter_mut() {
        let gap = *value - largest;
        *value = if gap < NEGLIGIBLE { 0.0 } else { exp(gap) };
    }
    let total = sum(values);
    for value in values.iter_mut() {
        *value *= total.recip();
    }
    largest + total.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_over_its_range_and_keeps_nan() {
        for x in (-7999..8800).map(|step| step as f32 / 100.0) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
        }
        assert!(exp(f32::NAN).is_nan());
    }
}
