//! Weights in fewer bits: int8 with a scale for each output channel or each block, and int4 in blocks.

use ndarray::{Array1, Array2, ArrayView1, Axis};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::param::{Module, ParamId};

pub const BLOCK: usize = 32;

/// A value is its step times its row's scale.
pub struct Quantized {
    pub scales: Vec<f32>,
    pub steps: Array2<i8>,
}

impl Quantized {
    pub fn dequantize(self) -> Matrix {
        self.steps.mapv(f32::from) * Array1::from(self.scales).insert_axis(Axis(1))
    }
}

/// The scale and the steps, with the largest magnitude at ±`limit`.
pub fn symmetric(values: impl Iterator<Item = f32> + Clone, limit: f32) -> (f32, impl Iterator<Item = i8>) {
    let scale = values.clone().fold(0.0, |most: f32, value| most.max(value.abs())) / limit;
    let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
    (scale, values.map(move |value| (value * inverse).round() as i8))
}

/// With `reduce_range` the steps stay within ±64: without VNNI, x86 adds two uint8 x int8 products in an
/// int16 that saturates, and 2 x 255 x 64 just fits.
pub fn per_row(matrix: &Matrix, reduce_range: bool) -> Quantized {
    let limit = if reduce_range { 64.0 } else { 127.0 };
    let mut scales = Vec::new();
    let mut steps = Array2::zeros(matrix.dim());
    for (row, mut targets) in matrix.rows().into_iter().zip(steps.rows_mut()) {
        let (scale, row_steps) = symmetric(row.iter().copied(), limit);
        scales.push(scale);
        for (target, step) in targets.iter_mut().zip(row_steps) {
            *target = step;
        }
    }
    Quantized { scales, steps }
}

/// The scales as [rows, blocks], and the steps as [rows x blocks, 32]. A row's last block is filled up with zeros.
pub fn per_block(matrix: &Matrix) -> Quantized {
    per_row(&in_blocks(matrix), false)
}

/// As [`per_block`], with steps from -8 to 7.
pub fn in_four_bits(matrix: &Matrix) -> Quantized {
    let blocks = in_blocks(matrix);
    let scales: Vec<f32> = blocks.outer_iter().map(four_bit_scale).collect();
    let steps = Array2::from_shape_fn(blocks.dim(), |at| four_bit_step(blocks[at], scales[at.0]) as i8);
    Quantized { scales, steps }
}

fn in_blocks(matrix: &Matrix) -> Matrix {
    let blocks = matrix.ncols().div_ceil(BLOCK);
    Matrix::from_shape_fn((matrix.nrows() * blocks, BLOCK), |(block, offset)| {
        let row = block / blocks;
        let column = block % blocks * BLOCK + offset;
        matrix.get((row, column)).copied().unwrap_or(0.0)
    })
}

fn four_bit_step(value: f32, scale: f32) -> f32 {
    if scale.is_normal() { (value / scale).round().clamp(-8.0, 7.0) } else { 0.0 }
}

/// The value of the largest magnitude goes near the step -8, which has no positive twin. With so few steps it pays to
/// try several scales, and to keep the one with the least squared error.
fn four_bit_scale(block: ArrayView1<f32>) -> f32 {
    let extreme = block.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
    let error = |scale: f32| -> f32 {
        block.iter().map(|value| (value - scale * four_bit_step(*value, scale)).powi(2)).sum()
    };
    let scales = (-4..=4).map(|quarters| extreme / (0.25 * quarters as f32 - 8.0));
    let best = scales.map(|scale| (error(scale), scale)).min_by(|a, b| a.0.total_cmp(&b.0));
    best.map_or(0.0, |(_, scale)| scale)
}

/// Two steps from -8 to 7 in one byte, each with 8 added.
pub fn pack(low: i8, high: i8) -> u8 {
    (low + 8).cast_unsigned() | (high + 8).cast_unsigned() << 4
}

pub fn unpack(byte: u8) -> [f32; 2] {
    [byte & 0xf, byte >> 4].map(|step| f32::from(step) - 8.0)
}

/// The diagonal and the rest, where int8 leaves the first in float. A new head's dense layer starts as the
/// identity, and beside those ones all that it has learned would round to zero.
pub fn split_diagonal(param: ParamId, matrix: &Matrix) -> Option<(Array1<f32>, Matrix)> {
    if param.module != Module::Dense || !matrix.is_square() {
        return None;
    }
    let diagonal = matrix.diag().to_owned();
    let rest = matrix - Matrix::from_diag(&diagonal);
    Some((diagonal, rest))
}

#[cfg(test)]
mod tests {
    use ndarray::array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn each_row_has_its_own_scale_and_reduce_range_halves_the_steps() {
        let matrix = array![[2.0, -1.0, 0.02], [0.0, 0.0, 0.0], [-128.0, 3.0, 64.0]];
        let reduced = per_row(&matrix, true);
        assert_eq!(reduced.scales, [2.0 / 64.0, 0.0, 2.0]);
        assert_eq!(reduced.steps, array![[64_i8, -32, 1], [0, 0, 0], [-64, 2, 32]]);
        assert_eq!(per_row(&matrix, false).steps.row(0).to_vec(), [127, -64, 1]);
    }

    #[test]
    fn four_bits_hold_sixteen_even_steps_exactly_and_lose_a_tenth_of_other_weights() {
        let even = Matrix::from_shape_fn((1, BLOCK), |(_, column)| (8.0 - (column % 16) as f32) / 4.0);
        assert_eq!(in_four_bits(&even).dequantize(), even);
        assert_eq!(in_four_bits(&Matrix::zeros((1, 5))).dequantize(), Matrix::zeros((1, BLOCK)));
        assert_eq!(pack(-8, 7), 0xf0);

        let mut random = StdRng::seed_from_u64(0);
        let weights = Matrix::from_shape_simple_fn((50, BLOCK), || random.random_range(-1.0..1.0));
        let lost = (in_four_bits(&weights).dequantize() - &weights).pow2().sum() / weights.pow2().sum();
        assert!(lost.sqrt() < 0.1, "{lost}");
    }

    #[test]
    fn no_weight_moves_by_more_than_half_a_step() {
        let assert_near = |quantized: &Quantized, row: usize, column: usize, weight: f32| {
            let scale = quantized.scales[row];
            let step = f32::from(quantized.steps[(row, column)]);
            assert!((scale * step - weight).abs() <= 0.501 * scale);
        };
        let mut random = StdRng::seed_from_u64(0);
        for width in 1..100 {
            let size = 10_f32.powi(random.random_range(-20..20));
            let matrix = Matrix::from_shape_simple_fn((3, width), || size * random.random_range(-1.0..1.0));
            let by_row = per_row(&matrix, width % 2 == 0);
            let by_block = per_block(&matrix);
            for ((row, column), weight) in matrix.indexed_iter() {
                let block = row * width.div_ceil(BLOCK) + column / BLOCK;
                assert_near(&by_row, row, column, *weight);
                assert_near(&by_block, block, column % BLOCK, *weight);
            }
        }
    }
}
