//! ggml's tensor types.

use half::{bf16, f16};

use crate::export::quantize::{BLOCK, symmetric};
use crate::model::Matrix;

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
