//! Attention over packed sequences, with the rotary embedding.

use std::sync::Arc;

use ndarray::{Axis, s};
use rayon::prelude::*;
use toolkit_runtime::kernels::attention::{Attended, Columns, Heads, Rotary};
use toolkit_runtime::kernels::distance_bias::DistanceBias;
use toolkit_runtime::kernels::linear::multiply;
use toolkit_runtime::kernels::vector::{dot, vectorized};
use toolkit_runtime::kernels::{Matrix, View, row, rows_mut};

use crate::cpu::ops::Operation;
use crate::model::layout::{Group, Queries};

/// Takes every token so far as [tokens, (heads + 2 x key heads) x size]: its queries, keys and values.
/// Gives [queries, heads x size].
#[derive(Debug)]
pub struct Attention {
    pub heads: Heads,
    pub rotary: Option<Arc<Rotary>>,
    /// It gets no gradient.
    pub bias: Option<Arc<DistanceBias>>,
    pub queries: Arc<Queries>,
}

/// One sequence's rotated queries, and its rotated keys beside its values; or the gradients of those.
struct Gathered {
    queries: Matrix,
    memory: Matrix,
}

impl Attention {
    #[inline(always)]
    fn attended<'a>(&'a self, own: &'a Gathered, group: &'a Group) -> Attended<'a> {
        Attended {
            queries: own.queries.view(),
            positions: &group.queries,
            memory: own.memory.view(),
            bias: self.bias.as_deref(),
        }
    }

    #[inline(always)]
    fn rotate(&self, heads: &mut [f32], position: usize, direction: f32) {
        if let Some(rotary) = &self.rotary {
            rotary.rotate(heads, position, direction);
        }
    }

    #[inline(always)]
    fn gather(&self, input: &View, group: &Group) -> Gathered {
        let width = self.heads.width();
        let key_width = self.heads.key_width();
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

    /// Each head's attention weights in one sequence, as [queries, keys].
    pub fn weights(&self, input: View, group: &Group) -> Vec<Matrix> {
        let own = self.gather(&input, group);
        let of_head = |head| {
            let mut weights = Matrix::zeros((group.queries.len(), group.keys.len()));
            self.heads.weigh(self.attended(&own, group), head, &mut weights);
            weights
        };
        (0..self.heads.count).map(of_head).collect()
    }

    #[inline(always)]
    fn sequence_gradient(&self, input: &View, group: &Group, gradient: View) -> Gathered {
        let own = self.gather(input, group);
        let scale = self.heads.scale();
        let mut queries = Matrix::zeros(own.queries.dim());
        let mut memory = Matrix::zeros(own.memory.dim());
        let mut weights = Matrix::zeros((group.queries.len(), group.keys.len()));
        let mut of_scores = weights.clone();
        for head in 0..self.heads.count {
            let Columns { query, key, value } = self.heads.columns(head);
            let [query, key, value] = [query, key, value].map(|columns| s![.., columns]);
            self.heads.weigh(self.attended(&own, group), head, &mut weights);
            multiply(memory.slice_mut(value), weights.t(), gradient.slice(query), 1.0, true);
            multiply(of_scores.view_mut(), gradient.slice(query), own.memory.slice(value).t(), 1.0, false);
            for (of_scores, weights) in rows_mut(&mut of_scores).zip(rows_mut(&mut weights)) {
                let mean = dot(of_scores, weights);
                for (score, weight) in of_scores.iter_mut().zip(weights) {
                    *score = (*score - mean) * *weight;
                }
            }
            multiply(queries.slice_mut(query), of_scores.view(), own.memory.slice(key), scale, false);
            multiply(memory.slice_mut(key), of_scores.t(), own.queries.slice(query), scale, true);
        }
        for (heads, &position) in rows_mut(&mut queries).zip(&group.queries) {
            self.rotate(heads, position, -1.0);
        }
        for (position, heads) in rows_mut(&mut memory).enumerate() {
            self.rotate(&mut heads[..self.heads.key_width()], position, -1.0);
        }
        Gathered { queries, memory }
    }
}

impl Operation for Attention {
    fn forward(&self, inputs: &[View]) -> Matrix {
        let mut output = Matrix::zeros((self.queries.rows.len(), self.heads.width()));
        let mut rest = output.view_mut();
        let mut parts = Vec::new();
        for group in &self.queries.groups {
            let (own, later) = rest.split_at(Axis(0), group.queries.len());
            parts.push((group, own));
            rest = later;
        }
        parts.into_par_iter().for_each(|(group, own)| {
            vectorized(
                #[inline(always)]
                || self.heads.attend(self.attended(&self.gather(&inputs[0], group), group), own),
            )
        });
        output
    }

    /// Sequences can share their first tokens, so each one's gradient is found apart and added in order.
    fn backward(&self, inputs: &[View], gradient: View, _: &[bool]) -> Vec<Option<Matrix>> {
        let groups = &self.queries.groups;
        let mut rest = gradient;
        let mut parts = Vec::new();
        for group in groups {
            let (own, later) = rest.split_at(Axis(0), group.queries.len());
            parts.push((group, own));
            rest = later;
        }
        let of_sequence = |(group, own)| {
            vectorized(
                #[inline(always)]
                || self.sequence_gradient(&inputs[0], group, own),
            )
        };
        let found: Vec<Gathered> = parts.into_par_iter().map(of_sequence).collect();
        let width = self.heads.width();
        let mut output = Matrix::zeros(inputs[0].dim());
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
