//! Sequences of unequal length, packed end to end. Matrix products see only real tokens; attention alone
//! needs a padded grid, and the index lists here move rows into that grid and out of it.

use std::ops::Range;

use burn::tensor::{Device, Int, Tensor, TensorData};

use super::Architecture;

pub struct Sequence<'a> {
    pub ids: &'a [u32],
    /// Where this sequence's earlier tokens lie in the key and value cache.
    pub past: &'a [usize],
    /// Logits are wanted for this many of the last `ids`.
    pub wanted: usize,
}

/// Cosines and sines for some tokens, each [tokens, 1, head_dim].
pub struct Angles {
    pub cos: Tensor<3>,
    pub sin: Tensor<3>,
}

/// The tokens that a layer computes outputs for.
pub struct Queries {
    pub angles: Angles,
    /// From rows of [tokens x heads] to rows of [sequences x heads x longest].
    pub spread: Tensor<1, Int>,
    /// The way back.
    pub collect: Tensor<1, Int>,
    /// [sequences, 1, longest, keys]: 0 where a query sees a key.
    pub mask: Tensor<4>,
}

pub struct Layout {
    pub ids: Tensor<1, Int>,
    /// From the cache's rows of [tokens x key heads] to rows of [sequences x key heads x keys].
    pub keys: Tensor<1, Int>,
    pub all: Queries,
    /// The last layer computes only the tokens whose logits are wanted: `wanted_rows` of all.
    pub wanted: Queries,
    pub wanted_rows: Tensor<1, Int>,
}

fn indices(values: impl IntoIterator<Item = usize>, device: &Device) -> Tensor<1, Int> {
    let values: Vec<i32> = values.into_iter().map(|value| value as i32).collect();
    let length = values.len();
    Tensor::from_data(TensorData::new(values, [length]), device)
}

/// For each sequence, head and grid column, the packed row that fills it. Padding repeats row 0, and is masked.
fn spread(tokens: &[Vec<usize>], heads: usize, columns: usize) -> impl Iterator<Item = usize> {
    tokens.iter().flat_map(move |own| {
        (0..heads).flat_map(move |head| {
            (0..columns).map(move |column| own.get(column).map_or(0, |token| token * heads + head))
        })
    })
}

/// Numbers the tokens of consecutive runs of these lengths, from `first`.
fn pack(lengths: impl Iterator<Item = usize>, first: usize) -> Vec<Range<usize>> {
    lengths.scan(first, |next, length| Some(std::mem::replace(next, *next + length)..*next)).collect()
}

impl Layout {
    /// `cached` is the number of tokens in the cache, after which these will be added.
    pub fn new(architecture: &Architecture, sequences: &[Sequence], cached: usize, device: &Device) -> Self {
        let packed = pack(sequences.iter().map(|sequence| sequence.ids.len()), cached);
        let each = || sequences.iter().zip(&packed);
        let seen: Vec<Vec<usize>> = each()
            .map(|(sequence, own)| sequence.past.iter().copied().chain(own.clone()).collect())
            .collect();
        let keys = seen.iter().map(Vec::len).max().unwrap_or(0);
        let last = |count: fn(&Sequence) -> usize| {
            let positions: Vec<_> =
                sequences.iter().zip(&seen).map(|(one, seen)| seen.len() - count(one)..seen.len()).collect();
            Queries::new(architecture, &positions, keys, device)
        };
        Self {
            ids: indices(sequences.iter().flat_map(|sequence| sequence.ids).map(|id| *id as usize), device),
            keys: indices(spread(&seen, architecture.num_key_value_heads, keys), device),
            all: last(|sequence| sequence.ids.len()),
            wanted: last(|sequence| sequence.wanted),
            wanted_rows: indices(
                each().flat_map(|(one, own)| own.end - cached - one.wanted..own.end - cached),
                device,
            ),
        }
    }
}

impl Queries {
    fn new(architecture: &Architecture, positions: &[Range<usize>], keys: usize, device: &Device) -> Self {
        const HIDDEN: f32 = -1e30;
        let (heads, longest) =
            (architecture.num_attention_heads, positions.iter().map(Range::len).max().unwrap_or(0));
        let tokens: Vec<Vec<usize>> =
            pack(positions.iter().map(Range::len), 0).into_iter().map(Vec::from_iter).collect();
        let collect = positions.iter().enumerate().flat_map(|(sequence, own)| {
            (0..own.len()).flat_map(move |column| {
                (0..heads).map(move |head| (sequence * heads + head) * longest + column)
            })
        });
        let mask = positions.iter().flat_map(|own| own.start..own.start + longest);
        let mask: Vec<f32> = mask
            .flat_map(|query| (0..keys).map(move |key| if key <= query { 0.0 } else { HIDDEN }))
            .collect();

        let frequencies = architecture.rotary_frequencies();
        let angles: Vec<f32> = positions
            .iter()
            .cloned()
            .flatten()
            .flat_map(|at| frequencies.iter().map(move |step| at as f32 * step))
            .collect();
        let table = |of: fn(f32) -> f32| {
            let shape = [angles.len() / frequencies.len(), 1, frequencies.len()];
            Tensor::from_data(TensorData::new(angles.iter().copied().map(of).collect(), shape), device)
        };
        Self {
            angles: Angles { cos: table(f32::cos), sin: table(f32::sin) },
            spread: indices(spread(&tokens, heads, longest), device),
            collect: indices(collect, device),
            mask: Tensor::from_data(TensorData::new(mask, [positions.len(), 1, longest, keys]), device),
        }
    }
}
