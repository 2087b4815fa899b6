//! The OpenAI interface's sampling settings. The sampler only changes logits, so the answer is still held to the
//! constraint.

use rand::prelude::*;

#[derive(Clone)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps all.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub repetition_penalty: f32,
    pub stop: Vec<String>,
    pub max_tokens: usize,
}

/// The logarithm of the sum of the exponentials, which turns a logit into a log-probability.
pub(super) fn log_total(logits: &[f32]) -> f32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln()
}

impl Sampling {
    /// Afterwards the largest of any set of logits is a sample from that set (the Gumbel trick).
    pub(super) fn apply(&self, logits: &mut [f32], written: &[u32], random: &mut impl Rng) {
        /// What is cut off stays finite, for a constraint that allows nothing else.
        const CUT_OFF: f32 = 1e4;
        for (at, id) in written.iter().enumerate() {
            let logit = &mut logits[*id as usize];
            if !written[..at].contains(id) {
                *logit = if *logit > 0.0 {
                    *logit / self.repetition_penalty
                } else {
                    *logit * self.repetition_penalty
                } - self.presence_penalty;
            }
            *logit -= self.frequency_penalty;
        }
        if self.temperature < 1e-3 {
            return;
        }
        logits.iter_mut().for_each(|logit| *logit /= self.temperature);
        let (total, mut ranked, mut before) = (log_total(logits), Vec::from_iter(0..logits.len()), 0.0);
        let shares: Vec<f32> = logits.iter().map(|logit| (logit - total).exp()).collect();
        ranked.sort_by(|a, b| logits[*b].total_cmp(&logits[*a]));
        for (rank, &id) in ranked.iter().enumerate() {
            let kept = (self.top_k == 0 || rank < self.top_k)
                && (before < self.top_p || self.top_p >= 1.0)
                && shares[id] >= self.min_p * shares[ranked[0]];
            logits[id] -= (-random.random_range(f32::EPSILON..1.0).ln()).ln()
                + if kept || rank == 0 { 0.0 } else { CUT_OFF };
            before += shares[id];
        }
    }

    /// How much of `text` comes before any stop string, and whether there is one. While more may follow, an end
    /// that could grow into one is held back.
    pub(super) fn before_stop(&self, text: &str, whole: bool) -> (usize, bool) {
        let stops = || self.stop.iter().filter(|stop| !stop.is_empty());
        let begun = text
            .char_indices()
            .map(|(at, _)| at)
            .find(|at| !whole && stops().any(|stop| stop.starts_with(&text[*at..])));
        stops()
            .filter_map(|stop| text.find(stop))
            .min()
            .map_or((begun.unwrap_or(text.len()), false), |at| (at, true))
    }
}

#[cfg(test)]
impl Sampling {
    pub fn sample() -> Self {
        let stop = vec!["\"}".into()];
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            stop,
            max_tokens: 9,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often in ten each of three tokens wins, whose probabilities are 0.6, 0.3 and 0.1.
    fn tenths(sampling: Sampling, written: &[u32]) -> [u32; 3] {
        let (mut random, mut wins) = (StdRng::seed_from_u64(0), [500; 3]);
        for _ in 0..10_000 {
            let mut logits = [6.0_f32.ln(), 3.0_f32.ln(), 0.0];
            sampling.apply(&mut logits, written, &mut random);
            wins[(0..3).max_by(|a, b| logits[*a].total_cmp(&logits[*b])).unwrap()] += 1;
        }
        wins.map(|wins| wins / 1000)
    }

    #[test]
    fn each_setting_changes_the_odds_as_it_should() {
        assert_eq!(tenths(Sampling::sample(), &[]), [6, 3, 1]);
        for cut in [
            Sampling { top_k: 2, ..Sampling::sample() },
            Sampling { top_p: 0.8, ..Sampling::sample() },
            Sampling { min_p: 0.2, ..Sampling::sample() },
        ] {
            assert_eq!(tenths(cut, &[]), [7, 3, 0]);
        }
        let greedy = || Sampling { temperature: 0.0, ..Sampling::sample() };
        assert_eq!(tenths(Sampling { presence_penalty: 0.5, ..greedy() }, &[0, 0]), [10, 0, 0]);
        assert_eq!(tenths(Sampling { frequency_penalty: 0.5, ..greedy() }, &[0, 0]), [0, 10, 0]);
        assert_eq!(tenths(Sampling { repetition_penalty: 2.0, ..greedy() }, &[0]), [0, 10, 0]);
    }

    #[test]
    fn the_start_of_a_stop_string_is_held_back() {
        let found = [("a\"", false), ("a\"", true), ("a\"}b", false)]
            .map(|(text, whole)| Sampling::sample().before_stop(text, whole));
        assert_eq!(found, [(1, false), (2, false), (1, true)]);
    }
}
