//! Layer norm and RMS norm.

use crate::kernels::vector::{by_rows, sum, sum_pairs};
use crate::kernels::{Matrix, View, row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormKind {
    Rms,
    /// Takes the mean off first.
    Layer,
}

#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
}

impl Norm {
    /// What is taken off a row's values, and what they are then multiplied by.
    #[inline(always)]
    pub fn centre_and_scale(&self, values: &[f32]) -> (f32, f32) {
        let width = values.len() as f32;
        let centre = if self.kind == NormKind::Layer { sum(values) / width } else { 0.0 };
        let variance = sum_pairs(values, values, |a, b| (a - centre) * (b - centre)) / width;
        (centre, (variance + self.epsilon).sqrt().recip())
    }

    /// Takes [rows, width], a weight of [1, width], and perhaps a bias.
    pub fn normalize(&self, input: View, weight: View, bias: Option<View>) -> Matrix {
        let weight = row(&weight, 0);
        let bias = bias.map_or(&[][..], |bias| row(&bias, 0));
        by_rows(
            input.nrows(),
            weight.len(),
            #[inline(always)]
            |index, output| {
                let input = row(&input, index);
                let (centre, scale) = self.centre_and_scale(input);
                for ((output, input), weight) in output.iter_mut().zip(input).zip(weight) {
                    *output = (input - centre) * scale * weight;
                }
                for (output, bias) in output.iter_mut().zip(bias) {
                    *output += bias;
                }
            },
        )
    }
}
