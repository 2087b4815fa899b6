//! The integer kernels for 64-bit Arm.

use std::arch::aarch64::*;
use std::arch::asm;

use pulp::cast;

use super::block::{Inputs, Sums, Weights};

#[inline]
#[target_feature(enable = "neon")]
fn add_scaled(sums: &mut [f32; 4], dots: int32x4_t, scales: float32x4_t, scale: f32) {
    *sums = cast(vaddq_f32(cast(*sums), vmulq_f32(vcvtq_f32_s32(dots), vmulq_n_f32(scales, scale))));
}

#[target_feature(enable = "neon,dotprod")]
pub fn dot_product(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    let steps: [[int8x16_t; 8]; 8] = cast(weights.steps);
    let scales: [float32x4_t; 8] = cast(weights.scales);
    for (inputs, sums) in tokens.iter().zip(sums) {
        let mut dots = [vdupq_n_s32(0); 8];
        for (steps, four) in steps.iter().zip(&inputs.steps) {
            let four = vdupq_n_s32(cast(*four));
            for (dots, steps) in dots.iter_mut().zip(steps) {
                // SAFETY: it touches only these registers, and this function requires `dotprod`. Stable Rust has no
                // intrinsic for it.
                unsafe {
                    asm!(
                        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) *dots, in(vreg) *steps, in(vreg) four,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
        }
        for ((sums, dots), scales) in sums.as_chunks_mut().0.iter_mut().zip(dots).zip(scales) {
            add_scaled(sums, dots, scales, inputs.scale);
        }
    }
}

/// Each output takes two lanes, which are added at the end.
#[target_feature(enable = "neon")]
pub fn neon(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    let steps: [[int8x16_t; 8]; 8] = cast(weights.steps);
    let scales: [float32x4_t; 8] = cast(weights.scales);
    for (inputs, sums) in tokens.iter().zip(sums) {
        for (group, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
            let mut low = vdupq_n_s32(0);
            let mut high = vdupq_n_s32(0);
            for (steps, four) in steps.iter().zip(&inputs.steps) {
                let four = vreinterpretq_s8_s32(vdupq_n_s32(cast(*four)));
                low = vpadalq_s16(low, vmull_s8(vget_low_s8(steps[group]), vget_low_s8(four)));
                high = vpadalq_s16(high, vmull_high_s8(steps[group], four));
            }
            add_scaled(sums, vpaddq_s32(low, high), scales[group], inputs.scale);
        }
    }
}
