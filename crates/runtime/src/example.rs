//! What a head makes of a row for training.

/// A training sequence.
#[derive(Clone)]
pub struct Example {
    pub ids: Vec<u32>,
    /// How many of the first ids are the prompt's own, and the same in other examples.
    pub shared: usize,
    pub targets: Vec<Target>,
}

#[derive(Clone)]
pub struct Target {
    /// The position in `ids` whose output this is. A pooled output has none, and ignores it.
    pub position: usize,
    /// The right classes, and their weights.
    pub classes: Vec<(u32, f32)>,
    /// Where this is a choice among the head's classes: the byte of the text that it is about, or 0 for the whole.
    pub about: Option<usize>,
}
