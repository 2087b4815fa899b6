//! Sums, dropout and copies, with a thread for each value.

use cubecl::prelude::*;

use crate::gpu::buffer::{Buffer, Queue, threads};
use crate::gpu::kernels::{Destination, Masks, store};

/// Writes `input`, after dropout, plus `residual`.
pub fn add(
    queue: &Queue,
    input: &Buffer,
    masks: Option<&Masks>,
    residual: Option<&Buffer>,
    to: &Destination,
) {
    let (count, dim) = threads(input.len());
    add_kernel::launch(
        &queue.client,
        count,
        dim,
        input.arg(),
        queue.optional(masks.map(|masks| &masks.values)),
        queue.optional(masks.map(|masks| &masks.chosen)),
        queue.optional(residual),
        to.buffer.arg(),
        input.rows,
        input.columns,
        masks.is_some().into(),
        residual.is_some().into(),
        to.accumulate.into(),
    );
}

#[cube(launch)]
fn add_kernel(
    input: &[f32],
    masks: &[f32],
    chosen: &[u32],
    residual: &[f32],
    output: &mut [f32],
    rows: usize,
    width: usize,
    has_masks: u32,
    has_residual: u32,
    accumulate: u32,
) {
    let at = ABSOLUTE_POS;
    if at < rows * width {
        let mut value = input[at];
        if has_masks != 0 {
            value *= masks[chosen[at / width] as usize * width + at % width];
        }
        if has_residual != 0 {
            value += residual[at];
        }
        store(output, at, value, accumulate);
    }
}

/// The rows of `earlier`, then those of `later`.
pub fn concatenate(queue: &Queue, earlier: &Buffer, later: &Buffer) -> Buffer {
    let output = queue.empty([earlier.rows + later.rows, later.columns]);
    let (count, dim) = threads(output.len());
    let client = &queue.client;
    concatenate_kernel::launch(
        client,
        count,
        dim,
        earlier.arg(),
        later.arg(),
        output.arg(),
        earlier.len(),
        output.len(),
    );
    output
}

#[cube(launch)]
fn concatenate_kernel(earlier: &[f32], later: &[f32], output: &mut [f32], boundary: usize, length: usize) {
    let at = ABSOLUTE_POS;
    if at < boundary {
        output[at] = earlier[at];
    } else if at < length {
        output[at] = later[at - boundary];
    }
}

pub fn zeros(queue: &Queue, shape: [usize; 2]) -> Buffer {
    let output = queue.empty(shape);
    let (count, dim) = threads(output.len());
    zeros_kernel::launch(&queue.client, count, dim, output.arg(), output.len());
    output
}

#[cube(launch)]
fn zeros_kernel(output: &mut [f32], length: usize) {
    if ABSOLUTE_POS < length {
        output[ABSOLUTE_POS] = 0.0;
    }
}
