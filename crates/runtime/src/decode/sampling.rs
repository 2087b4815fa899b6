//! The OpenAI interface's sampling settings. The sampler only changes logits, so the answer is still held to the
//! constraint.

use rand::{Rng, RngExt};

/// Taken from the logit of a token that is cut off. It stays finite, for a constraint that allows nothing else.
const CUT_OFF: f32 = 1e4;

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
pub(crate) fn log_sum_exp(logits: &[f32]) -> f32 {
    let largest = logits.iter().copied().fold(f32::MIN, f32::max);
    largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f32>().ln()
}

impl Sampling {
    /// Afterwards the largest of any set of logits is a sample from that set (the Gumbel trick).
    pub(crate) fn apply(&self, logits: &mut [f32], written: &[u32], random: &mut dyn Rng) {
        self.penalize_repeats(logits, written);
        if self.temperature < 1e-3 {
            return;
        }
        for logit in logits.iter_mut() {
            *logit /= self.temperature;
        }
        let log_total = log_sum_exp(logits);
        let probabilities: Vec<f32> = logits.iter().map(|logit| (logit - log_total).exp()).collect();
        let mut ranked: Vec<usize> = (0..logits.len()).collect();
        ranked.sort_by(|a, b| logits[*b].total_cmp(&logits[*a]));
        let mut cumulative = 0.0;
        for (rank, &id) in ranked.iter().enumerate() {
            let in_top_k = self.top_k == 0 || rank < self.top_k;
            let in_top_p = cumulative < self.top_p || self.top_p >= 1.0;
            let reaches_min_p = probabilities[id] >= self.min_p * probabilities[ranked[0]];
            let kept = rank == 0 || (in_top_k && in_top_p && reaches_min_p);
            let cut = if kept { 0.0 } else { CUT_OFF };
            let uniform: f32 = random.random_range(f32::EPSILON..1.0);
            let noise = (-uniform.ln()).ln();
            logits[id] -= noise + cut;
            cumulative += probabilities[id];
        }
    }

    /// The repetition and presence penalties count once for a token, and the frequency penalty each time.
    fn penalize_repeats(&self, logits: &mut [f32], written: &[u32]) {
        for (at, id) in written.iter().enumerate() {
            let logit = &mut logits[*id as usize];
            if !written[..at].contains(id) {
                if *logit > 0.0 {
                    *logit /= self.repetition_penalty;
                } else {
                    *logit *= self.repetition_penalty;
                }
                *logit -= self.presence_penalty;
            }
            *logit -= self.frequency_penalty;
        }
    }

    /// How much of `text` comes before any stop string, and whether there is one. While more may follow, an end
    /// that could grow into one is held back.
    pub(crate) fn before_stop(&self, text: &str, whole: bool) -> (usize, bool) {
        let stops = || self.stop.iter().map(String::as_str).filter(|stop| !stop.is_empty());
        if let Some(at) = stops().filter_map(|stop| text.find(stop)).min() {
            return (at, true);
        }
        if !whole {
            for (at, _) in text.char_indices() {
                if stops().any(|stop| stop.starts_with(&text[at..])) {
                    return (at, false);
                }
            }
        }
        (text.len(), false)
    }
}

#[cfg(test)]
impl Sampling {
    pub fn sample() -> Self {
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            stop: vec!["\"}".into()],
            max_tokens: 9,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    /// How often in ten each of three tokens wins, whose probabilities are 0.6, 0.3 and 0.1.
    fn tenths(sampling: Sampling, written: &[u32]) -> [u32; 3] {
        let mut random = StdRng::seed_from_u64(0);
        // Half a tenth to start with, so that the division rounds to the nearest.
        let mut wins = [500; 3];
        for _ in 0..10_000 {
            let mut logits = [6.0_f32.ln(), 3.0_f32.ln(), 0.0];
            sampling.apply(&mut logits, written, &mut random);
            let winner = (0..3_usize).max_by(|a, b| logits[*a].total_cmp(&logits[*b])).unwrap();
            wins[winner] += 1;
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
        let sampling = Sampling::sample();
        assert_eq!(sampling.before_stop("a\"", false), (1, false));
        assert_eq!(sampling.before_stop("a\"", true), (2, false));
        assert_eq!(sampling.before_stop("a\"}b", false), (1, true));
    }
}
