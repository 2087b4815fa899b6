//! Symmetric 8-bit quantization: a scale for each output channel (ONNX) or for each block of 32 (GGUF).

use half::f16;

use crate::model::Matrix;

pub const Q8_BLOCK: usize = 32;

/// The scale and the steps, with the largest magnitude at ±`limit`.
fn symmetric(values: impl Iterator<Item = f32> + Clone, limit: f32) -> (f32, impl Iterator<Item = i8>) {
    let scale = values.clone().fold(0.0, |most: f32, value| most.max(value.abs())) / limit;
    let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
    (scale, values.map(move |value| (value * inverse).round() as i8))
}

/// With `reduce_range` the steps stay within ±64: without VNNI, x86 adds two uint8 x int8 products in an
/// int16 that saturates, and 2 x 255 x 64 just fits.
pub fn per_row(matrix: &Matrix, reduce_range: bool) -> (Vec<f32>, ndarray::Array2<i8>) {
    let (mut scales, mut steps) = (Vec::new(), ndarray::Array2::zeros(matrix.dim()));
    for (row, mut target) in matrix.rows().into_iter().zip(steps.rows_mut()) {
        let (scale, row) = symmetric(row.iter().copied(), if reduce_range { 64.0 } else { 127.0 });
        scales.push(scale);
        target.iter_mut().zip(row).for_each(|(target, step)| *target = step);
    }
    (scales, steps)
}

/// ggml's q8_0: for each block, an f16 scale and 32 steps.
pub fn q8_0(values: &[f32]) -> Vec<u8> {
    let blocks = values.chunks(Q8_BLOCK).flat_map(|block| {
        let (scale, steps) = symmetric(block.iter().copied(), 127.0);
        f16::from_f32(scale).to_le_bytes().into_iter().chain(steps.map(i8::cast_unsigned))
    });
    blocks.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_its_own_scale_and_reduce_range_halves_the_steps() {
        let matrix = ndarray::array![[2.0, -1.0, 0.02], [0.0, 0.0, 0.0], [-128.0, 3.0, 64.0]];
        assert_eq!(
            per_row(&matrix, true),
            (vec![2.0 / 64.0, 0.0, 2.0], ndarray::array![[64, -32, 1], [0, 0, 0], [-64, 2, 32]])
        );
        assert_eq!(per_row(&matrix, false).1.row(0).to_vec(), [127, -64, 1]);
    }

    #[test]
    fn a_q8_0_block_is_a_scale_and_32_steps() {
        let mut values = [0.0; 64];
        (values[0], values[31]) = (-254.0, 4.0);
        let bytes = q8_0(&values);
        assert_eq!(
            (bytes.len(), &bytes[..3], bytes[33], &bytes[34..]),
            (68, &[0x00, 0x40, 129][..], 2, &[0; 34][..])
        );
    }
}
