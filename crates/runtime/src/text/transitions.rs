//! Which tag seldom follows which in the training rows. A model tags each word by itself, and so may cut one name into two
//! spans, though no row has two such spans side by side. Decoding counts that against it.

use std::collections::{BTreeMap, HashMap};

use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

/// Decoding takes time with the square of the tags, so more than these go without.
const MOST_TAGS: usize = 257;
/// Against the logits.
pub const WEIGHT: f32 = 0.5;
/// Added to each count, so that rare tags are left alone.
pub const SMOOTHING: f32 = 0.2;

/// How often each tag is followed by each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transitions(BTreeMap<String, BTreeMap<String, u32>>);

impl Transitions {
    /// Each of `texts` has its words' tags, as places among `names`. It starts and ends in the tag `outside`.
    pub fn count<'a>(names: &[String], outside: usize, texts: impl Iterator<Item = &'a [usize]>) -> Self {
        let mut counts: HashMap<(usize, usize), u32> = HashMap::new();
        for tags in texts.filter(|_| names.len() <= MOST_TAGS) {
            for (from, to) in [outside].iter().chain(tags).zip(tags.iter().chain([&outside])) {
                *counts.entry((*from, *to)).or_default() += 1;
            }
        }
        let mut named = Self::default();
        for ((from, to), count) in counts {
            named.0.entry(names[from].clone()).or_default().insert(names[to].clone(), count);
        }
        named
    }

    /// By the tag before and the tag after: the logarithm of how much rarer the pair is than chance would have it, or 0.
    pub fn penalties(&self, names: &[String]) -> Option<Array2<f32>> {
        if self.0.is_empty() || names.len() > MOST_TAGS {
            return None;
        }
        let count = |(from, to): (usize, usize)| self.0.get(&names[from])?.get(&names[to]).copied();
        let counts =
            Array2::from_shape_fn((names.len(), names.len()), |pair| count(pair).unwrap_or(0) as f32);
        let before = counts.sum_axis(Axis(1));
        let after = counts.sum_axis(Axis(0));
        let total = before.sum().max(1.0);
        Some(Array2::from_shape_fn(counts.dim(), |(from, to)| {
            let by_chance = before[from] * after[to] / total;
            WEIGHT * ((counts[(from, to)] + SMOOTHING) / (by_chance + SMOOTHING)).ln().min(0.0)
        }))
    }
}
