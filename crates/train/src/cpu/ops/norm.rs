//! Layer norm and RMS norm.

use toolkit_runtime::kernels::norm::{Norm, NormKind};
use toolkit_runtime::kernels::vector::{by_rows, over_rows, sum, sum_pairs};
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::cpu::ops::Operation;

/// Takes [rows, width], a weight of [1, width], and perhaps a bias.
impl Operation for Norm {
    fn forward(&self, inputs: &[View]) -> Matrix {
        self.normalize(inputs[0], inputs[1], inputs.get(2).copied())
    }

    fn backward(&self, inputs: &[View], gradient: View, wanted: &[bool]) -> Vec<Option<Matrix>> {
        let (rows, width) = gradient.dim();
        let weight = row(&inputs[1], 0);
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
                let input = row(&inputs[0], index);
                let (of_weight, of_bias) = sums.split_at_mut(width);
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
