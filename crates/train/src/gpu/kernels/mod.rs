//! The GPU's kernels, forward and backward, each beside the function that launches it.
//!
//! Every buffer holds f32, and every sum is taken in f32 and in a fixed order, so that a run can be repeated. Sizes
//! are arguments, and so is whether an optional buffer is there: new lengths compile no new kernel. A plane is the
//! threads that run in step, which NVIDIA calls a warp, and a cube is a block of them.

#![allow(clippy::too_many_arguments, reason = "a kernel takes each of its buffers as an argument")]

pub mod activation;
pub mod adamw;
pub mod attention;
pub mod elementwise;
pub mod loss;
pub mod mix;
pub mod norm;
pub mod product;

use cubecl::prelude::*;

use crate::gpu::buffer::Buffer;

/// Where a kernel writes.
#[derive(Clone)]
pub struct Destination {
    pub buffer: Buffer,
    /// Whether the result is added to what is there.
    pub accumulate: bool,
}

impl From<&Buffer> for Destination {
    fn from(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), accumulate: false }
    }
}

/// Dropout at one site.
#[derive(Clone)]
pub struct Masks {
    /// [masks, width].
    pub values: Buffer,
    /// The mask of each row.
    pub chosen: Buffer,
}

#[cube]
fn store(output: &mut [f32], at: usize, value: f32, accumulate: u32) {
    if accumulate != 0 {
        output[at] += value;
    } else {
        output[at] = value;
    }
}
