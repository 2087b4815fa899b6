//! The blocks that the integer kernels multiply, and the plain kernel, which defines their result.

use half::f16;

/// Values that share a scale, as in q8_0.
pub const DEPTH: usize = 32;
/// Outputs that are computed together.
pub const OUTPUTS: usize = 32;
/// A q8_0 block: an f16 scale and its steps.
pub const Q8_BYTES: usize = 2 + DEPTH;
/// Activations take seven bits, so that AVX2 can sum two products in 16. Eight would make it half again as slow.
const LARGEST_STEP: f32 = 63.0;

/// One q8_0 block of each of [`OUTPUTS`] rows.
#[repr(C, align(64))]
pub struct Weights {
    /// For each four inputs, each output's four steps, which is what a CPU's dot product takes in one lane.
    pub steps: [[[i8; 4]; OUTPUTS]; DEPTH / 4],
    pub scales: [f32; OUTPUTS],
}

/// One block of one token's activations.
#[derive(Clone, Copy, Default)]
pub struct Inputs {
    /// No further from zero than [`LARGEST_STEP`].
    pub steps: [[i8; 4]; DEPTH / 4],
    pub scale: f32,
    /// The steps' sum times -128, for the kernels that add 128 to each weight.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86 needs it"))]
    pub offset: i32,
}

pub type Sums = [f32; OUTPUTS];

impl Weights {
    /// Outputs that have no block get zeros.
    #[inline(always)]
    pub fn interleave<'a>(blocks: impl Iterator<Item = &'a [u8; Q8_BYTES]>) -> Self {
        let mut weights = Self { steps: [[[0; 4]; OUTPUTS]; DEPTH / 4], scales: [0.0; OUTPUTS] };
        for (output, block) in (0..OUTPUTS).zip(blocks) {
            weights.scales[output] = f16::from_le_bytes([block[0], block[1]]).to_f32_const();
            for (steps, four) in weights.steps.iter_mut().zip(block[2..].as_chunks::<4>().0) {
                steps[output] = pulp::cast(*four);
            }
        }
        weights
    }
}

impl Inputs {
    /// A value that is not finite gives a scale that is not.
    #[inline(always)]
    pub fn quantize(values: &[f32; DEPTH]) -> Self {
        // Adding 1.5 x 2^23 rounds to a whole number, and leaves that number in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        let largest = f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())));
        let factor = if largest > 1e-30 { LARGEST_STEP / largest } else { 0.0 };
        let mut steps = [0_i8; DEPTH];
        let mut sum = 0_i32;
        for (step, value) in steps.iter_mut().zip(values) {
            let whole = (value * factor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed();
            *step = whole as i8;
            sum = sum.wrapping_add(whole);
        }
        Self { steps: pulp::cast(steps), scale: largest / LARGEST_STEP, offset: sum.wrapping_mul(-128) }
    }
}

/// Adds each token's products to its sums. Every kernel rounds exactly as this one does.
pub fn plain(weights: &Weights, tokens: &[Inputs], sums: &mut [Sums]) {
    for (inputs, sums) in tokens.iter().zip(sums) {
        let mut dots = [0_i32; OUTPUTS];
        for (steps, four) in weights.steps.iter().zip(&inputs.steps) {
            for (dot, steps) in dots.iter_mut().zip(steps) {
                *dot += (0..4).map(|at| i32::from(steps[at]) * i32::from(four[at])).sum::<i32>();
            }
        }
        for ((sum, dot), scale) in sums.iter_mut().zip(dots).zip(weights.scales) {
            *sum += dot as f32 * (scale * inputs.scale);
        }
    }
}
