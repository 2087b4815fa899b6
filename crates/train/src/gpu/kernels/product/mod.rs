//! Matrix products: a linear layer, and its two gradients.
//!
//! A cube computes a square tile of the output. Its factors are rounded to half precision as they enter shared
//! memory, so that no buffer needs a second copy, and the sums are in f32.

mod kernel;
mod plan;

use cubecl::prelude::*;

use self::kernel::{Bias, SizesLaunch, Tiling, product_kernel, sum_parts_kernel};
use self::plan::Plan;
use crate::gpu::buffer::{Buffer, Queue, cubes, threads};
use crate::gpu::kernels::Destination;

/// How a device multiplies.
#[derive(Clone, Copy, Debug)]
pub struct Multiplier {
    /// What the factors are rounded to.
    pub element: ElemType,
    /// The rows, columns and depth of the product that its tensor cores take, if they are used.
    pub fragment: Option<[usize; 3]>,
}

/// [outer, depth], or if transposed [depth, outer].
#[derive(Clone, Copy)]
struct Factor<'a> {
    buffer: &'a Buffer,
    transposed: bool,
}

impl<'a> Factor<'a> {
    fn plain(buffer: &'a Buffer) -> Self {
        Self { buffer, transposed: false }
    }

    fn transposed(buffer: &'a Buffer) -> Self {
        Self { buffer, transposed: true }
    }
}

impl Multiplier {
    /// Whether the kernel can be built on a fragment of this shape.
    pub fn takes(fragment: [usize; 3]) -> bool {
        fragment.iter().all(|side| [8, 16].contains(side))
    }

    /// `weight` is [outputs, inputs].
    pub fn linear(
        self,
        queue: &Queue,
        input: &Buffer,
        weight: &Buffer,
        bias: Option<&Buffer>,
        to: &Destination,
    ) {
        self.multiply(
            queue,
            Factor::plain(input),
            Factor::plain(weight),
            bias.map(|bias| (Bias::Add, bias)),
            to,
        );
    }

    pub fn input_gradient(self, queue: &Queue, gradient: &Buffer, weight: &Buffer, to: &Destination) {
        self.multiply(queue, Factor::plain(gradient), Factor::transposed(weight), None, to);
    }

    /// Adds to `of_bias` too.
    pub fn weight_gradient(
        self,
        queue: &Queue,
        gradient: &Buffer,
        input: &Buffer,
        of_bias: Option<&Buffer>,
        to: &Destination,
    ) {
        let bias = of_bias.map(|of_bias| (Bias::Sum, of_bias));
        self.multiply(queue, Factor::transposed(gradient), Factor::transposed(input), bias, to);
    }

    fn multiply(
        self,
        queue: &Queue,
        left: Factor,
        right: Factor,
        bias: Option<(Bias, &Buffer)>,
        to: &Destination,
    ) {
        let [rows, columns] = to.buffer.shape();
        let depth = left.buffer.len() / rows;
        let role = bias.map_or(Bias::None, |(role, _)| role);
        let computed = columns + usize::from(role == Bias::Sum);
        let plan = Plan::new(rows, computed, depth);
        let sizes = || {
            let accumulate = to.accumulate.into();
            SizesLaunch::new(
                rows,
                columns,
                computed,
                depth,
                plan.parts,
                plan.part_depth,
                role as u32,
                accumulate,
            )
        };
        let bias = || queue.optional(bias.map(|(_, buffer)| buffer));
        let parts = (plan.parts > 1).then(|| queue.empty([plan.parts * rows, computed]));
        let tiling = Tiling {
            tile: plan.tile,
            threads: self.threads(queue),
            left_transposed: left.transposed,
            right_transposed: right.transposed,
            fragment: self.fragment,
        };
        product_kernel::launch(
            &queue.client,
            cubes(plan.cubes),
            CubeDim::new_1d(tiling.threads as u32),
            left.buffer.arg(),
            right.buffer.arg(),
            bias(),
            parts.as_ref().unwrap_or(&to.buffer).arg(),
            sizes(),
            tiling,
            self.element,
        );
        if let Some(parts) = parts {
            let (count, dim) = threads(rows * computed);
            sum_parts_kernel::launch(
                &queue.client,
                count,
                dim,
                parts.arg(),
                bias(),
                to.buffer.arg(),
                sizes(),
            );
        }
    }

    /// With tensor cores, at least four planes, whatever size the driver gives them. Without, a square of 16.
    fn threads(self, queue: &Queue) -> usize {
        let plane = queue.client.properties().hardware.plane_size_max as usize;
        if self.fragment.is_some() { (4 * plane).max(128) } else { 256 }
    }
}
