//! Products with q8_0 weights. Activations are quantized in blocks too, so an outlier spoils only its own block.
//! Every kernel gives the same bits.

#[cfg(target_arch = "aarch64")]
mod arm;
mod block;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod wasm;
#[cfg(target_arch = "x86_64")]
mod x86;

use ndarray::Axis;

pub use self::block::{DEPTH, Q8_BYTES};
use self::block::{Inputs, OUTPUTS, Sums, Weights};
use crate::kernels::vector::vectorized;
use crate::kernels::{Matrix, View, row, threads};

/// So many tokens' sums stay in the first cache.
const TOKENS_TOGETHER: usize = 64;

/// One that this CPU can run.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub name: &'static str,
    run: unsafe fn(&Weights, &[Inputs], &mut [Sums]),
}

impl Kernel {
    /// The fastest last.
    pub fn available() -> Vec<Self> {
        let mut kernels = Vec::new();
        let mut offer = |name, is_supported: bool, run| {
            if is_supported {
                kernels.push(Self { name, run });
            }
        };
        offer("plain", true, block::plain);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            offer("avx2", has!("avx2"), x86::avx2);
            offer("avxvnni", has!("avx2") && has!("avxvnni"), x86::avx_vnni);
            offer("avx512vnni", has!("avx512f") && has!("avx512vnni"), x86::avx512_vnni);
        }
        #[cfg(target_arch = "aarch64")]
        {
            use std::arch::is_aarch64_feature_detected as has;
            offer("neon", has!("neon"), arm::neon);
            offer("dotprod", has!("neon") && has!("dotprod"), arm::dot_product);
        }
        #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
        offer("simd128", true, wasm::simd128);
        kernels
    }

    pub fn fastest() -> Self {
        Self::available().pop().expect("the plain kernel runs anywhere")
    }
}

pub struct Int8Matrix {
    outputs: usize,
    /// Blocks in a row.
    depth: usize,
    /// For each [`OUTPUTS`] rows, their blocks in order.
    blocks: Vec<Weights>,
    kernel: Kernel,
}

impl Int8Matrix {
    /// Each of `rows` is one output's q8_0 blocks, and all are as long.
    pub fn new(rows: &[&[u8]], kernel: Kernel) -> Self {
        let depth = rows.first().map_or(0, |row| row.len() / Q8_BYTES);
        let mut blocks = Vec::with_capacity(rows.len().div_ceil(OUTPUTS) * depth);
        for together in rows.chunks(OUTPUTS) {
            for at in 0..depth {
                blocks.push(Weights::interleave(together.iter().map(|row| &row.as_chunks().0[at])));
            }
        }
        Self { outputs: rows.len(), depth, blocks, kernel }
    }

    /// Takes [tokens, inputs], and perhaps a bias of [1, outputs].
    pub fn project(&self, input: View, bias: Option<View>) -> Matrix {
        assert_eq!(input.ncols(), self.depth * DEPTH, "the shapes of a product's operands");
        let inputs = self.quantize(input);
        let bias = bias.map_or(&[][..], |bias| row(&bias, 0));
        let mut output = Matrix::zeros((input.nrows(), self.outputs));
        let threads = threads::for_products(input.len() * self.outputs / 4);
        let band = self.outputs.div_ceil(threads).next_multiple_of(OUTPUTS);
        threads::share_out(output.axis_chunks_iter_mut(Axis(1), band), |number, mut own| {
            let width = own.ncols();
            let mut rows: Vec<&mut [f32]> =
                own.rows_mut().into_iter().flat_map(|row| row.into_slice()).collect();
            let mut sums = vec![[0.0; OUTPUTS]; rows.len()];
            for column in (0..width).step_by(OUTPUTS) {
                self.fill_sums(number * band + column, bias, &inputs, &mut sums);
                for (row, sums) in rows.iter_mut().zip(&sums) {
                    match row[column..].first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => row[column..].copy_from_slice(&sums[..width - column]),
                    }
                }
            }
        });
        output
    }

    /// For each block, every token's.
    fn quantize(&self, input: View) -> Vec<Inputs> {
        let tokens = input.nrows();
        let mut inputs = vec![Inputs::default(); self.depth * tokens];
        vectorized(
            #[inline(always)]
            || {
                for token in 0..tokens {
                    for (at, values) in row(&input, token).as_chunks().0.iter().enumerate() {
                        inputs[at * tokens + token] = Inputs::quantize(values);
                    }
                }
            },
        );
        inputs
    }

    /// Each token's outputs from `first` on.
    fn fill_sums(&self, first: usize, bias: &[f32], inputs: &[Inputs], sums: &mut [Sums]) {
        let mut start = [0.0; OUTPUTS];
        for (start, bias) in start.iter_mut().zip(bias.iter().skip(first)) {
            *start = *bias;
        }
        sums.fill(start);
        let tokens = sums.len();
        let blocks = &self.blocks[first / OUTPUTS * self.depth..][..self.depth];
        for (number, sums) in sums.chunks_mut(TOKENS_TOGETHER).enumerate() {
            for (at, weights) in blocks.iter().enumerate() {
                let inputs = &inputs[at * tokens + number * TOKENS_TOGETHER..][..sums.len()];
                // SAFETY: only `Kernel::available` makes a kernel, once it has found the CPU's features for it.
                unsafe { (self.kernel.run)(weights, inputs, sums) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use half::f16;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_kernel_gives_the_same_bits_and_nearly_the_exact_product() {
        let mut random = StdRng::seed_from_u64(0);
        let (tokens, width, outputs) = (67, 96, 45);
        let mut steps = ndarray::Array2::from_shape_simple_fn((outputs, width), || random.random::<i8>());
        let mut input = Matrix::from_shape_simple_fn((tokens, width), || random.random_range(-1.0..1.0));
        // The largest products, and a block with no scale.
        steps.row_mut(0).fill(i8::MIN);
        input.row_mut(0).fill(-1.0);
        input.row_mut(1).fill(0.0);
        let scale = |row: usize, column: usize| (1 + row % 3 + column / DEPTH) as f32 / 1024.0;
        let mut rows = vec![Vec::new(); outputs];
        for ((row, column), step) in steps.indexed_iter() {
            if column % DEPTH == 0 {
                rows[row].extend(f16::from_f32(scale(row, column)).to_le_bytes());
            }
            rows[row].push(step.cast_unsigned());
        }
        let rows: Vec<&[u8]> = rows.iter().map(Vec::as_slice).collect();
        let bias = Matrix::from_shape_fn((1, outputs), |(_, output)| output as f32);
        let project = |kernel| Int8Matrix::new(&rows, kernel).project(input.view(), Some(bias.view()));

        let plain = project(Kernel::available()[0]);
        let weights = Matrix::from_shape_fn(steps.dim(), |at| f32::from(steps[at]) * scale(at.0, at.1));
        let error = &plain - &(input.dot(&weights.t()) + &bias);
        assert!(error.iter().all(|error| error.abs() < 0.06), "{error}");
        for kernel in Kernel::available() {
            println!("{}", kernel.name);
            assert_eq!(project(kernel), plain, "{}", kernel.name);
        }
    }

    #[test]
    fn an_input_that_is_not_finite_shows_in_the_output() {
        let matrix = Int8Matrix::new(&[&[60; Q8_BYTES]], Kernel::fastest());
        for fault in [f32::NAN, f32::INFINITY] {
            let mut input = Matrix::ones((1, DEPTH));
            input[(0, 5)] = fault;
            assert!(!matrix.project(input.view(), None)[(0, 0)].is_finite());
        }
    }
}
