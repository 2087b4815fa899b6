//! Each step's learning rate, and the step at which training ends.

use serde::{Deserialize, Serialize};

/// From the step `at`, the rate falls straight to nothing at `end`, which is sooner than it would have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub at: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub struct Schedule<'a> {
    pub peak_rate: f64,
    /// The share of `steps` over which the rate rises.
    pub warmup: f64,
    /// As planned.
    pub steps: usize,
    /// In order.
    pub cuts: &'a [Cut],
}

impl Schedule<'_> {
    pub fn end(&self) -> usize {
        self.cuts.last().map_or(self.steps, |cut| cut.end)
    }

    pub fn warmup_steps(&self) -> usize {
        (self.warmup * self.steps as f64).ceil() as usize
    }

    /// A straight rise over the warm-up, then a straight fall. No step has a rate of zero.
    pub fn rate_at(&self, step: usize) -> f64 {
        if let Some((Cut { at, end }, cuts)) = self.cuts.split_last() {
            let earlier = Self { cuts, ..*self };
            let share = if step < *at { 1.0 } else { (end - step) as f64 / (end - at) as f64 };
            return earlier.rate_at(step.min(*at)) * share;
        }
        let warmup = self.warmup_steps();
        let share = if step < warmup {
            (step + 1) as f64 / warmup as f64
        } else {
            (self.steps - step) as f64 / (self.steps - warmup) as f64
        };
        self.peak_rate * share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(cuts: &[Cut]) -> Vec<f64> {
        let schedule = Schedule { peak_rate: 8.0, warmup: 0.2, steps: 10, cuts };
        (0..schedule.end()).map(|step| schedule.rate_at(step)).collect()
    }

    #[test]
    fn the_rate_rises_and_falls_and_a_cut_takes_it_down_sooner() {
        assert_eq!(rates(&[]), [4.0, 8.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0]);
        assert_eq!(rates(&[Cut { at: 4, end: 8 }]), [4.0, 8.0, 8.0, 7.0, 6.0, 4.5, 3.0, 1.5]);
        let twice = [Cut { at: 4, end: 8 }, Cut { at: 5, end: 7 }];
        assert_eq!(rates(&twice), [4.0, 8.0, 8.0, 7.0, 6.0, 4.5, 2.25]);
    }
}
