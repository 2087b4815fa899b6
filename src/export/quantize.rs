//! Weights in fewer bits: int8 with a scale for each output channel or each block, and ggml's types.

use half::{bf16, f16};

use crate::model::{Matrix, Part, Slot};

pub const BLOCK: usize = 32;

/// The values are ggml's type numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    F32 = 0,
    F16 = 1,
    Q5 = 6,
    Q8 = 8,
    Q4K = 12,
    Q6K = 14,
    Bf16 = 30,
}

impl Storage {
    /// llama.cpp's number for a file that is mostly of this type.
    pub fn file_type(self) -> usize {
        match self {
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Q8 => 7,
            Self::Q5 => 8,
            Self::Q4K => 15,
            Self::Q6K => 18,
            Self::Bf16 => 32,
        }
    }

    /// Blocks cannot span rows, so a width that they do not divide takes the type that llama.cpp falls back on.
    pub fn fitted_to(self, width: usize) -> Self {
        match self {
            Self::Q4K | Self::Q6K | Self::Q5 | Self::Q8 if !width.is_multiple_of(BLOCK) => Self::F16,
            Self::Q4K if !width.is_multiple_of(256) => Self::Q5,
            Self::Q6K if !width.is_multiple_of(256) => Self::Q8,
            fitting => fitting,
        }
    }

    pub fn encode(self, matrix: &Matrix) -> Vec<u8> {
        assert!(self == self.fitted_to(matrix.ncols()), "the blocks divide a row");
        let values: Vec<f32> = matrix.iter().copied().collect();
        match self {
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|value| f16::from_f32(*value).to_le_bytes()).collect(),
            Self::Bf16 => values.iter().flat_map(|value| bf16::from_f32(*value).to_le_bytes()).collect(),
            Self::Q8 => q8_0(&values),
            Self::Q5 | Self::Q4K | Self::Q6K => {
                let (mut words, (rows, width)) = (vec![0_u32; values.len().div_ceil(4)], matrix.dim());
                // SAFETY: `values` holds rows x width numbers, and the blocks divide a row. These types take under
                // 8 bits a number, so they fit in `words`, which is aligned for their f16 scales.
                let length = unsafe {
                    let (from, to) = (values.as_ptr(), words.as_mut_ptr().cast());
                    llama_cpp_sys_2::ggml_quantize_chunk(
                        self as _,
                        from,
                        to,
                        0,
                        rows as i64,
                        width as i64,
                        std::ptr::null(),
                    )
                };
                words.into_iter().flat_map(u32::to_ne_bytes).take(length).collect()
            }
        }
    }
}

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

/// The diagonal, where int8 leaves it in float. A new head's dense layer starts as the identity, and beside those
/// ones all that it has learned would round to zero.
pub fn diagonal_apart(slot: Slot, matrix: &Matrix) -> Option<ndarray::Array1<f32>> {
    (slot.part == Part::Dense && matrix.is_square()).then(|| matrix.diag().to_owned())
}

/// The scales as [rows, blocks], and the steps as [rows x blocks, 32]. A row's last block is filled up with zeros.
pub fn per_block(matrix: &Matrix) -> (Vec<f32>, ndarray::Array2<i8>) {
    let blocks = matrix.ncols().div_ceil(BLOCK);
    let value =
        |(block, at): (usize, usize)| matrix.get((block / blocks, block % blocks * BLOCK + at)).copied();
    per_row(&Matrix::from_shape_fn((matrix.nrows() * blocks, BLOCK), |at| value(at).unwrap_or(0.0)), false)
}

/// ggml's q8_0: for each block, an f16 scale and 32 steps.
fn q8_0(values: &[f32]) -> Vec<u8> {
    let blocks = values.chunks(BLOCK).flat_map(|block| {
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
