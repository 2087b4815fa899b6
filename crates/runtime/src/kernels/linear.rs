//! Matrix products.

use ndarray::{ArrayViewMut2, Axis};

use crate::kernels::{Matrix, View, row, threads};

/// Sets `output` to `scale` x `left` x `right`, or adds that to it, on this thread.
pub fn multiply(mut output: ArrayViewMut2<f32>, left: View, right: View, scale: f32, add: bool) {
    let (rows, depth) = left.dim();
    let columns = right.ncols();
    assert_eq!(output.dim(), (rows, columns), "the shape of a product");
    assert_eq!(right.nrows(), depth, "the shapes of a product's operands");
    let strides = |strides: &[isize]| (strides[1], strides[0]);
    let out = strides(output.strides());
    let a = strides(left.strides());
    let b = strides(right.strides());
    // SAFETY: each pointer and its strides come from a live view of the shape asserted above, and `output`
    // is borrowed mutably, so it overlaps neither input.
    unsafe {
        #[rustfmt::skip]
        gemm::gemm(
            rows, columns, depth, output.as_mut_ptr(), out.0, out.1, add,
            left.as_ptr(), a.0, a.1, right.as_ptr(), b.0, b.1,
            1.0, scale, false, false, false, gemm::Parallelism::None,
        );
    }
}

/// Each thread takes a band of the output's longer side, so that only the smaller operand is read by all.
fn multiply_in_parallel(output: &mut Matrix, left: View, right: View, add: bool) {
    let axis = Axis(usize::from(output.ncols() > output.nrows()));
    let threads = threads::for_products(output.len() * left.ncols());
    let band = output.len_of(axis).div_ceil(threads).next_multiple_of(16);
    threads::share_out(output.axis_chunks_iter_mut(axis, band.max(1)), |number, output| {
        let own = (number * band..number * band + output.len_of(axis)).into();
        match axis {
            Axis(0) => multiply(output, left.slice_axis(axis, own), right, 1.0, add),
            _ => multiply(output, left, right.slice_axis(axis, own), 1.0, add),
        }
    });
}

pub fn product(left: View, right: View) -> Matrix {
    let mut output = Matrix::zeros((left.nrows(), right.ncols()));
    multiply_in_parallel(&mut output, left, right, false);
    output
}

/// Takes [rows, inputs], a weight of [outputs, inputs], and perhaps a bias of [1, outputs].
pub fn linear(input: View, weight: View, bias: Option<View>) -> Matrix {
    let Some(bias) = bias else { return product(input, weight.t()) };
    let rows = input.nrows();
    let bias = row(&bias, 0);
    let mut output = Matrix::from_shape_vec((rows, bias.len()), bias.repeat(rows)).expect("one bias a row");
    multiply_in_parallel(&mut output, input, weight.t(), true);
    output
}
