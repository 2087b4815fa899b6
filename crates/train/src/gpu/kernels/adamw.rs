//! The optimizer, over flat buffers that hold many parameters: the gradients' squares, then one decision on the
//! clip and the loss scale, then the update. The host waits for none of it.

use cubecl::prelude::*;

use crate::gpu::buffer::{ALIGNMENT, Buffer, Queue, cubes, threads};
use crate::learner::{BETA1, BETA2, EPSILON, bias_corrections};

/// Values that share their rates. A parameter starts at a multiple of it.
pub const BLOCK: usize = 4 * ALIGNMENT;
/// Values whose squares one plane sums.
const SHARE: usize = 4096;
/// The loss scale doubles after this many steps without an overflow.
const STEADY_STEPS: f32 = 200.0;
/// An f32 with all of these bits is infinite or not a number. Drivers may optimize any other test away.
const EXPONENT: u32 = 0x7f80_0000;

/// Parameters end to end, as [1, values], with zeros between them.
pub struct Arena {
    pub weights: Buffer,
    /// Zero at the start of each step.
    pub gradients: Buffer,
    pub first: Buffer,
    pub second: Buffer,
    /// For each block, its share of the learning rate and its weight decay.
    pub rates: Buffer,
}

pub struct Step {
    /// Counts from 0.
    pub number: usize,
    pub learning_rate: f64,
    pub clip: f64,
    /// The loss scale stays between 1 and this.
    pub largest_scale: f32,
}

/// `loss_scale` holds the scale and the steps since it changed. An overflow halves it, and the update is skipped.
/// Gives a buffer whose first value is the gradients' norm: 0 after a skip, and not finite if no lower scale is left.
pub fn step(queue: &Queue, arenas: &[Arena], loss_scale: &Buffer, step: Step) -> Buffer {
    let client = &queue.client;
    let shares = |arena: &Arena| arena.weights.len().div_ceil(SHARE);
    let sums = queue.empty([1, arenas.iter().map(shares).sum()]);
    let mut first = 0;
    for arena in arenas {
        let gradients = &arena.gradients;
        let count = cubes(shares(arena));
        squares_kernel::launch(
            client,
            count,
            queue.plane(),
            gradients.arg(),
            sums.arg(),
            gradients.len(),
            first,
        );
        first += shares(arena);
    }

    let decision = queue.empty([1, 2]);
    decide_kernel::launch(
        client,
        cubes(1),
        queue.plane(),
        sums.arg(),
        loss_scale.arg(),
        decision.arg(),
        sums.len(),
        step.clip as f32,
        step.largest_scale,
    );

    let (first_correction, second_correction) = bias_corrections(step.number);
    for arena in arenas {
        let (count, dim) = threads(arena.weights.len());
        update_kernel::launch(
            client,
            count,
            dim,
            decision.arg(),
            arena.rates.arg(),
            arena.weights.arg(),
            arena.gradients.arg(),
            arena.first.arg(),
            arena.second.arg(),
            arena.weights.len(),
            step.learning_rate as f32,
            first_correction as f32,
            second_correction as f32,
        );
    }
    decision
}

#[cube(launch)]
fn squares_kernel(gradients: &[f32], sums: &mut [f32], length: usize, first: usize) {
    let start = CUBE_POS * SHARE;
    if start >= length {
        terminate!();
    }
    let mut sum = 0.0f32;
    for at in range_stepped(start + UNIT_POS as usize, usize::min(start + SHARE, length), CUBE_DIM as usize) {
        sum += gradients[at] * gradients[at];
    }
    sum = plane_sum(sum);
    if UNIT_POS == 0 {
        sums[first + CUBE_POS] = sum;
    }
}

/// Writes the norm, and the factor that unscales and clips a gradient, which is 0 for a skip.
#[cube(launch)]
fn decide_kernel(
    sums: &[f32],
    loss_scale: &mut [f32],
    decision: &mut [f32],
    length: usize,
    clip: f32,
    largest_scale: f32,
) {
    let mut sum = 0.0f32;
    for at in range_stepped(UNIT_POS as usize, length, CUBE_DIM as usize) {
        sum += sums[at];
    }
    sum = plane_sum(sum);
    if UNIT_POS == 0 {
        let scale = loss_scale[0];
        if u32::reinterpret(sum) & EXPONENT == EXPONENT {
            decision[0] = select(scale > 1.0, 0.0, sum);
            decision[1] = 0.0;
            loss_scale[0] = f32::max(scale / 2.0, 1.0);
            loss_scale[1] = 0.0;
        } else {
            let norm = f32::sqrt(sum) / scale;
            decision[0] = norm;
            decision[1] = f32::min(clip / (norm + 1e-6), 1.0) / scale;
            loss_scale[1] += 1.0;
            if loss_scale[1] >= STEADY_STEPS {
                loss_scale[0] = f32::min(scale * 2.0, largest_scale);
                loss_scale[1] = 0.0;
            }
        }
    }
}

#[cube(launch)]
fn update_kernel(
    decision: &[f32],
    rates: &[f32],
    weights: &mut [f32],
    gradients: &mut [f32],
    first: &mut [f32],
    second: &mut [f32],
    length: usize,
    learning_rate: f32,
    first_correction: f32,
    second_correction: f32,
) {
    let at = ABSOLUTE_POS;
    if at >= length {
        terminate!();
    }
    if decision[1] > 0.0 {
        let gradient = gradients[at] * decision[1];
        let mean = first[at] * comptime!(BETA1 as f32) + gradient * comptime!((1.0 - BETA1) as f32);
        let square =
            second[at] * comptime!(BETA2 as f32) + gradient * gradient * comptime!((1.0 - BETA2) as f32);
        let rate = learning_rate * rates[at / BLOCK * 2];
        let decay = 1.0 - rate * rates[at / BLOCK * 2 + 1];
        let spread = f32::sqrt(square) * second_correction + EPSILON;
        weights[at] = weights[at] * decay - mean * (rate / first_correction) / spread;
        first[at] = mean;
        second[at] = square;
    }
    gradients[at] = 0.0;
}
