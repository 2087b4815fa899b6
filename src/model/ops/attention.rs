//! Attention over packed sequences, with the rotary embedding.

use std::sync::Arc;

use burn::tensor::Tensor;
use burn::tensor::activation::softmax;
use ndarray::{ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::linear::multiply;
use super::vector::{self, dot, vectorized};
use super::{Operation, Picks, View, row, upload};
use crate::model::Matrix;
use crate::model::layout::{Angles, Group, Queries};

/// Takes every token so far as [tokens, (heads + 2 x key heads) x size]: its queries, keys and values.
/// Gives [queries, heads x size].
#[derive(Debug)]
pub struct Attention {
    pub heads: usize,
    pub key_heads: usize,
    pub size: usize,
    pub causal: bool,
    /// How far off a token can see.
    pub reach: Option<usize>,
    pub angles: Option<Arc<Angles>>,
    pub queries: Arc<Queries>,
}

/// One sequence's rotated queries, and its rotated keys beside its values.
struct Gathered {
    queries: Matrix,
    memory: Matrix,
}

impl Attention {
    fn scale(&self) -> f32 {
        (self.size as f32).powf(-0.5)
    }

    /// The first position that `query` sees among `keys`, and one past the last.
    fn visible(&self, query: usize, keys: usize) -> (usize, usize) {
        let reach = self.reach.unwrap_or(keys);
        (query.saturating_sub(reach), keys.min(query + 1 + if self.causal { 0 } else { reach }))
    }

    /// Turns each head by its position's angles: forwards with `direction` 1, and back with -1.
    #[inline(always)]
    fn rotate(&self, heads: &mut [f32], position: usize, direction: f32) {
        let Some(angles) = &self.angles else { return };
        let (cos, sin) = (row(&angles.cos.view(), position), row(&angles.sin.view(), position));
        for head in heads.chunks_mut(self.size) {
            let (first, second) = head.split_at_mut(self.size / 2);
            for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
                (*a, *b) = (*a * cos - *b * sin * direction, *b * cos + *a * sin * direction);
            }
        }
    }

    #[inline(always)]
    fn gather(&self, input: &View, group: &Group) -> Gathered {
        let (width, key_width) = (self.heads * self.size, self.key_heads * self.size);
        let mut queries = Vec::with_capacity(group.queries.len() * width);
        for &position in &group.queries {
            let start = queries.len();
            queries.extend_from_slice(&row(input, group.keys[position])[..width]);
            self.rotate(&mut queries[start..], position, 1.0);
        }
        let mut memory = Vec::with_capacity(group.keys.len() * 2 * key_width);
        for (position, &token) in group.keys.iter().enumerate() {
            memory.extend_from_slice(&row(input, token)[width..]);
            self.rotate(&mut memory[position * 2 * key_width..][..key_width], position, 1.0);
        }
        let shaped = |values: Vec<f32>, width| {
            Matrix::from_shape_vec((values.len() / width, width), values).expect("whole rows")
        };
        Gathered { queries: shaped(queries, width), memory: shaped(memory, 2 * key_width) }
    }

    /// A head's columns among the queries, and its key's and its value's in the memory.
    fn columns(&self, head: usize) -> [std::ops::Range<usize>; 3] {
        let shared = head / (self.heads / self.key_heads);
        [head, shared, self.key_heads + shared].map(|head| head * self.size..(head + 1) * self.size)
    }

    /// Fills [queries, keys] with one head's probabilities.
    #[inline(always)]
    fn weigh(&self, own: &Gathered, group: &Group, head: usize, weights: &mut Matrix) {
        let [query, key, _] = self.columns(head);
        let (queries, keys) = (own.queries.slice(s![.., query]), own.memory.slice(s![.., key]));
        multiply(weights.view_mut(), queries, keys.t(), self.scale(), false);
        for (weights, &position) in rows_mut(weights).zip(&group.queries) {
            let (start, end) = self.visible(position, weights.len());
            weights[..start].fill(0.0);
            weights[end..].fill(0.0);
            vector::softmax(&mut weights[start..end]);
        }
    }

    /// Each head's probabilities in one sequence, as [queries, keys].
    pub fn weights(&self, input: View, group: &Group) -> Vec<Matrix> {
        let own = self.gather(&input, group);
        let of_head = |head| {
            let mut weights = Matrix::zeros((group.queries.len(), group.keys.len()));
            self.weigh(&own, group, head, &mut weights);
            weights
        };
        (0..self.heads).map(of_head).collect()
    }

    #[inline(always)]
    fn mix(&self, input: &View, group: &Group, mut output: ArrayViewMut2<f32>) {
        let own = self.gather(input, group);
        let mut weights = Matrix::zeros((group.queries.len(), group.keys.len()));
        for head in 0..self.heads {
            let [query, _, value] = self.columns(head);
            self.weigh(&own, group, head, &mut weights);
            multiply(
                output.slice_mut(s![.., query]),
                weights.view(),
                own.memory.slice(s![.., value]),
                1.0,
                false,
            );
        }
    }

    #[inline(always)]
    fn unmix(&self, input: &View, group: &Group, gradient: View) -> Gathered {
        let own = self.gather(input, group);
        let (mut queries, mut memory) = (Matrix::zeros(own.queries.dim()), Matrix::zeros(own.memory.dim()));
        let mut weights = Matrix::zeros((group.queries.len(), group.keys.len()));
        let mut of_scores = weights.clone();
        for head in 0..self.heads {
            let [query, key, value] = self.columns(head).map(|columns| s![.., columns]);
            self.weigh(&own, group, head, &mut weights);
            multiply(memory.slice_mut(value), weights.t(), gradient.slice(query), 1.0, true);
            multiply(of_scores.view_mut(), gradient.slice(query), own.memory.slice(value).t(), 1.0, false);
            for (of_scores, weights) in rows_mut(&mut of_scores).zip(rows_mut(&mut weights)) {
                let mean = dot(of_scores, weights);
                of_scores
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(score, weight)| *score = (*score - mean) * *weight);
            }
            multiply(queries.slice_mut(query), of_scores.view(), own.memory.slice(key), self.scale(), false);
            multiply(memory.slice_mut(key), of_scores.t(), own.queries.slice(query), self.scale(), true);
        }
        for (heads, &position) in rows_mut(&mut queries).zip(&group.queries) {
            self.rotate(heads, position, -1.0);
        }
        for (position, heads) in rows_mut(&mut memory).enumerate() {
            self.rotate(&mut heads[..self.key_heads * self.size], position, -1.0);
        }
        Gathered { queries, memory }
    }
}

#[inline(always)]
fn rows_mut(matrix: &mut Matrix) -> std::slice::ChunksMut<'_, f32> {
    let width = matrix.ncols();
    matrix.as_slice_mut().expect("the matrix is contiguous").chunks_mut(width)
}

impl Operation for Attention {
    /// Sequences are spread over a padded grid. The query heads that share a key head are stacked as rows, so
    /// keys and values are never repeated.
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let (Self { heads, key_heads, size, .. }, device) = (self, inputs[0].device());
        let grid = self.queries.grid(&device);
        let (sequences, width) = (grid.sequences, heads * size);
        let spread = |first: usize, heads: usize, rows: &Arc<Picks>| {
            let columns = rows.take(inputs[0].clone().narrow(1, first * size, heads * size));
            columns.reshape([sequences as i32, -1, heads as i32, *size as i32]).swap_dims(1, 2)
        };
        let rotate = |heads: Tensor<4>, positions: burn::tensor::Tensor<1, burn::tensor::Int>| {
            let Some(angles) = &self.angles else { return heads };
            let [cos, sin] = angles.on(&device).map(|table| {
                table.select(0, positions.clone()).reshape([sequences as i32, 1, -1, *size as i32 / 2])
            });
            let [a, b] = [0, 1].map(|half| heads.clone().narrow(3, half * size / 2, size / 2));
            Tensor::cat(vec![a.clone() * cos.clone() - b.clone() * sin.clone(), b * cos + a * sin], 3)
        };
        let queries = rotate(spread(0, *heads, &grid.query_rows), grid.query_positions.clone());
        let keys = rotate(spread(*heads, *key_heads, &grid.key_rows), grid.key_positions.clone());
        let values = spread(heads + key_heads, *key_heads, &grid.key_rows);

        let mask = grid.mask(self.reach, || {
            let hidden = |(at, key): (usize, usize)| {
                let group = self.queries.groups.get(at / grid.queries);
                let seen = group
                    .and_then(|own| Some(self.visible(*own.queries.get(at % grid.queries)?, own.keys.len())));
                if seen.is_none_or(|(start, end)| (start..end).contains(&key)) { 0.0 } else { -1e30 }
            };
            upload(Matrix::from_shape_fn((sequences * grid.queries, grid.keys), hidden), &device)
        });
        let stacked = [sequences, *key_heads, heads / key_heads * grid.queries];
        let scores = queries.reshape([stacked[0], stacked[1], stacked[2], *size]).matmul(keys.transpose());
        let scores = scores.reshape([sequences, *heads, grid.queries, grid.keys]).mul_scalar(self.scale());
        let weights = softmax(scores + mask.reshape([sequences, 1, grid.queries, grid.keys]), 3);
        let mixed = weights.reshape([stacked[0], stacked[1], stacked[2], grid.keys]).matmul(values);
        let mixed = mixed.reshape([sequences, *heads, grid.queries, *size]).swap_dims(1, 2);
        grid.outputs.take(mixed.reshape([sequences * grid.queries, width]))
    }

    fn forward(&self, inputs: &[View]) -> Matrix {
        let mut output = Matrix::zeros((self.queries.rows.len(), self.heads * self.size));
        let (mut rest, mut parts) = (output.view_mut(), Vec::new());
        for group in &self.queries.groups {
            let own;
            (own, rest) = rest.split_at(Axis(0), group.queries.len());
            parts.push((group, own));
        }
        parts.into_par_iter().for_each(|(group, own)| {
            vectorized(
                #[inline(always)]
                || self.mix(&inputs[0], group, own),
            )
        });
        output
    }

    /// Sequences can share their first tokens, so each one's gradient is found apart and added in order.
    fn backward(&self, inputs: &[View], gradient: View, _: &[bool]) -> Vec<Option<Matrix>> {
        let (groups, mut rest, mut parts) = (&self.queries.groups, gradient, Vec::new());
        for group in groups {
            let own;
            (own, rest) = rest.split_at(Axis(0), group.queries.len());
            parts.push((group, own));
        }
        let found: Vec<Gathered> = (parts.into_par_iter())
            .map(|(group, own)| {
                vectorized(
                    #[inline(always)]
                    || self.unmix(&inputs[0], group, own),
                )
            })
            .collect();
        let (mut output, width) = (Matrix::zeros(inputs[0].dim()), self.heads * self.size);
        for (group, Gathered { queries, memory }) in groups.iter().zip(found) {
            for (position, found) in group.queries.iter().zip(queries.rows()) {
                output.slice_mut(s![group.keys[*position], ..width]).assign(&found);
            }
            for (token, found) in group.keys.iter().zip(memory.rows()) {
                output.slice_mut(s![*token, width..]).scaled_add(1.0, &found);
            }
        }
        vec![Some(output)]
    }
}
