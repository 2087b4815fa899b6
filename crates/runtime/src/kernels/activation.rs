//! Activations, alone or as a gate.

use crate::kernels::vector::{by_rows, exp};
use crate::kernels::{Matrix, View, row};

/// The spellings are stored in manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Activation {
    /// The exact form, with the error function.
    Gelu,
    Silu,
    Tanh,
    Relu,
}

/// A function's value and slope. Each has a type of its own, so that a loop over it is compiled apart, has no
/// branch, and is vectorized.
pub trait Curve {
    fn at(x: f32) -> (f32, f32);
}

pub struct Gelu;
pub struct Silu;
pub struct Tanh;
pub struct Relu;

impl Curve for Gelu {
    /// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, within 7.5e-8.
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        let density = 0.398_942_3 * exp((-0.5 * x * x).max(-40.0));
        let t = (1.0 + 0.231_641_9 * x.abs()).recip();
        let series =
            (((1.330_274_5 * t - 1.821_255_9) * t + 1.781_477_9) * t - 0.356_563_78) * t + 0.319_381_53;
        let tail = density * series * t;
        let below = if x > 0.0 { 1.0 - tail } else { tail };
        (x * below, below + x * density)
    }
}

impl Curve for Silu {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        let sigmoid = (1.0 + exp((-x).min(40.0))).recip();
        (x * sigmoid, sigmoid * (1.0 + x * (1.0 - sigmoid)))
    }
}

impl Curve for Tanh {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        let value = 1.0 - 2.0 / (1.0 + exp(2.0 * x));
        (value, 1.0 - value * value)
    }
}

impl Curve for Relu {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        if x > 0.0 { (x, 1.0) } else { (0.0, 0.0) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Activate {
    pub function: Activation,
    /// A row's first half is activated, and multiplies its second half.
    pub gated: bool,
}

impl Activate {
    pub fn outputs(&self, inputs: usize) -> usize {
        if self.gated { inputs / 2 } else { inputs }
    }

    pub fn activate(&self, input: View) -> Matrix {
        match self.function {
            Activation::Gelu => self.activate_with::<Gelu>(input),
            Activation::Silu => self.activate_with::<Silu>(input),
            Activation::Tanh => self.activate_with::<Tanh>(input),
            Activation::Relu => self.activate_with::<Relu>(input),
        }
    }

    fn activate_with<C: Curve>(&self, input: View) -> Matrix {
        let width = self.outputs(input.ncols());
        by_rows(
            input.nrows(),
            width,
            #[inline(always)]
            |index, output| {
                let (gate, up) = row(&input, index).split_at(width);
                for (output, gate) in output.iter_mut().zip(gate) {
                    *output = C::at(*gate).0;
                }
                for (output, up) in output.iter_mut().zip(up) {
                    *output *= up;
                }
            },
        )
    }
}
