//! The integer kernels for x86-64, which multiplies unsigned bytes by signed ones: each weight gets 128 more.

use std::arch::x86_64::*;

use pulp::cast;

use super::block::{Inputs, Sums, Weights};

/// A short text waits for memory more than it computes, and the CPU does not look ahead across pages.
#[inline]
#[target_feature(enable = "avx2")]
fn prefetch_after(weights: &Weights) {
    let later = std::ptr::from_ref(weights).wrapping_add(3).cast::<i8>();
    for line in 0..size_of::<Weights>() / 64 {
        _mm_prefetch::<_MM_HINT_T0>(later.wrapping_add(64 * line));
    }
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub fn avx512_vnni(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    prefetch_after(weights);
    let mut steps: [[__m512i; 2]; 8] = cast(weights.steps);
    for step in steps.as_flattened_mut() {
        *step = _mm512_xor_si512(*step, _mm512_set1_epi8(i8::MIN));
    }
    let scales: [__m512; 2] = cast(weights.scales);
    for (inputs, sums) in tokens.iter().zip(sums) {
        let mut dots = [_mm512_set1_epi32(inputs.offset); 2];
        for (steps, four) in steps.iter().zip(&inputs.steps) {
            let four = _mm512_set1_epi32(cast(*four));
            dots[0] = _mm512_dpbusd_epi32(dots[0], steps[0], four);
            dots[1] = _mm512_dpbusd_epi32(dots[1], steps[1], four);
        }
        for ((sums, dots), scales) in sums.as_chunks_mut::<16>().0.iter_mut().zip(dots).zip(scales) {
            let scales = _mm512_mul_ps(scales, _mm512_set1_ps(inputs.scale));
            *sums = cast(_mm512_add_ps(cast(*sums), _mm512_mul_ps(_mm512_cvtepi32_ps(dots), scales)));
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_scaled(sums: &mut [f32; 8], dots: __m256i, scales: __m256, scale: f32) {
    let scales = _mm256_mul_ps(scales, _mm256_set1_ps(scale));
    *sums = cast(_mm256_add_ps(cast(*sums), _mm256_mul_ps(_mm256_cvtepi32_ps(dots), scales)));
}

/// `add_products` adds to each lane the four products of its unsigned and signed bytes.
#[inline]
#[target_feature(enable = "avx2")]
fn in_256_bits(
    weights: &Weights,
    tokens: &[Inputs],
    sums: &mut [Sums],
    add_products: impl Fn(__m256i, __m256i, __m256i) -> __m256i,
) {
    prefetch_after(weights);
    let mut steps: [[__m256i; 4]; 8] = cast(weights.steps);
    for step in steps.as_flattened_mut() {
        *step = _mm256_xor_si256(*step, _mm256_set1_epi8(i8::MIN));
    }
    let scales: [__m256; 4] = cast(weights.scales);
    for (inputs, sums) in tokens.iter().zip(sums) {
        let mut dots = [_mm256_set1_epi32(inputs.offset); 4];
        for (steps, four) in steps.iter().zip(&inputs.steps) {
            let four = _mm256_set1_epi32(cast(*four));
            for (dots, steps) in dots.iter_mut().zip(steps) {
                *dots = add_products(*dots, *steps, four);
            }
        }
        for ((sums, dots), scales) in sums.as_chunks_mut().0.iter_mut().zip(dots).zip(scales) {
            add_scaled(sums, dots, scales, inputs.scale);
        }
    }
}

#[target_feature(enable = "avx2,avxvnni")]
pub fn avx_vnni(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    in_256_bits(weights, tokens, sums, |dots, steps, four| _mm256_dpbusd_avx_epi32(dots, steps, four));
}

#[target_feature(enable = "avx2")]
pub fn avx2(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    in_256_bits(weights, tokens, sums, |dots, steps, four| {
        let pairs = _mm256_maddubs_epi16(steps, four);
        _mm256_add_epi32(dots, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    });
}
