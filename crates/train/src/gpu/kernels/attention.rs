//! Attention over packed sequences, with a running softmax and the rotary embedding.
//!
//! A slot is one position of one sequence. Sequences that share their first tokens have slots of their own for
//! them, so that no two threads write one gradient. A team of eight threads takes one head of one slot: each holds
//! a few of the pairs that the rotary embedding turns, and they add up their parts of a dot product by shuffles.
//! A shuffle needs its whole plane, so every team loops as often as the busiest of its plane.

use cubecl::prelude::*;
use toolkit_runtime::kernels::attention::Heads;
use toolkit_runtime::kernels::distance_bias::{BUCKET_STARTS, BUCKETS};

use crate::gpu::buffer::{Buffer, Queue, cubes};
use crate::model::layout::Queries;

pub const TEAM: usize = 8;
const CUBE: usize = 128;
/// A score whose weight is zero.
const UNSEEN: f32 = -1e30;

/// The words of a slot: its token's row, its position, its query's number, the range of the slots that this query
/// sees, and the range of the queries that see it. A slot that is no query sees none.
const ROW: usize = 0;
const POSITION: usize = 1;
const QUERY: usize = 2;
const SEES: usize = 3;
const SEEN_BY: usize = 5;
const WORDS: usize = 7;

/// The tables that the kernels read.
pub struct Slots {
    pub slots: Vec<u32>,
    /// Each query's slot.
    pub queries: Vec<u32>,
}

#[derive(Clone)]
pub struct Attention {
    pub heads: Heads,
    pub slots: Buffer,
    pub queries: Buffer,
    /// For each position, its cosines and then its sines.
    pub angles: Option<Buffer>,
    /// MPNet's table of [buckets, heads].
    pub biases: Option<Buffer>,
}

pub struct Attended {
    /// [queries, heads x size].
    pub output: Buffer,
    /// For each query and head, the logarithm of the softmax's denominator.
    pub log_totals: Buffer,
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Shape {
    heads: usize,
    key_heads: usize,
    size: usize,
    rotary: bool,
    biased: bool,
}

impl Shape {
    fn half(self) -> usize {
        self.size.div_ceil(2)
    }

    /// The pairs that one thread holds.
    fn pairs(self) -> usize {
        self.half().div_ceil(TEAM)
    }

    /// The values in a token's row.
    fn stride(self) -> usize {
        (self.heads + 2 * self.key_heads) * self.size
    }

    /// The query heads that share a key head.
    fn sharing(self) -> usize {
        self.heads / self.key_heads
    }

    fn scale(self) -> f32 {
        (self.size as f32).powf(-0.5)
    }
}

pub fn slots(heads: Heads, of: &Queries) -> Slots {
    let mut slots = Vec::new();
    let mut queries = Vec::new();
    for group in &of.groups {
        let first_slot = slots.len() / WORDS;
        let first_query = queries.len();
        let visible = |position: usize| heads.visible(position, group.keys.len());
        for (position, row) in group.keys.iter().enumerate() {
            let query = group.queries.binary_search(&position).ok();
            let sees = query.map_or(0..0, |_| visible(position));
            let first_seer = group.queries.partition_point(|query| visible(*query).end <= position);
            let seers_end = group.queries.partition_point(|query| visible(*query).start <= position);
            let words: [usize; WORDS] = [
                *row,
                position,
                first_query + query.unwrap_or(0),
                first_slot + sees.start,
                first_slot + sees.end,
                first_query + first_seer,
                first_query + seers_end,
            ];
            slots.extend(words.map(|word| word as u32));
        }
        queries.extend(group.queries.iter().map(|position| (first_slot + position) as u32));
    }
    Slots { slots, queries }
}

impl Attention {
    fn shape(&self) -> Shape {
        let Heads { count, key_count, size, .. } = self.heads;
        Shape {
            heads: count,
            key_heads: key_count,
            size,
            rotary: self.angles.is_some(),
            biased: self.biases.is_some(),
        }
    }

    pub fn forward(&self, queue: &Queue, qkv: &Buffer) -> Attended {
        let queries = self.queries.len();
        let output = queue.empty([queries, self.heads.width()]);
        let log_totals = queue.empty([queries, self.heads.count]);
        attend_kernel::launch(
            &queue.client,
            cubes(cubes_for(log_totals.len())),
            CubeDim::new_1d(CUBE as u32),
            qkv.arg(),
            self.slots.arg(),
            self.queries.arg(),
            queue.optional(self.angles.as_ref()),
            queue.optional(self.biases.as_ref()),
            output.arg(),
            log_totals.arg(),
            queries,
            self.shape(),
        );
        Attended { output, log_totals }
    }

    /// The gradient of each slot's queries, keys and values.
    pub fn backward(&self, queue: &Queue, qkv: &Buffer, attended: &Attended, gradient: &Buffer) -> Buffer {
        let slots = self.slots.len() / WORDS;
        let of_slots = queue.empty([slots, qkv.columns]);
        let key_cubes = cubes_for(slots * self.heads.key_count);
        attend_backward_kernel::launch(
            &queue.client,
            cubes(key_cubes + cubes_for(slots * self.heads.count)),
            CubeDim::new_1d(CUBE as u32),
            qkv.arg(),
            self.slots.arg(),
            self.queries.arg(),
            queue.optional(self.angles.as_ref()),
            queue.optional(self.biases.as_ref()),
            attended.output.arg(),
            attended.log_totals.arg(),
            gradient.arg(),
            of_slots.arg(),
            slots,
            key_cubes,
            self.shape(),
        );
        of_slots
    }
}

fn bucket_start(at: usize) -> usize {
    BUCKET_STARTS[at]
}

fn cubes_for(teams: usize) -> usize {
    (teams * TEAM).div_ceil(CUBE)
}

/// The number of this thread's team, counted from the first of `cube`.
#[cube]
fn team(cube: usize) -> usize {
    (cube * CUBE + UNIT_POS as usize) / TEAM
}

#[cube]
fn team_sum(part: f32) -> f32 {
    let mut sum = part;
    sum += plane_shuffle_xor(sum, 1);
    sum += plane_shuffle_xor(sum, 2);
    sum + plane_shuffle_xor(sum, 4)
}

#[cube]
fn word(slots: &[u32], slot: usize, #[comptime] field: usize) -> usize {
    slots[slot * WORDS + field] as usize
}

/// Where the first value of this thread's `pair` stands in a head. The second stands half a head later.
#[cube]
fn place(#[comptime] pair: usize) -> usize {
    UNIT_POS as usize % TEAM + comptime!(pair * TEAM)
}

/// This thread's share of a head of zeros.
#[cube]
fn zeros(#[comptime] shape: Shape) -> Array<f32> {
    let mut head = Array::<f32>::new(comptime!(2 * shape.pairs()));
    #[unroll]
    for at in 0..comptime!(2 * shape.pairs()) {
        head[at] = 0.0;
    }
    head
}

#[cube]
fn load(source: &[f32], start: usize, #[comptime] shape: Shape) -> Array<f32> {
    let half = comptime!(shape.half());
    let mut head = zeros(shape);
    #[unroll]
    for pair in 0..comptime!(shape.pairs()) {
        let at = place(pair);
        if at < half {
            head[2 * pair] = source[start + at];
        }
        if at + half < comptime!(shape.size) {
            head[2 * pair + 1] = source[start + at + half];
        }
    }
    head
}

#[cube]
fn save(head: &Array<f32>, factor: f32, output: &mut [f32], start: usize, #[comptime] shape: Shape) {
    let half = comptime!(shape.half());
    #[unroll]
    for pair in 0..comptime!(shape.pairs()) {
        let at = place(pair);
        if at < half {
            output[start + at] = head[2 * pair] * factor;
        }
        if at + half < comptime!(shape.size) {
            output[start + at + half] = head[2 * pair + 1] * factor;
        }
    }
}

/// Forwards with `direction` 1, and back with -1.
#[cube]
fn rotate(head: &mut Array<f32>, angles: &[f32], position: usize, direction: f32, #[comptime] shape: Shape) {
    if comptime!(shape.rotary) {
        let turn = load(angles, position * comptime!(shape.size), shape);
        #[unroll]
        for pair in 0..comptime!(shape.pairs()) {
            let cos = turn[2 * pair];
            let sin = turn[2 * pair + 1] * direction;
            let first = head[2 * pair];
            let second = head[2 * pair + 1];
            head[2 * pair] = first * cos - second * sin;
            head[2 * pair + 1] = second * cos + first * sin;
        }
    }
}

/// Where a slot's head starts. `head` counts through the queries, the keys and the values.
#[cube]
fn start_of(row: usize, head: usize, #[comptime] shape: Shape) -> usize {
    row * comptime!(shape.stride()) + head * comptime!(shape.size)
}

#[cube]
fn load_rotated(
    qkv: &[f32],
    slots: &[u32],
    angles: &[f32],
    slot: usize,
    head: usize,
    #[comptime] shape: Shape,
) -> Array<f32> {
    let mut values = load(qkv, start_of(word(slots, slot, ROW), head, shape), shape);
    rotate(&mut values, angles, word(slots, slot, POSITION), 1.0, shape);
    values
}

#[cube]
fn score(query: &Array<f32>, key: &Array<f32>, #[comptime] shape: Shape) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for at in 0..comptime!(2 * shape.pairs()) {
        sum += query[at] * key[at];
    }
    team_sum(sum) * comptime!(shape.scale())
}

/// What a head adds to the score between two slots of one sequence.
#[cube]
fn distance_bias(biases: &[f32], head: usize, query: usize, key: usize, #[comptime] shape: Shape) -> f32 {
    let mut bias = 0.0f32;
    if comptime!(shape.biased) {
        let distance = usize::max(query, key) - usize::min(query, key);
        let mut bucket = select(key > query, comptime!(BUCKETS / 2).runtime(), 0usize);
        #[unroll]
        for at in 0..comptime!(BUCKET_STARTS.len()) {
            bucket += select(distance >= comptime!(bucket_start(at)), 1usize, 0usize);
        }
        bias = biases[bucket * comptime!(shape.heads) + head];
    }
    bias
}

/// The gradient of a score, divided by its weight.
#[cube]
fn score_slope(
    gradient: &Array<f32>,
    value: &Array<f32>,
    output: &Array<f32>,
    #[comptime] shape: Shape,
) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for at in 0..comptime!(2 * shape.pairs()) {
        sum += gradient[at] * (value[at] - output[at]);
    }
    team_sum(sum)
}

#[cube]
fn add_scaled(sum: &mut Array<f32>, head: &Array<f32>, factor: f32, #[comptime] shape: Shape) {
    #[unroll]
    for at in 0..comptime!(2 * shape.pairs()) {
        sum[at] += head[at] * factor;
    }
}

#[cube(launch)]
fn attend_kernel(
    qkv: &[f32],
    slots: &[u32],
    queries: &[u32],
    angles: &[f32],
    biases: &[f32],
    output: &mut [f32],
    log_totals: &mut [f32],
    count: usize,
    #[comptime] shape: Shape,
) {
    let heads = comptime!(shape.heads);
    let own = usize::min(team(CUBE_POS), count * heads - 1);
    let slot = queries[own / heads] as usize;
    let key_head = heads + own % heads / comptime!(shape.sharing());
    let value_head = key_head + comptime!(shape.key_heads);
    let first = word(slots, slot, SEES);
    let length = word(slots, slot, comptime!(SEES + 1)) - first;

    let query = load_rotated(qkv, slots, angles, slot, own % heads, shape);
    let mut mixed = zeros(shape);
    let mut largest = f32::new(UNSEEN);
    let mut total = 0.0f32;
    for step in 0..plane_max(length as u32) as usize {
        let other = select(step < length, first + step, slot);
        let key = load_rotated(qkv, slots, angles, other, key_head, shape);
        let value = load(qkv, start_of(word(slots, other, ROW), value_head, shape), shape);
        let biased = score(&query, &key, shape) + distance_bias(biases, own % heads, slot, other, shape);
        let found = select(step < length, biased, UNSEEN);
        let next = f32::max(largest, found);
        let shrink = f32::exp(largest - next);
        let weight = f32::exp(found - next);
        #[unroll]
        for at in 0..comptime!(2 * shape.pairs()) {
            mixed[at] = mixed[at] * shrink + value[at] * weight;
        }
        total = total * shrink + weight;
        largest = next;
    }
    if own == team(CUBE_POS) {
        save(&mixed, 1.0 / total, output, own * comptime!(shape.size), shape);
        if place(0usize) == 0 {
            log_totals[own] = largest + f32::ln(total);
        }
    }
}

/// The first `key_cubes` cubes, which have the most to do, take the keys and values. The rest take the queries.
#[cube(launch)]
fn attend_backward_kernel(
    qkv: &[f32],
    slots: &[u32],
    queries: &[u32],
    angles: &[f32],
    biases: &[f32],
    output: &[f32],
    log_totals: &[f32],
    gradient: &[f32],
    of_slots: &mut [f32],
    count: usize,
    key_cubes: usize,
    #[comptime] shape: Shape,
) {
    if CUBE_POS < key_cubes {
        let number = team(CUBE_POS);
        key_gradient(
            qkv, slots, queries, angles, biases, output, log_totals, gradient, of_slots, count, number, shape,
        );
    } else {
        let number = team(CUBE_POS - key_cubes);
        query_gradient(
            qkv, slots, angles, biases, output, log_totals, gradient, of_slots, count, number, shape,
        );
    }
}

#[cube]
fn query_gradient(
    qkv: &[f32],
    slots: &[u32],
    angles: &[f32],
    biases: &[f32],
    output: &[f32],
    log_totals: &[f32],
    gradient: &[f32],
    of_slots: &mut [f32],
    count: usize,
    number: usize,
    #[comptime] shape: Shape,
) {
    let heads = comptime!(shape.heads);
    let own = usize::min(number, count * heads - 1);
    let slot = own / heads;
    let head = own % heads;
    let key_head = heads + head / comptime!(shape.sharing());
    let value_head = key_head + comptime!(shape.key_heads);
    let first = word(slots, slot, SEES);
    let length = word(slots, slot, comptime!(SEES + 1)) - first;
    let result = word(slots, slot, QUERY) * heads + head;

    let query = load_rotated(qkv, slots, angles, slot, head, shape);
    let mixed = load(output, result * comptime!(shape.size), shape);
    let of_mixed = load(gradient, result * comptime!(shape.size), shape);
    let log_total = log_totals[result];
    let mut of_query = zeros(shape);
    for step in 0..plane_max(length as u32) as usize {
        let other = select(step < length, first + step, slot);
        let key = load_rotated(qkv, slots, angles, other, key_head, shape);
        let value = load(qkv, start_of(word(slots, other, ROW), value_head, shape), shape);
        let biased = score(&query, &key, shape) + distance_bias(biases, head, slot, other, shape);
        let weight = f32::exp(select(step < length, biased - log_total, UNSEEN));
        add_scaled(&mut of_query, &key, weight * score_slope(&of_mixed, &value, &mixed, shape), shape);
    }
    if own == number {
        rotate(&mut of_query, angles, word(slots, slot, POSITION), -1.0, shape);
        save(&of_query, comptime!(shape.scale()).runtime(), of_slots, start_of(slot, head, shape), shape);
    }
}

#[cube]
fn key_gradient(
    qkv: &[f32],
    slots: &[u32],
    queries: &[u32],
    angles: &[f32],
    biases: &[f32],
    output: &[f32],
    log_totals: &[f32],
    gradient: &[f32],
    of_slots: &mut [f32],
    count: usize,
    number: usize,
    #[comptime] shape: Shape,
) {
    let heads = comptime!(shape.heads);
    let key_heads = comptime!(shape.key_heads);
    let sharing = comptime!(shape.sharing());
    let own = usize::min(number, count * key_heads - 1);
    let slot = own / key_heads;
    let key_head = heads + own % key_heads;
    let value_head = key_head + key_heads;
    let first = word(slots, slot, SEEN_BY);
    let length = (word(slots, slot, comptime!(SEEN_BY + 1)) - first) * sharing;

    let key = load_rotated(qkv, slots, angles, slot, key_head, shape);
    let value = load(qkv, start_of(word(slots, slot, ROW), value_head, shape), shape);
    let mut of_key = zeros(shape);
    let mut of_value = zeros(shape);
    for step in 0..plane_max(length as u32) as usize {
        let seer = select(step < length, first + step / sharing, 0usize);
        let head = own % key_heads * sharing + step % sharing;
        let result = seer * heads + head;
        let other = queries[seer] as usize;
        let query = load_rotated(qkv, slots, angles, other, head, shape);
        let mixed = load(output, result * comptime!(shape.size), shape);
        let of_mixed = load(gradient, result * comptime!(shape.size), shape);
        let biased = score(&query, &key, shape) + distance_bias(biases, head, other, slot, shape);
        let weight = f32::exp(select(step < length, biased - log_totals[result], UNSEEN));
        add_scaled(&mut of_key, &query, weight * score_slope(&of_mixed, &value, &mixed, shape), shape);
        add_scaled(&mut of_value, &of_mixed, weight, shape);
    }
    if own == number {
        rotate(&mut of_key, angles, word(slots, slot, POSITION), -1.0, shape);
        save(&of_key, comptime!(shape.scale()).runtime(), of_slots, start_of(slot, key_head, shape), shape);
        save(&of_value, 1.0, of_slots, start_of(slot, value_head, shape), shape);
    }
}
