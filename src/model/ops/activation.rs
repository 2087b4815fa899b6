//! Activations, alone or as a gate.

use burn::tensor::Tensor;
use burn::tensor::activation::{gelu, relu, silu};

use super::vector::{by_rows, exp};
use super::{Operation, View, row};
use crate::model::Matrix;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// The exact form, with the error function.
    Gelu,
    Silu,
    Tanh,
    Relu,
}

#[derive(Debug)]
pub struct Activate {
    pub function: Activation,
    /// A row's first half is activated, and multiplies its second half.
    pub gated: bool,
}

/// Evaluates `$body` with `$curve` giving the function's value and slope. Each arm is compiled apart, so
/// that its loops have no branch and are vectorized.
macro_rules! with_curve {
    ($function:expr, $curve:ident => $body:expr) => {
        match $function {
            Activation::Gelu => with_curve!(@ gelu_curve, $curve, $body),
            Activation::Silu => with_curve!(@ silu_curve, $curve, $body),
            Activation::Tanh => with_curve!(@ tanh_curve, $curve, $body),
            Activation::Relu => with_curve!(@ relu_curve, $curve, $body),
        }
    };
    (@ $chosen:ident, $curve:ident, $body:expr) => {{
        let $curve = $chosen;
        $body
    }};
}

/// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, within 7.5e-8.
#[inline(always)]
fn gelu_curve(x: f32) -> (f32, f32) {
    let (density, t) = (0.398_942_3 * exp((-0.5 * x * x).max(-40.0)), (1.0 + 0.231_641_9 * x.abs()).recip());
    let series = (((1.330_274_5 * t - 1.821_255_9) * t + 1.781_477_9) * t - 0.356_563_78) * t + 0.319_381_53;
    let tail = density * series * t;
    let below = if x > 0.0 { 1.0 - tail } else { tail };
    (x * below, below + x * density)
}

#[inline(always)]
fn silu_curve(x: f32) -> (f32, f32) {
    let sigmoid = (1.0 + exp((-x).min(40.0))).recip();
    (x * sigmoid, sigmoid * (1.0 + x * (1.0 - sigmoid)))
}

#[inline(always)]
fn tanh_curve(x: f32) -> (f32, f32) {
    let value = 1.0 - 2.0 / (1.0 + exp(2.0 * x));
    (value, 1.0 - value * value)
}

#[inline(always)]
fn relu_curve(x: f32) -> (f32, f32) {
    if x > 0.0 { (x, 1.0) } else { (0.0, 0.0) }
}

impl Activate {
    fn outputs(&self, inputs: usize) -> usize {
        if self.gated { inputs / 2 } else { inputs }
    }
}

impl Operation for Activate {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let width = self.outputs(inputs[0].dims()[1]);
        let half = |number: usize| inputs[0].clone().narrow(1, number * width, width);
        let gate = if self.gated { half(0) } else { inputs[0].clone() };
        let active = match self.function {
            Activation::Gelu => gelu(gate),
            Activation::Silu => silu(gate),
            Activation::Tanh => gate.tanh(),
            Activation::Relu => relu(gate),
        };
        if self.gated { active * half(1) } else { active }
    }

    fn forward(&self, inputs: &[View]) -> Matrix {
        let width = self.outputs(inputs[0].ncols());
        with_curve!(self.function, curve => by_rows(inputs[0].nrows(), width, #[inline(always)] |index, output| {
            let (gate, up) = row(&inputs[0], index).split_at(width);
            for (output, gate) in output.iter_mut().zip(gate) {
                *output = curve(*gate).0;
            }
            output.iter_mut().zip(up).for_each(|(output, up)| *output *= up);
        }))
    }

    fn backward(&self, inputs: &[View], gradient: View, _: &[bool]) -> Vec<Option<Matrix>> {
        let ((rows, columns), width) = (inputs[0].dim(), gradient.ncols());
        vec![Some(
            with_curve!(self.function, curve => by_rows(rows, columns, #[inline(always)] |index, output| {
                let ((gate, up), (of_gate, of_up)) = (row(&inputs[0], index).split_at(width), output.split_at_mut(width));
                let each = of_gate.iter_mut().zip(gate.iter().zip(row(&gradient, index)));
                if self.gated {
                    for ((of_gate, (gate, gradient)), (of_up, up)) in each.zip(of_up.iter_mut().zip(up)) {
                        let (value, slope) = curve(*gate);
                        (*of_gate, *of_up) = (gradient * up * slope, gradient * value);
                    }
                } else {
                    for (of_gate, (gate, gradient)) in each {
                        *of_gate = gradient * curve(*gate).1;
                    }
                }
            })),
        )]
    }
}
