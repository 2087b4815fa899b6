//! ggml's tensor types.

use anyhow::Result;
use half::{bf16, f16};
use toolkit_runtime::kernels::Matrix;

use crate::export::quantize::{BLOCK, Quantized, in_four_bits, pack, symmetric};

/// The values are ggml's type numbers.
#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Storage {
    F32 = 0,
    F16 = 1,
    #[strum(to_string = "q4_0")]
    Q4 = 2,
    #[strum(to_string = "q5_0")]
    Q5 = 6,
    #[strum(to_string = "q8_0")]
    Q8 = 8,
    #[strum(to_string = "q4_k")]
    Q4K = 12,
    #[strum(to_string = "q6_k")]
    Q6K = 14,
    Bf16 = 30,
}

impl Storage {
    /// llama.cpp's number for a file that is mostly of this type.
    pub fn file_type(self) -> usize {
        match self {
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Q4 => 2,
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
            Self::Q4K | Self::Q6K | Self::Q4 | Self::Q5 | Self::Q8 if !width.is_multiple_of(BLOCK) => {
                Self::F16
            }
            Self::Q4K if !width.is_multiple_of(256) => Self::Q5,
            Self::Q6K if !width.is_multiple_of(256) => Self::Q8,
            fitting => fitting,
        }
    }

    /// The other types hold the values, or their scales, as f16.
    pub fn can_hold(self, matrix: &Matrix) -> bool {
        matches!(self, Self::F32 | Self::Bf16) || matrix.iter().all(|value| value.abs() <= f16::MAX.to_f32())
    }

    pub fn encode(self, matrix: &Matrix) -> Result<Vec<u8>> {
        assert!(self == self.fitted_to(matrix.ncols()), "the blocks divide a row");
        let values: Vec<f32> = matrix.iter().copied().collect();
        let bytes = match self {
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|value| f16::from_f32(*value).to_le_bytes()).collect(),
            Self::Bf16 => values.iter().flat_map(|value| bf16::from_f32(*value).to_le_bytes()).collect(),
            Self::Q8 => q8_0(&values),
            Self::Q4 => q4_0(matrix),
            Self::Q5 | Self::Q4K | Self::Q6K => quantize_with_ggml(self, &values, matrix.dim())?,
        };
        Ok(bytes)
    }
}

/// ggml's q8_0: for each block, an f16 scale and 32 steps.
fn q8_0(values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for block in values.chunks(BLOCK) {
        let (scale, steps) = symmetric(block.iter().copied(), 127.0);
        bytes.extend(f16::from_f32(scale).to_le_bytes());
        bytes.extend(steps.map(i8::cast_unsigned));
    }
    bytes
}

/// ggml's q4_0: for each block, an f16 scale and 16 bytes, each with a step from either half of the block.
fn q4_0(matrix: &Matrix) -> Vec<u8> {
    let Quantized { scales, steps } = in_four_bits(matrix);
    let mut bytes = Vec::new();
    for (scale, block) in scales.into_iter().zip(steps.rows()) {
        bytes.extend(f16::from_f32(scale).to_le_bytes());
        bytes.extend((0..BLOCK / 2).map(|at| pack(block[at], block[at + BLOCK / 2])));
    }
    bytes
}

#[cfg(feature = "llama")]
fn quantize_with_ggml(storage: Storage, values: &[f32], (rows, width): (usize, usize)) -> Result<Vec<u8>> {
    let mut words = vec![0_u32; values.len().div_ceil(4)];
    // SAFETY: `encode` passes rows x width numbers, and has checked that the blocks divide a row. The types that it
    // passes take under 8 bits a number, so they fit in `words`, which is aligned for their f16 scales.
    let length = unsafe {
        llama_cpp_sys_2::ggml_quantize_chunk(
            storage as _,
            values.as_ptr(),
            words.as_mut_ptr().cast(),
            0,
            rows as i64,
            width as i64,
            std::ptr::null(),
        )
    };
    Ok(words.into_iter().flat_map(u32::to_ne_bytes).take(length).collect())
}

#[cfg(not(feature = "llama"))]
fn quantize_with_ggml(_storage: Storage, _values: &[f32], _shape: (usize, usize)) -> Result<Vec<u8>> {
    Err(toolkit_runtime::error::bad_input(
        "gguf-q4_k_m is quantized by llama.cpp, and this toolkit was built without the `llama` feature",
        "build it with `--features llama`, or choose another export",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_q8_0_block_is_a_scale_and_32_steps() {
        let mut values = [0.0; 64];
        values[0] = -254.0;
        values[31] = 4.0;
        let bytes = q8_0(&values);
        assert_eq!(bytes.len(), 68);
        assert_eq!(bytes[..3], [0x00, 0x40, 129]);
        assert_eq!(bytes[33], 2);
        assert_eq!(bytes[34..], [0; 34]);
    }

    #[cfg(not(feature = "llama"))]
    #[test]
    fn a_type_that_needs_ggml_names_the_missing_feature() {
        use toolkit_runtime::error::Exit;

        for storage in [Storage::Q5, Storage::Q4K, Storage::Q6K] {
            let error = storage.encode(&Matrix::zeros((1, 256))).unwrap_err();
            assert_eq!(Exit::of(&error), Exit::BadInput);
            assert!(error.to_string().contains("`llama` feature"));
        }
    }
}
