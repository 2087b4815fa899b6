//! Each row's loss, and in the same launch its logits' gradient. A plane takes a row.

use cubecl::prelude::*;

use crate::gpu::buffer::{Buffer, Queue, cubes};

pub enum Targets {
    /// `classes` is a table as `mix` reads them, whose sources are classes. `among` has the two ends of each row's softmax.
    Softmax { classes: Buffer, among: Buffer, smoothing: f32 },
    /// The weights of the logarithms of each class's probability, and of its complement.
    Sigmoid { present: Buffer, absent: Buffer },
}

pub struct Losses {
    /// [rows, 1].
    pub by_row: Buffer,
    pub of_logits: Buffer,
}

/// The gradient is multiplied by `weight`, and by the first value of `loss_scale`.
pub fn losses(queue: &Queue, logits: &Buffer, targets: &Targets, weight: f32, loss_scale: &Buffer) -> Losses {
    let by_row = queue.empty([logits.rows, 1]);
    let of_logits = queue.empty(logits.shape());
    match targets {
        Targets::Softmax { classes, among, smoothing } => softmax_loss_kernel::launch(
            &queue.client,
            cubes(logits.rows),
            queue.plane(),
            logits.arg(),
            classes.arg(),
            among.arg(),
            loss_scale.arg(),
            by_row.arg(),
            of_logits.arg(),
            logits.rows,
            logits.columns,
            *smoothing,
            weight,
        ),
        Targets::Sigmoid { present, absent } => sigmoid_loss_kernel::launch(
            &queue.client,
            cubes(logits.rows),
            queue.plane(),
            logits.arg(),
            present.arg(),
            absent.arg(),
            loss_scale.arg(),
            by_row.arg(),
            of_logits.arg(),
            logits.rows,
            logits.columns,
            weight,
        ),
    }
    Losses { by_row, of_logits }
}

#[cube(launch)]
fn softmax_loss_kernel(
    logits: &[f32],
    table: &[u32],
    among: &[u32],
    loss_scale: &[f32],
    losses: &mut [f32],
    of_logits: &mut [f32],
    rows: usize,
    width: usize,
    smoothing: f32,
    weight: f32,
) {
    let row = CUBE_POS;
    if row >= rows {
        terminate!();
    }
    let start = row * width;
    let low = among[2 * row] as usize;
    let high = among[2 * row + 1] as usize;
    let count = (high - low) as f32;
    let mut largest = logits[start + low];
    let mut sum = 0.0f32;
    for class in range_stepped(low + UNIT_POS as usize, high, CUBE_DIM as usize) {
        largest = f32::max(largest, logits[start + class]);
        sum += logits[start + class];
    }
    largest = plane_max(largest);
    let mean = plane_sum(sum) / count;
    let mut total = 0.0f32;
    for class in range_stepped(low + UNIT_POS as usize, high, CUBE_DIM as usize) {
        total += f32::exp(logits[start + class] - largest);
    }
    total = plane_sum(total);

    let first = table[row] as usize;
    let end = table[row + 1] as usize;
    let mut mass = 0.0f32;
    let mut named = 0.0f32;
    for at in range_stepped(first, end, 2usize) {
        let share = f32::reinterpret(table[at + 1]);
        mass += share;
        named += share * logits[start + table[at] as usize];
    }
    if UNIT_POS == 0 {
        losses[row] = mass * (largest + f32::ln(total) - smoothing * mean) - (1.0 - smoothing) * named;
    }

    let factor = weight * loss_scale[0];
    for class in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let mut value = 0.0f32;
        if class >= low && class < high {
            value = mass * (f32::exp(logits[start + class] - largest) / total - smoothing / count);
        }
        for at in range_stepped(first, end, 2usize) {
            if table[at] as usize == class {
                value -= (1.0 - smoothing) * f32::reinterpret(table[at + 1]);
            }
        }
        of_logits[start + class] = value * factor;
    }
}

#[cube(launch)]
fn sigmoid_loss_kernel(
    logits: &[f32],
    present: &[f32],
    absent: &[f32],
    loss_scale: &[f32],
    losses: &mut [f32],
    of_logits: &mut [f32],
    rows: usize,
    width: usize,
    weight: f32,
) {
    let row = CUBE_POS;
    if row >= rows {
        terminate!();
    }
    let factor = weight * loss_scale[0];
    let mut sum = 0.0f32;
    for class in range_stepped(UNIT_POS as usize, width, CUBE_DIM as usize) {
        let at = row * width + class;
        let logit = logits[at];
        // The odds of the less likely side cannot overflow.
        let odds = f32::exp(-f32::abs(logit));
        let shared = f32::ln(1.0 + odds);
        sum += present[at] * (shared + f32::max(-logit, 0.0)) + absent[at] * (shared + f32::max(logit, 0.0));
        let probability = select(logit > 0.0, 1.0, odds) / (1.0 + odds);
        let complement = select(logit > 0.0, odds, 1.0) / (1.0 + odds);
        of_logits[at] = (absent[at] * probability - present[at] * complement) * factor;
    }
    sum = plane_sum(sum);
    if UNIT_POS == 0 {
        losses[row] = sum;
    }
}
