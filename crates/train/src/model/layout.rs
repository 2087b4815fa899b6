//! Sequences of unequal length, packed end to end, so that matrix products see only real tokens.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use burn::tensor::{Device, Int, Tensor};
use toolkit_runtime::kernels::attention::Rotary;

use crate::model::ops::gather::Gather;
use crate::model::ops::{indices, upload};

pub struct Sequence<'a> {
    pub ids: &'a [u32],
    /// The rows of its earlier tokens: in the cache, or in an earlier sequence of the same pass.
    pub past: &'a [usize],
    /// The positions in `ids` whose outputs are wanted, rising.
    pub wanted: Vec<usize>,
}

/// One sequence, as attention sees it.
#[derive(Debug)]
pub struct Group {
    /// The row of the token at each position.
    pub keys: Vec<usize>,
    /// The positions that get an output.
    pub queries: Vec<usize>,
}

/// The tokens that a layer computes outputs for.
#[derive(Debug)]
pub struct Queries {
    pub groups: Vec<Group>,
    /// Where each stands among the pass's own tokens.
    pub rows: Vec<usize>,
    padded: bool,
    grid: OnceLock<Grid>,
}

/// Row numbers and positions that spread the sequences over [sequences, queries] and [sequences, keys].
#[derive(Debug)]
pub struct Grid {
    pub sequences: usize,
    pub queries: usize,
    pub keys: usize,
    pub query_rows: Arc<Gather>,
    pub query_positions: Tensor<1, Int>,
    pub key_rows: Arc<Gather>,
    pub key_positions: Tensor<1, Int>,
    /// Packs the queries' outputs end to end again.
    pub outputs: Arc<Gather>,
    masks: Mutex<BTreeMap<Option<usize>, Tensor<2>>>,
}

pub struct Layout {
    pub ids: Vec<usize>,
    pub positions: Vec<usize>,
    /// Positions that the longest sequence takes.
    pub longest: usize,
    pub all: Arc<Queries>,
    /// The last layer computes only these.
    pub wanted: Arc<Queries>,
}

/// A GPU compiles and tunes its kernels for each shape, so there a size is rounded up to one of four in an octave.
pub fn rounded(size: usize, padded: bool) -> usize {
    if padded { size.next_multiple_of((size.next_power_of_two() / 8).max(8)) } else { size }
}

fn pad(mut values: Vec<usize>, padded: bool) -> Vec<usize> {
    values.resize(rounded(values.len(), padded), 0);
    values
}

impl Layout {
    /// The pass's tokens take the rows from `cached` on. Any padding follows them, and no token sees it.
    pub fn new(sequences: &[Sequence], cached: usize, padded: bool) -> Self {
        let queries =
            |choose: fn(&Sequence) -> Vec<usize>| Arc::new(Queries::new(sequences, choose, cached, padded));
        let positions = sequences.iter().flat_map(|one| one.past.len()..one.past.len() + one.ids.len());
        let ids = sequences.iter().flat_map(|sequence| sequence.ids).map(|id| *id as usize);
        Self {
            ids: pad(ids.collect(), padded),
            longest: rounded(positions.clone().max().map_or(0, |last| last + 1), padded),
            positions: pad(positions.collect(), padded),
            all: queries(|sequence| (0..sequence.ids.len()).collect()),
            wanted: queries(|sequence| sequence.wanted.clone()),
        }
    }
}

impl Queries {
    /// `choose` gives the positions in a sequence's `ids` that get an output.
    fn new(sequences: &[Sequence], choose: fn(&Sequence) -> Vec<usize>, cached: usize, padded: bool) -> Self {
        let mut groups = Vec::new();
        let mut rows = Vec::new();
        let mut next = 0;
        for sequence in sequences {
            let own = cached + next..cached + next + sequence.ids.len();
            let chosen = choose(sequence);
            rows.extend(chosen.iter().map(|position| next + position));
            if !chosen.is_empty() {
                groups.push(Group {
                    keys: sequence.past.iter().copied().chain(own).collect(),
                    queries: chosen.iter().map(|position| sequence.past.len() + position).collect(),
                });
            }
            next += sequence.ids.len();
        }
        Self { groups, rows: pad(rows, padded), padded, grid: OnceLock::new() }
    }

    /// Takes these tokens from among all of the pass.
    pub fn gather(&self, device: &Device) -> Arc<Gather> {
        let real: usize = self.groups.iter().map(|group| group.queries.len()).sum();
        Gather::new(0, self.rows.iter().enumerate().map(|(at, row)| (at < real).then_some(*row)), device)
    }

    /// Uploaded once, for all layers.
    pub fn grid(&self, device: &Device) -> &Grid {
        self.grid.get_or_init(|| {
            let most = |count: fn(&Group) -> usize| {
                let most = self.groups.iter().map(count).max().unwrap_or(1);
                rounded(most, self.padded && most > 1)
            };
            let queries = most(|group| group.queries.len());
            let keys = most(|group| group.keys.len());
            let sequences = rounded(self.groups.len(), self.padded);
            let table = |columns: usize, entry: fn(&Group, usize) -> Option<usize>| {
                (0..sequences * columns).map(move |at| entry(self.groups.get(at / columns)?, at % columns))
            };
            let rows = |columns, entry| Gather::new(0, table(columns, entry), device);
            let positions =
                |columns, entry| indices(table(columns, entry).map(Option::unwrap_or_default), device);
            let cells = self.groups.iter().enumerate().flat_map(|(number, group)| {
                (0..group.queries.len()).map(move |query| Some(number * queries + query))
            });
            Grid {
                sequences,
                queries,
                keys,
                query_rows: rows(queries, |group, at| Some(group.keys[*group.queries.get(at)?])),
                query_positions: positions(queries, |group, at| group.queries.get(at).copied()),
                key_rows: rows(keys, |group, at| group.keys.get(at).copied()),
                key_positions: positions(keys, |group, at| (at < group.keys.len()).then_some(at)),
                outputs: Gather::new(0, cells.chain(std::iter::repeat(None)).take(self.rows.len()), device),
                masks: Mutex::default(),
            }
        })
    }
}

impl Grid {
    /// Layers of the same window share a mask.
    pub fn mask(&self, window: Option<usize>, make: impl FnOnce() -> Tensor<2>) -> Tensor<2> {
        self.masks.lock().expect("nothing panics under this lock").entry(window).or_insert_with(make).clone()
    }
}

/// The rotary embedding, with a copy on the device.
#[derive(Debug)]
pub struct Angles {
    pub rotary: Rotary,
    uploaded: OnceLock<[Tensor<2>; 2]>,
}

impl Angles {
    pub fn new(frequencies: &[f32], positions: usize) -> Self {
        Self { rotary: Rotary::new(frequencies, 0..positions), uploaded: OnceLock::new() }
    }

    /// The cosines and the sines.
    pub fn on(&self, device: &Device) -> [Tensor<2>; 2] {
        let tables = [&self.rotary.cos, &self.rotary.sin];
        self.uploaded.get_or_init(|| tables.map(|table| upload(table.clone(), device))).clone()
    }
}
