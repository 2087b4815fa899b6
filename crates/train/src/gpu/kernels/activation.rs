//! Activations, alone or as a gate, by the formulas that the CPU uses.

use cubecl::prelude::*;
use toolkit_runtime::kernels::activation::{Activate, Activation};

use crate::gpu::buffer::{Buffer, Queue, threads};

pub fn forward(queue: &Queue, input: &Buffer, activate: Activate) -> Buffer {
    let output = queue.empty([input.rows, activate.outputs(input.columns)]);
    let (count, dim) = threads(output.len());
    let client = &queue.client;
    activate_kernel::launch(
        client,
        count,
        dim,
        input.arg(),
        output.arg(),
        output.rows,
        output.columns,
        activate,
    );
    output
}

/// The input's gradient, given the output's.
pub fn backward(queue: &Queue, input: &Buffer, gradient: &Buffer, activate: Activate) -> Buffer {
    let of_input = queue.empty(input.shape());
    let (count, dim) = threads(gradient.len());
    activate_backward_kernel::launch(
        &queue.client,
        count,
        dim,
        input.arg(),
        gradient.arg(),
        of_input.arg(),
        gradient.rows,
        gradient.columns,
        activate,
    );
    of_input
}

#[derive(CubeType)]
struct Point {
    value: f32,
    slope: f32,
}

#[cube]
fn gelu(x: f32) -> Point {
    let density = f32::exp(-f32::min(x * x * 0.5, 40.0)) * 0.398_942_3;
    let t = f32::recip(f32::abs(x) * 0.231_641_9 + 1.0);
    let series = (((t * 1.330_274_5 - 1.821_255_9) * t + 1.781_477_9) * t - 0.356_563_78) * t + 0.319_381_53;
    let tail = density * series * t;
    let below = select(x > 0.0, 1.0f32 - tail, tail);
    Point { value: x * below, slope: below + x * density }
}

#[cube]
fn silu(x: f32) -> Point {
    let sigmoid = f32::recip(f32::exp(f32::min(-x, 40.0)) + 1.0);
    Point { value: x * sigmoid, slope: sigmoid * (x * (1.0f32 - sigmoid) + 1.0) }
}

#[cube]
fn tanh(x: f32) -> Point {
    let value = 1.0f32 - 2.0f32 / (f32::exp(f32::min(x * 2.0, 40.0)) + 1.0);
    Point { value, slope: 1.0f32 - value * value }
}

#[cube]
fn curve(x: f32, #[comptime] function: Activation) -> Point {
    match function {
        Activation::Gelu => gelu(x),
        Activation::Silu => silu(x),
        Activation::Tanh => tanh(x),
        Activation::Relu => Point { value: f32::max(x, 0.0), slope: f32::cast_from(x > 0.0) },
    }
}

#[cube(launch)]
fn activate_kernel(
    input: &[f32],
    output: &mut [f32],
    rows: usize,
    width: usize,
    #[comptime] activate: Activate,
) {
    let at = ABSOLUTE_POS;
    if at < rows * width {
        if comptime!(activate.gated) {
            let gate = at + at / width * width;
            output[at] = curve(input[gate], comptime!(activate.function)).value * input[gate + width];
        } else {
            output[at] = curve(input[at], comptime!(activate.function)).value;
        }
    }
}

#[cube(launch)]
fn activate_backward_kernel(
    input: &[f32],
    gradient: &[f32],
    of_input: &mut [f32],
    rows: usize,
    width: usize,
    #[comptime] activate: Activate,
) {
    let at = ABSOLUTE_POS;
    if at < rows * width {
        if comptime!(activate.gated) {
            let gate = at + at / width * width;
            let point = curve(input[gate], comptime!(activate.function));
            of_input[gate] = gradient[at] * input[gate + width] * point.slope;
            of_input[gate + width] = gradient[at] * point.value;
        } else {
            of_input[at] = gradient[at] * curve(input[at], comptime!(activate.function)).slope;
        }
    }
}
