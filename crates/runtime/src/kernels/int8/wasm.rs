//! The integer kernel for WebAssembly's SIMD, whose dot product takes pairs of 16-bit numbers.

use std::arch::wasm32::*;

use pulp::cast;

use super::block::{Inputs, Sums, Weights};

pub fn simd128(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    let steps: [[v128; 8]; 8] = cast(weights.steps);
    let scales: [v128; 8] = cast(weights.scales);
    // For each four outputs and each pair of inputs, the outputs' pairs of steps.
    let mut wide = [[i32x4_splat(0); 16]; 8];
    for (at, steps) in steps.iter().enumerate() {
        for (wide, steps) in wide.iter_mut().zip(steps) {
            let by_pairs = i16x8_shuffle::<0, 2, 4, 6, 1, 3, 5, 7>(*steps, *steps);
            wide[2 * at] = i16x8_extend_low_i8x16(by_pairs);
            wide[2 * at + 1] = i16x8_extend_high_i8x16(by_pairs);
        }
    }
    for (inputs, sums) in tokens.iter().zip(sums) {
        let mut dots = [i32x4_splat(0); 8];
        for (at, four) in inputs.steps.iter().enumerate() {
            let four = i16x8_extend_low_i8x16(i32x4_splat(cast(*four)));
            let first = i32x4_shuffle::<0, 0, 0, 0>(four, four);
            let second = i32x4_shuffle::<1, 1, 1, 1>(four, four);
            for (dots, wide) in dots.iter_mut().zip(&wide) {
                *dots = i32x4_add(*dots, i32x4_dot_i16x8(wide[2 * at], first));
                *dots = i32x4_add(*dots, i32x4_dot_i16x8(wide[2 * at + 1], second));
            }
        }
        for ((sums, dots), scales) in sums.as_chunks_mut::<4>().0.iter_mut().zip(dots).zip(scales) {
            let scales = f32x4_mul(scales, f32x4_splat(inputs.scale));
            *sums = cast(f32x4_add(cast(*sums), f32x4_mul(f32x4_convert_i32x4(dots), scales)));
        }
    }
}
