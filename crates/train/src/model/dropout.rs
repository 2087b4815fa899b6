//! Dropout whose masks follow from the seed, the step, the example and the position alone. So a resumed run, a
//! batch cut into smaller passes and another device all drop the same values.

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;

use crate::model::layout::Layout;

/// A token takes one of this many masks, which is far cheaper than drawing each value.
const MASKS: usize = 2048;

/// A place where values are dropped: the output of the embedding, or of a layer's branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Embedding,
    Attention(usize),
    Mlp(usize),
}

/// Which masks the tokens of one pass take.
pub struct Dropout {
    /// One for each token.
    keys: Vec<u64>,
}

/// One mask a row, by which a token's values are multiplied.
pub fn masks(rate: f64, width: usize, seed: u64) -> Matrix {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let kept = (1.0 - rate).recip() as f32;
    Matrix::from_shape_simple_fn((MASKS, width), || if random.random_bool(rate) { 0.0 } else { kept })
}

/// SplitMix64's finalizer.
fn mix(a: u64, b: u64) -> u64 {
    let x = a.wrapping_add(b.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

impl Dropout {
    /// `sequences` gives each one's number within the step, and its length.
    pub fn new(step: usize, sequences: impl Iterator<Item = (usize, usize)>) -> Self {
        let step_key = mix(0, step as u64);
        let mut keys = Vec::new();
        for (number, length) in sequences {
            let sequence_key = mix(step_key, number as u64);
            keys.extend((0..length).map(|position| mix(sequence_key, position as u64)));
        }
        Self { keys }
    }

    /// The mask of each token that is computed at `site`.
    pub fn chosen(&self, site: Site, arch: &Architecture, layout: &Layout) -> Vec<usize> {
        let (number, queries) = match site {
            Site::Embedding => (0, &layout.all),
            Site::Attention(layer) => (2 * layer + 1, layout.queries(arch, layer)),
            Site::Mlp(layer) => (2 * layer + 2, layout.queries(arch, layer)),
        };
        queries.rows.iter().map(|row| mix(self.keys[*row], number as u64) as usize % MASKS).collect()
    }
}
