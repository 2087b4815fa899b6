//! Sequences of unequal length, packed end to end, so that no device computes any padding.

use std::sync::Arc;

use toolkit_runtime::model::architecture::Architecture;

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
}

pub struct Layout {
    pub ids: Vec<usize>,
    pub positions: Vec<usize>,
    /// Positions that the longest sequence takes.
    pub longest: usize,
    pub all: Arc<Queries>,
    /// The last layer computes only these.
    pub wanted: Arc<Queries>,
    /// What each row of the logits is read from. Empty where each wanted token has one, in order.
    pub readout: Vec<Readout>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readout {
    /// By its place among the wanted tokens.
    Token(usize),
    /// The mean of a sequence's wanted tokens.
    Mean(usize),
}

impl Layout {
    /// The pass's tokens take the rows from `cached` on.
    pub fn new(sequences: &[Sequence], cached: usize) -> Self {
        let queries = |choose: fn(&Sequence) -> Vec<usize>| Arc::new(Queries::new(sequences, choose, cached));
        let positions = sequences.iter().flat_map(|one| one.past.len()..one.past.len() + one.ids.len());
        Self {
            ids: sequences.iter().flat_map(|sequence| sequence.ids).map(|id| *id as usize).collect(),
            longest: positions.clone().max().map_or(0, |last| last + 1),
            positions: positions.collect(),
            all: queries(|sequence| (0..sequence.ids.len()).collect()),
            wanted: queries(|sequence| sequence.wanted.clone()),
            readout: Vec::new(),
        }
    }

    /// An encoder's sequences have no past, so each starts at position 0.
    pub fn token_types(&self, arch: &Architecture) -> Vec<usize> {
        let tokens: Vec<(u32, usize)> =
            self.ids.iter().map(|id| *id as u32).zip(self.positions.iter().copied()).collect();
        let sequences = tokens.chunk_by(|_, (_, position)| *position > 0);
        sequences
            .flat_map(|sequence| arch.token_types(&sequence.iter().map(|(id, _)| *id).collect::<Vec<_>>()))
            .collect()
    }

    pub fn queries(&self, arch: &Architecture, layer: usize) -> &Arc<Queries> {
        if layer + 1 == arch.layers.len() { &self.wanted } else { &self.all }
    }
}

impl Queries {
    /// `choose` gives the positions in a sequence's `ids` that get an output.
    fn new(sequences: &[Sequence], choose: fn(&Sequence) -> Vec<usize>, cached: usize) -> Self {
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
        Self { groups, rows }
    }

    /// The mean of each sequence's outputs, as terms of a sum: the sequence, the output's row and its weight.
    pub fn means(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        let terms = self.groups.iter().enumerate().flat_map(|(sequence, group)| {
            let length = group.queries.len();
            std::iter::repeat_n((sequence, (length as f32).recip()), length)
        });
        terms.enumerate().map(|(row, (sequence, weight))| (sequence, row, weight))
    }
}
