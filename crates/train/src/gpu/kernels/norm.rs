//! Layer norm and RMS norm, with the residual sum and the dropout that come before them. A plane takes a row. In
//! the backward pass further planes take a column each, for the weight's and the bias's gradients.

use cubecl::prelude::*;
use toolkit_runtime::kernels::attention::Heads;
use toolkit_runtime::kernels::norm::{Norm, NormKind};

use crate::gpu::buffer::{Buffer, Queue, cubes};
use crate::gpu::kernels::{Destination, Masks, store};

pub struct Normed {
    /// The sum, if there was a residual.
    pub input: Buffer,
    pub output: Buffer,
    /// For each row, what was taken off its values and what they were then multiplied by.
    pub moments: Buffer,
}

/// What is added to a branch's output before the norm.
pub struct Residual<'a> {
    pub values: &'a Buffer,
    /// The branch's dropout.
    pub masks: Option<&'a Masks>,
}

/// Where the backward pass writes.
pub struct Gradients<'a> {
    pub input: &'a Destination,
    /// The branch's dropout, and a buffer for the whole of the input's gradient after it.
    pub branch: Option<(&'a Masks, &'a Buffer)>,
    /// These two are added to.
    pub weight: Option<&'a Buffer>,
    pub bias: Option<&'a Buffer>,
}

pub fn forward(
    queue: &Queue,
    norm: Norm,
    input: &Buffer,
    residual: Option<Residual>,
    weight: &Buffer,
    bias: Option<&Buffer>,
) -> Normed {
    let sum = residual.as_ref().map(|_| queue.empty(input.shape()));
    let masks = residual.as_ref().and_then(|residual| residual.masks);
    let output = queue.empty(input.shape());
    let moments = queue.empty([input.rows, 2]);
    norm_kernel::launch(
        &queue.client,
        cubes(input.rows),
        queue.plane(),
        input.arg(),
        queue.optional(masks.map(|masks| &masks.values)),
        queue.optional(masks.map(|masks| &masks.chosen)),
        queue.optional(residual.as_ref().map(|residual| residual.values)),
        weight.arg(),
        queue.optional(bias),
        queue.optional(sum.as_ref()),
        output.arg(),
        moments.arg(),
        input.rows,
        input.columns,
        norm.epsilon,
        masks.is_some().into(),
        residual.is_some().into(),
        bias.is_some().into(),
        norm.kind == NormKind::Layer,
    );
    Normed { input: sum.unwrap_or_else(|| input.clone()), output, moments }
}

pub fn backward(
    queue: &Queue,
    norm: Norm,
    normed: &Normed,
    weight: &Buffer,
    gradient: &Buffer,
    to: Gradients,
) {
    let masks = to.branch.map(|(masks, _)| masks);
    let columns = if to.weight.is_some() { gradient.columns } else { 0 };
    norm_backward_kernel::launch(
        &queue.client,
        cubes(gradient.rows + columns),
        queue.plane(),
        normed.input.arg(),
        normed.moments.arg(),
        weight.arg(),
        gradient.arg(),
        queue.optional(masks.map(|masks| &masks.values)),
        queue.optional(masks.map(|masks| &masks.chosen)),
        to.input.buffer.arg(),
        queue.optional(to.branch.map(|(_, buffer)| buffer)),
        queue.optional(to.weight),
        queue.optional(to.bias),
        gradient.rows,
        gradient.columns,
        columns,
        to.input.accumulate.into(),
        masks.is_some().into(),
        to.bias.is_some().into(),
        norm.kind == NormKind::Layer,
    );
}

/// Norms each query head and each key head of [tokens, (heads + 2 x key heads) x size], by `weights` of each.
pub fn heads_forward(queue: &Queue, norm: Norm, heads: Heads, qkv: &Buffer, weights: [&Buffer; 2]) -> Normed {
    let rows = qkv.len() / heads.size;
    let output = queue.empty(qkv.shape());
    let moments = queue.empty([rows, 2]);
    norm_heads_kernel::launch(
        &queue.client,
        cubes(rows),
        queue.plane(),
        qkv.arg(),
        weights[0].arg(),
        weights[1].arg(),
        output.arg(),
        moments.arg(),
        rows,
        heads.size,
        heads.count,
        heads.key_count,
        norm.epsilon,
        norm.kind == NormKind::Layer,
    );
    Normed { input: qkv.clone(), output, moments }
}

/// Gives the input's gradient, and adds to `of_weights`.
pub fn heads_backward(
    queue: &Queue,
    norm: Norm,
    heads: Heads,
    normed: &Normed,
    weights: [&Buffer; 2],
    gradient: &Buffer,
    of_weights: Option<[&Buffer; 2]>,
) -> Buffer {
    let rows = normed.moments.rows;
    let columns = if of_weights.is_some() { 2 * heads.size } else { 0 };
    let of_input = queue.empty(gradient.shape());
    norm_heads_backward_kernel::launch(
        &queue.client,
        cubes(rows + columns),
        queue.plane(),
        normed.input.arg(),
        normed.moments.arg(),
        weights[0].arg(),
        weights[1].arg(),
        gradient.arg(),
        of_input.arg(),
        queue.optional(of_weights.map(|both| both[0])),
        queue.optional(of_weights.map(|both| both[1])),
        rows,
        heads.size,
        columns,
        heads.count,
        heads.key_count,
        norm.kind == NormKind::Layer,
    );
    of_input
}

#[cube]
fn normalize(
    input: &[f32],
    weight: &[f32],
    output: &mut [f32],
    moments: &mut [f32],
    row: usize,
    width: usize,
    epsilon: f32,
    #[comptime] centred: bool,
) {
    let start = row * width;
    let mut centre = 0.0f32;
    if centred {
        for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
            centre += input[start + column];
        }
        centre = plane_sum(centre) / width as f32;
    }
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let value = input[start + column] - centre;
        squares += value * value;
    }
    let scale = 1.0 / f32::sqrt(plane_sum(squares) / width as f32 + epsilon);
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        output[start + column] = (input[start + column] - centre) * scale * weight[column];
    }
    if UNIT_POS == 0 {
        moments[2 * row] = centre;
        moments[2 * row + 1] = scale;
    }
}

#[cube]
fn row_gradient(
    input: &[f32],
    moments: &[f32],
    weight: &[f32],
    gradient: &[f32],
    of_input: &mut [f32],
    row: usize,
    width: usize,
    accumulate: u32,
    #[comptime] centred: bool,
) {
    let start = row * width;
    let centre = moments[2 * row];
    let scale = moments[2 * row + 1];
    let mut mean = 0.0f32;
    let mut along = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let weighted = gradient[start + column] * weight[column];
        if centred {
            mean += weighted;
        }
        along += weighted * (input[start + column] - centre);
    }
    mean = plane_sum(mean) / width as f32;
    along = plane_sum(along) * scale * scale / width as f32;
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let weighted = gradient[start + column] * weight[column];
        let value = (weighted - mean - (input[start + column] - centre) * along) * scale;
        store(of_input, start + column, value, accumulate);
    }
}

/// One value's part in the weight's gradient.
#[cube]
fn weight_gradient(
    input: &[f32],
    moments: &[f32],
    gradient: &[f32],
    row: usize,
    column: usize,
    width: usize,
) -> f32 {
    let at = row * width + column;
    gradient[at] * (input[at] - moments[2 * row]) * moments[2 * row + 1]
}

#[cube(launch)]
fn norm_kernel(
    input: &[f32],
    masks: &[f32],
    chosen: &[u32],
    residual: &[f32],
    weight: &[f32],
    bias: &[f32],
    sum: &mut [f32],
    output: &mut [f32],
    moments: &mut [f32],
    rows: usize,
    width: usize,
    epsilon: f32,
    has_masks: u32,
    has_residual: u32,
    has_bias: u32,
    #[comptime] centred: bool,
) {
    let row = CUBE_POS;
    let start = row * width;
    if row >= rows {
        terminate!();
    }
    // A thread reads back only the columns that it wrote.
    if has_residual != 0 {
        for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
            let mut value = input[start + column];
            if has_masks != 0 {
                value *= masks[chosen[row] as usize * width + column];
            }
            sum[start + column] = residual[start + column] + value;
        }
        normalize(&*sum, weight, output, moments, row, width, epsilon, centred);
    } else {
        normalize(input, weight, output, moments, row, width, epsilon, centred);
    }
    if has_bias != 0 {
        for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
            output[start + column] += bias[column];
        }
    }
}

#[cube(launch)]
fn norm_backward_kernel(
    input: &[f32],
    moments: &[f32],
    weight: &[f32],
    gradient: &[f32],
    masks: &[f32],
    chosen: &[u32],
    of_input: &mut [f32],
    of_branch: &mut [f32],
    of_weight: &mut [f32],
    of_bias: &mut [f32],
    rows: usize,
    width: usize,
    columns: usize,
    accumulate: u32,
    has_masks: u32,
    has_bias: u32,
    #[comptime] centred: bool,
) {
    if CUBE_POS < rows {
        let row = CUBE_POS;
        row_gradient(input, moments, weight, gradient, of_input, row, width, accumulate, centred);
        if has_masks != 0 {
            for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
                let at = row * width + column;
                of_branch[at] = of_input[at] * masks[chosen[row] as usize * width + column];
            }
        }
    } else if CUBE_POS < rows + columns {
        let column = CUBE_POS - rows;
        let mut for_weight = 0.0f32;
        let mut for_bias = 0.0f32;
        for row in range_stepped(UNIT_POS as usize, rows, CUBE_DIM as usize) {
            for_weight += weight_gradient(input, moments, gradient, row, column, width);
            for_bias += gradient[row * width + column];
        }
        for_weight = plane_sum(for_weight);
        for_bias = plane_sum(for_bias);
        if UNIT_POS == 0 {
            of_weight[column] += for_weight;
            if has_bias != 0 {
                of_bias[column] += for_bias;
            }
        }
    }
}

#[cube]
fn copy_row(input: &[f32], output: &mut [f32], row: usize, width: usize) {
    for column in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        output[row * width + column] = input[row * width + column];
    }
}

/// A row is one head of one token.
#[cube(launch)]
fn norm_heads_kernel(
    input: &[f32],
    query_weight: &[f32],
    key_weight: &[f32],
    output: &mut [f32],
    moments: &mut [f32],
    rows: usize,
    width: usize,
    heads: usize,
    key_heads: usize,
    epsilon: f32,
    #[comptime] centred: bool,
) {
    let row = CUBE_POS;
    if row >= rows {
        terminate!();
    }
    let head = row % (heads + 2 * key_heads);
    if head < heads {
        normalize(input, query_weight, output, moments, row, width, epsilon, centred);
    } else if head < heads + key_heads {
        normalize(input, key_weight, output, moments, row, width, epsilon, centred);
    } else {
        copy_row(input, output, row, width);
    }
}

#[cube(launch)]
fn norm_heads_backward_kernel(
    input: &[f32],
    moments: &[f32],
    query_weight: &[f32],
    key_weight: &[f32],
    gradient: &[f32],
    of_input: &mut [f32],
    of_query_weight: &mut [f32],
    of_key_weight: &mut [f32],
    rows: usize,
    width: usize,
    columns: usize,
    heads: usize,
    key_heads: usize,
    #[comptime] centred: bool,
) {
    let per_token = heads + 2 * key_heads;
    if CUBE_POS < rows {
        let row = CUBE_POS;
        let head = row % per_token;
        if head < heads {
            row_gradient(input, moments, query_weight, gradient, of_input, row, width, 0, centred);
        } else if head < heads + key_heads {
            row_gradient(input, moments, key_weight, gradient, of_input, row, width, 0, centred);
        } else {
            copy_row(gradient, of_input, row, width);
        }
    } else if CUBE_POS < rows + columns {
        let column = (CUBE_POS - rows) % width;
        let is_query = CUBE_POS - rows < width;
        let first = select(is_query, 0usize, heads);
        let count = select(is_query, heads, key_heads);
        let mut sum = 0.0f32;
        for number in range_stepped(UNIT_POS as usize, rows / per_token * count, CUBE_DIM as usize) {
            let row = number / count * per_token + first + number % count;
            sum += weight_gradient(input, moments, gradient, row, column, width);
        }
        sum = plane_sum(sum);
        if UNIT_POS == 0 {
            if is_query {
                of_query_weight[column] += sum;
            } else {
                of_key_weight[column] += sum;
            }
        }
    }
}
