//! What a head makes of a row for training.

use std::ops::Range;

/// A training sequence.
#[derive(Clone)]
pub struct Example {
    pub ids: Vec<u32>,
    /// How many of the first ids are the prompt's own, and the same in other examples.
    pub shared: usize,
    /// In the order of their positions. Those of the whole text come last.
    pub targets: Vec<Target>,
}

#[derive(Clone, Default)]
pub struct Target {
    /// The position in `ids` whose output this is. With `None` it is the whole text's: the pooled output or, where
    /// each token has its own, the mean over the positions that the other targets name.
    pub position: Option<usize>,
    /// The right classes, and their weights.
    pub classes: Vec<(u32, f32)>,
    /// The classes that its softmax is taken over, if not all.
    pub among: Option<Range<u32>>,
    /// Where this is a choice among the head's classes: the key of its logits in a prediction.
    pub about: Option<usize>,
}
