//! Attention for the native engine. Its sums run in one order on every CPU, since the next product quantizes them,
//! and would turn a difference in the last bit into one of a whole step.

use std::ops::Range;

use ndarray::Axis;

use crate::kernels::attention::Heads;
use crate::kernels::distance_bias::DistanceBias;
use crate::kernels::vector::{exp, vectorized};
use crate::kernels::{Matrix, threads};

const LANES: usize = 16;
/// Queries that are computed together.
const QUERIES: usize = 4;

type Lanes = [f32; LANES];

pub struct Query<'a> {
    /// Every head's, already rotated.
    pub values: &'a [f32],
    pub position: usize,
}

/// One head's keys and values, in the order that they are multiplied in.
struct Memory {
    length: usize,
    size: usize,
    /// For each [`LANES`] positions, each of a key's numbers.
    keys: Vec<Lanes>,
    /// For each [`LANES`] of a value's numbers, each position.
    values: Vec<Lanes>,
}

/// `memory` holds each position's rotated keys beside its values, and `queries` are in order.
pub fn attend(heads: Heads, queries: &[Query], memory: &[f32], bias: Option<&DistanceBias>) -> Matrix {
    let length = memory.len() / (2 * heads.key_width());
    let mut output = Matrix::zeros((queries.len(), heads.width()));
    let together = heads.count.div_ceil(threads::for_products(4 * output.len() * length));
    threads::share_out(output.axis_chunks_iter_mut(Axis(1), together * heads.size), |number, mut band| {
        let count = band.ncols() / heads.size;
        let mut rows: Vec<&mut [f32]> =
            band.rows_mut().into_iter().flat_map(|row| row.into_slice()).collect();
        let mut own = Memory::new(length, heads.size);
        let mut weights = std::array::from_fn(|_| vec![[0.0; LANES]; length.div_ceil(LANES)]);
        vectorized(
            #[inline(always)]
            || {
                for at in 0..count {
                    let head = number * together + at;
                    let columns = heads.columns(head);
                    own.fill(memory, columns.key, columns.value);
                    for (queries, rows) in queries.chunks(QUERIES).zip(rows.chunks_mut(QUERIES)) {
                        let seen = own.weigh(heads, head, queries, bias, &mut weights);
                        own.mix(&weights, seen, rows, at * heads.size);
                    }
                }
            },
        );
    });
    output
}

impl Memory {
    fn new(length: usize, size: usize) -> Self {
        let keys = vec![[0.0; LANES]; length.div_ceil(LANES) * size];
        let values = vec![[0.0; LANES]; size.div_ceil(LANES) * length];
        Self { length, size, keys, values }
    }

    #[inline(always)]
    fn fill(&mut self, memory: &[f32], key: Range<usize>, value: Range<usize>) {
        for (position, all) in memory.chunks(memory.len() / self.length).enumerate() {
            for (lanes, number) in self.keys[position / LANES * self.size..].iter_mut().zip(&all[key.clone()])
            {
                lanes[position % LANES] = *number;
            }
            for (at, numbers) in all[value.clone()].chunks(LANES).enumerate() {
                copy_start(&mut self.values[at * self.length + position], numbers);
            }
        }
    }

    /// Fills in each query's weights for the positions that it returns, which are those that any of them sees.
    #[inline(always)]
    fn weigh(
        &self,
        heads: Heads,
        head: usize,
        queries: &[Query],
        bias: Option<&DistanceBias>,
        weights: &mut [Vec<Lanes>; QUERIES],
    ) -> Range<usize> {
        let query = |at: usize| &queries[at.min(queries.len() - 1)];
        let visible = |at: usize| heads.visible(query(at).position, self.length);
        let seen = visible(0).start..visible(QUERIES).end;
        let chunks = seen.start / LANES..seen.end.div_ceil(LANES);
        let columns = heads.columns(head).query;
        let own = std::array::from_fn(|at| &query(at).values[columns.clone()]);
        for chunk in chunks.clone() {
            let scores = multiply(own, &self.keys[chunk * self.size..][..self.size]);
            for (weights, scores) in weights.iter_mut().zip(scores) {
                weights[chunk] = scores;
            }
        }
        let scale = (self.size as f32).sqrt().recip();
        for (at, weights) in weights.iter_mut().enumerate().take(queries.len()) {
            let scores = &mut weights[chunks.clone()];
            let first = chunks.start * LANES;
            if let Some(bias) = bias {
                bias.add(scores.as_flattened_mut(), head, query(at).position, first, scale.recip());
            }
            softmax(scores, first, visible(at), scale);
        }
        seen
    }

    /// Writes each query's weighted sum of values into its row, from `column` on.
    #[inline(always)]
    fn mix(
        &self,
        weights: &[Vec<Lanes>; QUERIES],
        seen: Range<usize>,
        rows: &mut [&mut [f32]],
        column: usize,
    ) {
        let weights = std::array::from_fn(|at| &weights[at].as_flattened()[seen.clone()]);
        for (at, values) in self.values.chunks(self.length).enumerate() {
            for (row, mixed) in rows.iter_mut().zip(multiply(weights, &values[seen.clone()])) {
                copy_start(&mut row[column + at * LANES..column + self.size], &mixed);
            }
        }
    }
}

/// As many as both have. Nearly always that is a whole vector, which needs no call.
#[inline(always)]
fn copy_start(to: &mut [f32], from: &[f32]) {
    if let (Some(to), Some(from)) = (to.first_chunk_mut::<LANES>(), from.first_chunk()) {
        *to = *from;
    } else {
        let count = to.len().min(from.len());
        to[..count].copy_from_slice(&from[..count]);
    }
}

/// [`QUERIES`] rows times [`LANES`] columns.
#[inline(always)]
fn multiply([a, b, c, d]: [&[f32]; QUERIES], columns: &[Lanes]) -> [Lanes; QUERIES] {
    let mut sums = [[0.0; LANES]; QUERIES];
    // Spelt out, since a loop over the four rows keeps the compiler from vectorizing.
    for ((((lanes, a), b), c), d) in columns.iter().zip(a).zip(b).zip(c).zip(d) {
        add_product(&mut sums[0], *a, lanes);
        add_product(&mut sums[1], *b, lanes);
        add_product(&mut sums[2], *c, lanes);
        add_product(&mut sums[3], *d, lanes);
    }
    sums
}

#[inline(always)]
fn add_product(sums: &mut Lanes, factor: f32, values: &Lanes) {
    for lane in 0..LANES {
        sums[lane] += factor * values[lane];
    }
}

/// Of the `visible` among `scores`, which start at position `first`. The others become 0.
#[inline(always)]
fn softmax(scores: &mut [Lanes], first: usize, visible: Range<usize>, scale: f32) {
    /// Smaller weights would give subnormal products, which are a hundred times slower.
    const NEGLIGIBLE: f32 = -40.0;
    let scores = scores.as_flattened_mut();
    scores[..visible.start - first].fill(f32::MIN);
    scores[visible.end - first..].fill(f32::MIN);
    let largest =
        scores.iter().fold(i32::MIN, |most, score| most.max(in_order(score.to_bits().cast_signed())));
    let largest = f32::from_bits(in_order(largest).cast_unsigned());
    for score in scores.iter_mut() {
        let gap = (*score - largest) * scale;
        *score = if gap < NEGLIGIBLE { 0.0 } else { exp(gap) };
    }
    let factor = crate::kernels::vector::sum(scores).recip();
    for score in scores {
        *score *= factor;
    }
}

/// Turns a float's bits into an integer that sorts as the float does, and back. Only integers' maximum vectorizes.
#[inline(always)]
fn in_order(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::kernels::attention::Attended;
    use crate::kernels::distance_bias::BUCKETS;
    use crate::kernels::row;

    #[test]
    fn it_agrees_with_the_attention_of_training_for_any_length_window_and_size() {
        let mut random = StdRng::seed_from_u64(0);
        for (length, size, causal, window) in
            [(1, 8, false, None), (70, 24, false, Some(9)), (37, 32, true, None), (50, 16, true, Some(20))]
        {
            let heads = Heads { count: 4, key_count: 2, size, causal, window };
            let positions: Vec<usize> = (length / 3..length).collect();
            let mut draw = |shape| Matrix::from_shape_simple_fn(shape, || random.random_range(-2.0..2.0));
            let queries = draw((positions.len(), heads.width()));
            let memory = draw((length, 2 * heads.key_width()));
            let bias = DistanceBias::new(draw((BUCKETS, heads.count)).view());
            let bias = window.map(|_| &bias);
            let mut expected = Matrix::zeros(queries.dim());
            let sequence =
                Attended { queries: queries.view(), positions: &positions, memory: memory.view(), bias };
            heads.attend(sequence, expected.view_mut());

            let query = |(at, position): (usize, &usize)| Query {
                values: row(&queries.view(), at),
                position: *position,
            };
            let all: Vec<Query> = positions.iter().enumerate().map(query).collect();
            let error = attend(heads, &all, memory.as_slice().unwrap(), bias) - expected;
            assert!(error.iter().all(|error| error.abs() < 1e-5), "{heads:?}");
        }
    }
}
