//! Layer norm and RMS norm.

use burn::tensor::Tensor;

use super::vector::{by_rows, over_rows, sum, sum_pairs};
use super::{Operation, View, row};
use crate::model::Matrix;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormKind {
    Rms,
    /// Takes the mean off first.
    Layer,
}

/// Takes [rows, width], a weight of [1, width], and perhaps a bias.
#[derive(Debug)]
pub struct Norm {
    pub kind: NormKind,
    pub epsilon: f32,
}

impl Norm {
    /// What is taken off a row's values, and what they are then multiplied by.
    #[inline(always)]
    fn centre_and_scale(&self, values: &[f32]) -> (f32, f32) {
        let width = values.len() as f32;
        let centre = if self.kind == NormKind::Layer { sum(values) / width } else { 0.0 };
        let variance = sum_pairs(values, values, |a, b| (a - centre) * (b - centre)) / width;
        (centre, (variance + self.epsilon).sqrt().recip())
    }
}

impl Operation for Norm {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let input = inputs[0].clone();
        let centred = if self.kind == NormKind::Layer { input.clone() - input.mean_dim(1) } else { input };
        let scale = centred.clone().square().mean_dim(1).add_scalar(self.epsilon).sqrt().recip();
        inputs[2..].iter().fold(centred * scale * inputs[1].clone(), |output, bias| output + bias.clone())
    }

    fn forward(&self, inputs: &[View]) -> Matrix {
        let (weight, bias) = (row(&inputs[1], 0), inputs.get(2).map_or(&[][..], |bias| row(bias, 0)));
        by_rows(
            inputs[0].nrows(),
            weight.len(),
            #[inline(always)]
            |index, output| {
                let input = row(&inputs[0], index);
                let (centre, scale) = self.centre_and_scale(input);
                for ((output, input), weight) in output.iter_mut().zip(input).zip(weight) {
                    *output = (input - centre) * scale * weight;
                }
                output.iter_mut().zip(bias).for_each(|(output, bias)| *output += bias);
            },
        )
    }

    fn backward(&self, inputs: &[View], gradient: View, wanted: &[bool]) -> Vec<Option<Matrix>> {
        let ((rows, width), weight) = (gradient.dim(), row(&inputs[1], 0));
        let of_input = by_rows(
            rows,
            width,
            #[inline(always)]
            |index, output| {
                let input = row(&inputs[0], index);
                let (centre, scale) = self.centre_and_scale(input);
                for ((output, gradient), weight) in output.iter_mut().zip(row(&gradient, index)).zip(weight) {
                    *output = gradient * weight;
                }
                let along = sum_pairs(output, input, |g, x| g * (x - centre)) * scale * scale / width as f32;
                let mean = if self.kind == NormKind::Layer { sum(output) / width as f32 } else { 0.0 };
                for (output, input) in output.iter_mut().zip(input) {
                    *output = (*output - mean - (input - centre) * along) * scale;
                }
            },
        );
        if !wanted[1..].contains(&true) {
            return vec![Some(of_input)];
        }
        let both = over_rows(
            rows,
            2 * width,
            #[inline(always)]
            |index, sums| {
                let (input, (of_weight, of_bias)) = (row(&inputs[0], index), sums.split_at_mut(width));
                let (centre, scale) = self.centre_and_scale(input);
                let pairs = input.iter().zip(row(&gradient, index));
                for ((of_weight, of_bias), (input, gradient)) in of_weight.iter_mut().zip(of_bias).zip(pairs)
                {
                    *of_weight += gradient * (input - centre) * scale;
                    *of_bias += gradient;
                }
            },
        );
        let (of_weight, of_bias) = both.view().split_at(ndarray::Axis(1), width);
        vec![Some(of_input), Some(of_weight.to_owned()), Some(of_bias.to_owned())]
    }
}
