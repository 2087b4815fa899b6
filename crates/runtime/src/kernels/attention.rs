//! Attention over one sequence, and the rotary embedding.

use std::ops::Range;

use ndarray::{ArrayViewMut2, s};

use crate::kernels::distance_bias::DistanceBias;
use crate::kernels::linear::multiply;
use crate::kernels::vector::softmax;
use crate::kernels::{Matrix, View, row, rows_mut};

/// The rotary embedding's cosines and sines, each [positions, head size / 2].
#[derive(Debug)]
pub struct Rotary {
    pub cos: Matrix,
    pub sin: Matrix,
}

impl Rotary {
    pub fn new(frequencies: &[f32], positions: Range<usize>) -> Self {
        let shape = (positions.len(), frequencies.len());
        let angles =
            Matrix::from_shape_fn(shape, |(at, pair)| (positions.start + at) as f32 * frequencies[pair]);
        Self { cos: angles.mapv(f32::cos), sin: angles.mapv(f32::sin) }
    }

    /// Turns each head by the angles in row `at`: forwards with `direction` 1, and back with -1.
    #[inline(always)]
    pub fn rotate(&self, heads: &mut [f32], at: usize, direction: f32) {
        let cos = row(&self.cos.view(), at);
        let sin = row(&self.sin.view(), at);
        for head in heads.chunks_mut(2 * cos.len()) {
            let (first, second) = head.split_at_mut(cos.len());
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                let turned = *a * cos - *b * sin * direction;
                *b = *b * cos + *a * sin * direction;
                *a = turned;
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub count: usize,
    /// Several query heads may share one key head.
    pub key_count: usize,
    pub size: usize,
    pub causal: bool,
    /// How far off a token can see.
    pub window: Option<usize>,
}

/// One sequence, with its queries and keys already rotated.
#[derive(Clone, Copy)]
pub struct Attended<'a> {
    /// [queries, heads x size].
    pub queries: View<'a>,
    /// The position of each query.
    pub positions: &'a [usize],
    /// Each position's keys beside its values.
    pub memory: View<'a>,
    pub bias: Option<&'a DistanceBias>,
}

/// One head's columns: among the queries, and in the memory.
pub struct Columns {
    pub query: Range<usize>,
    pub key: Range<usize>,
    pub value: Range<usize>,
}

impl Heads {
    pub fn width(&self) -> usize {
        self.count * self.size
    }

    pub fn key_width(&self) -> usize {
        self.key_count * self.size
    }

    pub fn scale(&self) -> f32 {
        (self.size as f32).powf(-0.5)
    }

    /// The positions that `query` sees among `keys`.
    pub fn visible(&self, query: usize, keys: usize) -> Range<usize> {
        let window = self.window.unwrap_or(keys);
        let ahead = if self.causal { 0 } else { window };
        query.saturating_sub(window)..keys.min(query + 1 + ahead)
    }

    pub fn columns(&self, head: usize) -> Columns {
        let shared = head / (self.count / self.key_count);
        let of = |head: usize| head * self.size..(head + 1) * self.size;
        Columns { query: of(head), key: of(shared), value: of(self.key_count + shared) }
    }

    /// Fills [queries, keys] with one head's attention weights.
    #[inline(always)]
    pub fn weigh(&self, sequence: Attended, head: usize, weights: &mut Matrix) {
        let Columns { query, key, .. } = self.columns(head);
        let queries = sequence.queries.slice(s![.., query]);
        let keys = sequence.memory.slice(s![.., key]);
        multiply(weights.view_mut(), queries, keys.t(), self.scale(), false);
        for (weights, &position) in rows_mut(weights).zip(sequence.positions) {
            if let Some(bias) = sequence.bias {
                bias.add(weights, head, position, 0, 1.0);
            }
            let visible = self.visible(position, weights.len());
            weights[..visible.start].fill(0.0);
            weights[visible.end..].fill(0.0);
            softmax(&mut weights[visible]);
        }
    }

    /// Fills [queries, heads x size].
    #[inline(always)]
    pub fn attend(&self, sequence: Attended, mut output: ArrayViewMut2<f32>) {
        let mut weights = Matrix::zeros((sequence.queries.nrows(), sequence.memory.nrows()));
        for head in 0..self.count {
            let Columns { query, value, .. } = self.columns(head);
            self.weigh(sequence, head, &mut weights);
            let values = sequence.memory.slice(s![.., value]);
            multiply(output.slice_mut(s![.., query]), weights.view(), values, 1.0, false);
        }
    }
}
