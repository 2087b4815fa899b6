//! Activations, alone or as a gate.

use burn::tensor::Tensor;
use burn::tensor::activation::{gelu, relu, silu};
use toolkit_runtime::kernels::activation::{Activate, Activation, Curve, Gelu, Relu, Silu, Tanh};
use toolkit_runtime::kernels::vector::by_rows;
use toolkit_runtime::kernels::{Matrix, View, row};

use crate::model::ops::Operation;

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
