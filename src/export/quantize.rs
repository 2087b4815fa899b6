//! Weights in fewer bits: int8 with a scale for each output channel or each block.

use crate::model::{Matrix, Part, Slot};

pub const BLOCK: usize = 32;

/// The scale and the steps, with the largest magnitude at ±`limit`.
pub fn symmetric(values: impl Iterator<Item = f32> + Clone, limit: f32) -> (f32, impl Iterator<Item = i8>) {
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

/// The diagonal and the rest, where int8 leaves the first in float. A new head's dense layer starts as the identity, and beside those
/// ones all that it has learned would round to zero.
pub fn diagonal_apart(slot: Slot, matrix: &Matrix) -> Option<(ndarray::Array1<f32>, Matrix)> {
    (slot.part == Part::Dense && matrix.is_square())
        .then(|| (matrix.diag().to_owned(), matrix - Matrix::from_diag(&matrix.diag())))
}

/// The scales as [rows, blocks], and the steps as [rows x blocks, 32]. A row's last block is filled up with zeros.
pub fn per_block(matrix: &Matrix) -> (Vec<f32>, ndarray::Array2<i8>) {
    let blocks = matrix.ncols().div_ceil(BLOCK);
    let value =
        |(block, at): (usize, usize)| matrix.get((block / blocks, block % blocks * BLOCK + at)).copied();
    per_row(&Matrix::from_shape_fn((matrix.nrows() * blocks, BLOCK), |at| value(at).unwrap_or(0.0)), false)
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
    fn no_weight_moves_by_more_than_half_a_step() {
        use rand::prelude::*;
        let mut random = StdRng::seed_from_u64(0);
        for width in 1..100 {
            let size = 10_f32.powi(random.random_range(-20..20));
            let matrix = Matrix::from_shape_simple_fn((3, width), || size * random.random_range(-1.0..1.0));
            let ((by_row, steps), (by_block, blocks)) =
                (per_row(&matrix, width % 2 == 0), per_block(&matrix));
            for ((row, column), weight) in matrix.indexed_iter() {
                let block = row * width.div_ceil(BLOCK) + column / BLOCK;
                for (scale, step) in
                    [(by_row[row], steps[(row, column)]), (by_block[block], blocks[(block, column % BLOCK)])]
                {
                    assert!((scale * f32::from(step) - weight).abs() <= 0.501 * scale);
                }
            }
        }
    }
}
