//! Matrix products.

use burn::tensor::{FloatDType, Tensor};
use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::vector::over_rows;
use super::{Operation, View, row};
use crate::model::Matrix;

/// Takes [rows, inputs], a weight of [outputs, inputs], and perhaps a bias of [1, outputs].
#[derive(Debug)]
pub struct Linear {
    /// The type that a GPU multiplies in, if not f32.
    pub products: Option<FloatDType>,
}

/// Sets `output` to `scale` x `left` x `right`, or adds that to it, on this thread.
pub fn multiply(mut output: ArrayViewMut2<f32>, left: View, right: View, scale: f32, add: bool) {
    let ((rows, depth), columns) = (left.dim(), right.ncols());
    assert_eq!((output.dim(), right.nrows()), ((rows, columns), depth), "the shapes of a product");
    let strides = |strides: &[isize]| (strides[1], strides[0]);
    let (out, a, b) = (strides(output.strides()), strides(left.strides()), strides(right.strides()));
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
    const WORTH_SHARING: usize = 1 << 20;
    let axis = Axis(usize::from(output.ncols() > output.nrows()));
    let threads =
        (output.len() * left.ncols()).div_ceil(WORTH_SHARING).clamp(1, rayon::current_num_threads());
    let band = output.len_of(axis).div_ceil(threads).next_multiple_of(16);
    let bands: Vec<_> = output.axis_chunks_iter_mut(axis, band.max(1)).enumerate().collect();
    bands.into_par_iter().for_each(|(number, output)| {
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

impl Operation for Linear {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let (input, weight) = (inputs[0].clone(), inputs[1].clone());
        let output = match self.products {
            Some(narrow) => input.cast(narrow).matmul(weight.cast(narrow).transpose()).cast(FloatDType::F32),
            None => input.matmul(weight.transpose()),
        };
        inputs[2..].iter().fold(output, |output, bias| output + bias.clone())
    }

    fn forward(&self, inputs: &[View]) -> Matrix {
        let Some(bias) = inputs.get(2) else { return product(inputs[0], inputs[1].t()) };
        let (rows, bias) = (inputs[0].nrows(), row(bias, 0));
        let mut output =
            Matrix::from_shape_vec((rows, bias.len()), bias.repeat(rows)).expect("one bias a row");
        multiply_in_parallel(&mut output, inputs[0], inputs[1].t(), true);
        output
    }

    fn backward(&self, inputs: &[View], gradient: View, wanted: &[bool]) -> Vec<Option<Matrix>> {
        let of_bias = || {
            over_rows(
                gradient.nrows(),
                gradient.ncols(),
                #[inline(always)]
                |index, sums| {
                    sums.iter_mut().zip(row(&gradient, index)).for_each(|(sum, value)| *sum += value)
                },
            )
        };
        vec![
            wanted[0].then(|| product(gradient, inputs[1])),
            wanted[1].then(|| product(gradient.t(), inputs[0])),
            (wanted.get(2) == Some(&true)).then(of_bias),
        ]
    }
}
