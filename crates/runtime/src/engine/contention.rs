//! How many threads llama.cpp gets. Its threads spin while they wait for each other, and that cannot be turned off.
//! Where other work holds the cores, each wait lasts a whole time slice, and one thread is many times faster than two.

use std::time::{Duration, Instant};

/// No pass is this slow unless it is large, or its threads have had to wait for a core.
const SLOW_PASS: Duration = Duration::from_millis(15);
/// What a pass costs beside its tokens, in tokens.
const PASS_TOKENS: usize = 16;
/// How long a finding stands. It doubles each time that it is confirmed.
const FIRST_HOLD: Duration = Duration::from_secs(10);
const LONGEST_HOLD: Duration = Duration::from_secs(600);

pub struct Contention {
    most: usize,
    state: State,
    hold: Duration,
    /// Of the sequence that is under way.
    passes: u32,
    tokens: usize,
    took: Duration,
}

#[derive(Clone, Copy)]
enum State {
    /// A slow pass is not looked into before `trusted_until`.
    Parallel {
        trusted_until: Instant,
    },
    /// One sequence on one thread, against the seconds a token that the last took on all.
    Trial {
        parallel_cost: f64,
    },
    Single {
        until: Instant,
    },
}

impl Contention {
    pub fn new(most: usize, now: Instant) -> Self {
        let state = State::Parallel { trusted_until: now };
        Self { most, state, hold: FIRST_HOLD, passes: 0, tokens: 0, took: Duration::ZERO }
    }

    pub fn count_pass(&mut self, tokens: usize, took: Duration) {
        self.passes += 1;
        self.tokens += tokens + PASS_TOKENS;
        self.took += took;
    }

    /// For the next sequence, going by the last.
    pub fn threads(&mut self, now: Instant) -> usize {
        if self.passes > 0 && self.most > 1 {
            self.state = self.next_state(now);
        }
        self.passes = 0;
        self.tokens = 0;
        self.took = Duration::ZERO;
        if matches!(self.state, State::Parallel { .. }) { self.most } else { 1 }
    }

    fn next_state(&mut self, now: Instant) -> State {
        let cost = self.took.as_secs_f64() / self.tokens as f64;
        match self.state {
            State::Parallel { trusted_until }
                if now >= trusted_until && self.took > SLOW_PASS * self.passes =>
            {
                State::Trial { parallel_cost: cost }
            }
            State::Trial { parallel_cost } if cost < 0.7 * parallel_cost => {
                let until = now + self.hold;
                self.hold = LONGEST_HOLD.min(2 * self.hold);
                State::Single { until }
            }
            State::Trial { .. } => {
                self.hold = FIRST_HOLD;
                State::Parallel { trusted_until: now + FIRST_HOLD }
            }
            State::Single { until } if now >= until => State::Parallel { trusted_until: now },
            unchanged => unchanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute of requests that ran on one thread, and how many were answered.
    fn simulate(ms_on_one: u64, ms_on_four: u64) -> (f64, usize) {
        let began = Instant::now();
        let mut now = began;
        let mut contention = Contention::new(4, now);
        let mut used = Vec::new();
        while now - began < Duration::from_secs(60) {
            let threads = contention.threads(now);
            let took = Duration::from_millis(if threads == 1 { ms_on_one } else { ms_on_four });
            contention.count_pass(20, took);
            now += took;
            used.push(threads);
        }
        (used.iter().filter(|threads| **threads == 1).count() as f64 / used.len() as f64, used.len())
    }

    #[test]
    fn threads_are_given_up_only_where_they_slow_a_pass_down() {
        assert_eq!(simulate(8, 4).0, 0.0);
        assert!(simulate(300, 100).0 < 0.02);
        let (share, answered) = simulate(5, 400);
        assert!(share > 0.99 && answered > 11_000, "{share} of {answered}");
    }
}
