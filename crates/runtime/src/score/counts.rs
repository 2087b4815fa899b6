//! True and false positives and false negatives, from which precision, recall and F1 follow.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

/// Counts of labels, or of (field, value) pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// Given and right.
    pub tp: usize,
    /// Given and wrong.
    pub fp: usize,
    /// Right and not given.
    pub fn_: usize,
}

/// A share of nothing is 0.
pub(super) fn share(part: usize, whole: usize) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Counts {
    pub fn precision(self) -> f64 {
        share(self.tp, self.tp + self.fp)
    }

    pub fn recall(self) -> f64 {
        share(self.tp, self.tp + self.fn_)
    }

    /// With one label a row, each row is a true positive, or a false positive and a false negative, so that this
    /// is also the accuracy.
    pub fn f1(self) -> f64 {
        share(2 * self.tp, 2 * self.tp + self.fp + self.fn_)
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tp: self.tp + other.tp, fp: self.fp + other.fp, fn_: self.fn_ + other.fn_ }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}
