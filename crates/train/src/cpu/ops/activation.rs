//! Activations, alone or as a gate.

use toolkit_runtime::kernels::activation::{Activate, Activation, Curve, Gelu, Relu, Silu, Tanh};
use toolkit_runtime::kernels::vector::by_rows;
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::cpu::ops::Operation;

impl Operation for Activate {
    fn forward(&self, inputs: &[View]) -> Matrix {
        self.activate(inputs[0])
    }

    fn backward(&self, inputs: &[View], gradient: View, _: &[bool]) -> Vec<Option<Matrix>> {
        let backward = match self.function {
            Activation::Gelu => backward::<Gelu>,
            Activation::Silu => backward::<Silu>,
            Activation::Tanh => backward::<Tanh>,
            Activation::Relu => backward::<Relu>,
        };
        vec![Some(backward(inputs[0], gradient, self.gated))]
    }
}

fn backward<C: Curve>(input: View, gradient: View, gated: bool) -> Matrix {
    let width = gradient.ncols();
    by_rows(
        input.nrows(),
        input.ncols(),
        #[inline(always)]
        |index, output| {
            let (gate, up) = row(&input, index).split_at(width);
            let (of_gate, of_up) = output.split_at_mut(width);
            let each = of_gate.iter_mut().zip(gate.iter().zip(row(&gradient, index)));
            if gated {
                for ((of_gate, (gate, gradient)), (of_up, up)) in each.zip(of_up.iter_mut().zip(up)) {
                    let (value, slope) = C::at(*gate);
                    *of_gate = gradient * up * slope;
                    *of_up = gradient * value;
                }
            } else {
                for (of_gate, (gate, gradient)) in each {
                    *of_gate = gradient * C::at(*gate).1;
                }
            }
        },
    )
}
