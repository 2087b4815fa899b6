//! Matrix products.

use toolkit_runtime::kernels::linear::{linear, product};
use toolkit_runtime::kernels::vector::over_rows;
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::cpu::ops::Operation;

/// Takes [rows, inputs], a weight of [outputs, inputs], and perhaps a bias of [1, outputs].
#[derive(Debug)]
pub struct Linear;

impl Operation for Linear {
    fn forward(&self, inputs: &[View]) -> Matrix {
        linear(inputs[0], inputs[1], inputs.get(2).copied())
    }

    fn backward(&self, inputs: &[View], gradient: View, wanted: &[bool]) -> Vec<Option<Matrix>> {
        let of_bias = || {
            over_rows(
                gradient.nrows(),
                gradient.ncols(),
                #[inline(always)]
                |index, sums| {
                    for (sum, value) in sums.iter_mut().zip(row(&gradient, index)) {
                        *sum += value;
                    }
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
