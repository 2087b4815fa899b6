//! Softmax cross-entropy against weighted classes, which covers plain targets, class weights, label smoothing
//! and a teacher's probabilities.

use std::ops::Range;

use toolkit_runtime::kernels::vector::{by_rows, softmax, sum};
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::cpu::ops::Operation;

/// Takes logits of [rows, classes], and gives their summed loss as [1, 1].
#[derive(Debug)]
pub struct CrossEntropy {
    /// Each row's classes and their weights.
    pub targets: Vec<Vec<(u32, f32)>>,
    /// The classes that each row's softmax is taken over.
    pub among: Vec<Range<u32>>,
    /// The share of a row's weight that is spread over all of those.
    pub smoothing: f32,
}

impl CrossEntropy {
    fn among(&self, index: usize) -> Range<usize> {
        self.among[index].start as usize..self.among[index].end as usize
    }

    fn of_row(&self, index: usize) -> (&[(u32, f32)], f32) {
        let classes = &self.targets[index];
        (classes, classes.iter().map(|(_, weight)| weight).sum())
    }
}

impl Operation for CrossEntropy {
    fn forward(&self, inputs: &[View]) -> Matrix {
        let losses = by_rows(
            self.targets.len(),
            1,
            #[inline(always)]
            |index, loss| {
                let logits = row(&inputs[0], index);
                let (classes, weight) = self.of_row(index);
                let named: f32 = classes.iter().map(|(class, weight)| weight * logits[*class as usize]).sum();
                let logits = &logits[self.among(index)];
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
                let among = self.among(index);
                output[..among.start].fill(0.0);
                output[among.end..].fill(0.0);
                let own = &mut output[among.clone()];
                own.copy_from_slice(&row(&inputs[0], index)[among.clone()]);
                softmax(own);
                for output in own {
                    *output = scale * weight * (*output - self.smoothing / among.len() as f32);
                }
                for (class, weight) in classes {
                    output[*class as usize] -= scale * weight * (1.0 - self.smoothing);
                }
            },
        ))]
    }
}
