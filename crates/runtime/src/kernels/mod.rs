//! The forward pass's operations on a CPU. The native engine runs them, and training differentiates them.

pub mod activation;
pub mod attention;
pub mod distance_bias;
pub mod int8;
pub mod linear;
pub mod norm;
pub mod ordered_attention;
pub mod threads;
pub mod vector;

/// Row-major. Activations are [tokens, width], and a weight is [outputs, inputs].
pub type Matrix = ndarray::Array2<f32>;

/// Contiguous and row-major, unless it has been transposed or sliced.
pub type View<'a> = ndarray::ArrayView2<'a, f32>;

/// One row of a contiguous matrix.
#[inline(always)]
pub fn row<'a>(matrix: &View<'a>, index: usize) -> &'a [f32] {
    let width = matrix.ncols();
    &matrix.to_slice().expect("inputs are contiguous")[index * width..][..width]
}

#[inline(always)]
pub fn rows_mut(matrix: &mut Matrix) -> std::slice::ChunksMut<'_, f32> {
    let width = matrix.ncols();
    matrix.as_slice_mut().expect("the matrix is contiguous").chunks_mut(width)
}
