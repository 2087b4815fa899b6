//! Softmax cross-entropy against weighted classes, which covers plain targets, class weights, label smoothing
//! and a teacher's probabilities.

use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;
use toolkit_runtime::kernels::vector::{by_rows, softmax, sum};
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::model::ops::{Operation, indices, upload};

/// Takes logits of [rows, classes], and gives their summed loss as [1, 1].
#[derive(Debug)]
pub struct CrossEntropy {
    /// Each row's classes and their weights. Rows past these are padding.
    pub targets: Vec<Vec<(u32, f32)>>,
    /// The share of a row's weight that is spread over all classes.
    pub smoothing: f32,
}

impl CrossEntropy {
    fn of_row(&self, index: usize) -> (&[(u32, f32)], f32) {
        let classes = self.targets.get(index).map_or(&[][..], Vec::as_slice);
        (classes, classes.iter().map(|(_, weight)| weight).sum())
    }
}

impl Operation for CrossEntropy {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let rows = inputs[0].dims()[0];
        let device = inputs[0].device();
        let most = self.targets.iter().map(Vec::len).max().unwrap_or(1).next_power_of_two();
        let entry =
            |(row, column): (usize, usize)| self.of_row(row).0.get(column).copied().unwrap_or((0, 0.0));
        let classes = indices((0..rows * most).map(|at| entry((at / most, at % most)).0 as usize), &device);
        let weights = upload(Matrix::from_shape_fn((rows, most), |at| entry(at).1), &device);
        let logarithms = log_softmax(inputs[0].clone(), 1);
        let mut each = logarithms.clone().gather(1, classes.reshape([rows, most]));
        if self.smoothing > 0.0 {
            each = each.mul_scalar(1.0 - self.smoothing) + logarithms.mean_dim(1).mul_scalar(self.smoothing);
        }
        (each * weights).sum().neg().reshape([1, 1])
    }

    fn forward(&self, inputs: &[View]) -> Matrix {
        let losses = by_rows(
            self.targets.len(),
            1,
            #[inline(always)]
            |index, loss| {
                let logits = row(&inputs[0], index);
                let (classes, weight) = self.of_row(index);
                let named: f32 = classes.iter().map(|(class, weight)| weight * logits[*class as usize]).sum();
                let spread = weight * sum(logits) / logits.len() as f32;
                loss[0] = weight * softmax(&mut logits.to_vec())
                    - (1.0 - self.smoothing) * named
                    - self.smoothing * spread;
            },
        );
        Matrix::from_elem((1, 1), losses.sum())
    }

    fn backward(&self, inputs: &[View], gradient: View, _: &[bool]) -> Vec<Option<Matrix>> {
        let (rows, width) = inputs[0].dim();
        let scale = gradient[(0, 0)];
        vec![Some(by_rows(
            rows,
            width,
            #[inline(always)]
            |index, output| {
                let (classes, weight) = self.of_row(index);
                output.copy_from_slice(row(&inputs[0], index));
                softmax(output);
                for output in output.iter_mut() {
                    *output = scale * weight * (*output - self.smoothing / width as f32);
                }
                for (class, weight) in classes {
                    output[*class as usize] -= scale * weight * (1.0 - self.smoothing);
                }
            },
        ))]
    }
}
