//! How unlike the training rows a text is. A score cannot tell: it only compares the labels with each other.
//!
//! Two signs are added, each in standard deviations of held-out rows: the share of the text's words that training
//! never saw, at all or with the given label; and how little the best label's logit stands out from the mean.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ndarray::Array1;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::head::interface::TaskHead;
use crate::prediction::Prediction;
use crate::row::{Answer, Row};
use crate::text::words::{hash, words};

/// Of a longer text, the start is measured.
const MOST_BYTES: usize = 4000;
/// The commonest are kept.
const MOST_ENTRIES: usize = 100_000;
const BYTES_AN_ENTRY: usize = 1;
const PROBES: u64 = 5;
const QUANTILES: usize = 100;
/// Held-out rows may be all alike, which must not make the least difference from them infinitely odd.
const LEAST_DEVIATIONS: [f64; 2] = [0.05, 0.5];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Novelty {
    /// A Bloom filter of the training rows' words, alone and with their rows' labels.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    seen: Vec<u8>,
    /// Of each sign, on held-out rows.
    deviations: [f64; 2],
    /// Of the signs' sum on those rows, in order.
    quantiles: Vec<f64>,
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    BASE64_STANDARD.encode(bytes).serialize(serializer)
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

/// The hash of each word, and of each word with the label if there is one. All numbers are one word.
fn entries(text: &str, answer: Option<&Answer>) -> Vec<u64> {
    let text = text[..text.floor_char_boundary(MOST_BYTES)].to_lowercase();
    let mut entries = Vec::new();
    for word in words(&text).map(|range| &text[range]).filter(|word| word.contains(char::is_alphanumeric)) {
        let word = if word.contains(char::is_alphabetic) { word } else { "0" };
        entries.push(hash(&[word]));
        if let Some(label) = answer.and_then(Answer::label) {
            entries.push(hash(&[word, label]));
        }
    }
    entries
}

impl Novelty {
    pub const FILE: &str = "novelty.json";

    /// `predictions` are for `held_out`, by a model that was trained on `train` alone.
    pub fn fit(head: &dyn TaskHead, train: &[Row], held_out: &[Row], predictions: &[Prediction]) -> Self {
        let mut counts: HashMap<u64, usize> = HashMap::new();
        for entry in train.iter().flat_map(|row| entries(&head.cleaned(&row.text), Some(&row.answer))) {
            *counts.entry(entry).or_default() += 1;
        }
        let mut commonest: Vec<(usize, u64)> =
            counts.into_iter().map(|(entry, count)| (count, entry)).collect();
        commonest.sort_unstable_by(|a, b| b.cmp(a));
        commonest.truncate(MOST_ENTRIES);
        let seen = vec![0; (BYTES_AN_ENTRY * commonest.len()).max(1024)];
        let mut novelty = Self { seen, deviations: LEAST_DEVIATIONS, quantiles: Vec::new() };
        novelty.insert(commonest.into_iter().map(|(_, entry)| entry));

        let answered = held_out.iter().zip(predictions).filter(|(_, prediction)| prediction.answer.is_some());
        let signs: Vec<[f64; 2]> =
            answered.map(|(row, prediction)| novelty.signs(&head.cleaned(&row.text), prediction)).collect();
        for (sign, deviation) in novelty.deviations.iter_mut().enumerate().filter(|_| !signs.is_empty()) {
            *deviation = deviation.max(Array1::from_iter(signs.iter().map(|both| both[sign])).std(0.0));
        }
        let mut sums: Vec<f64> = signs.into_iter().map(|signs| novelty.sum(signs)).collect();
        sums.sort_by(f64::total_cmp);
        let count = sums.len().min(QUANTILES - 1);
        novelty.quantiles = (1..=count).map(|rank| sums[rank * sums.len() / (count + 1)]).collect();
        novelty
    }

    /// For a model whose logits are divided by this.
    pub fn with_temperature(mut self, temperature: f64) -> Self {
        self.deviations[1] /= temperature;
        self
    }

    /// For rows that were trained on after it was fitted.
    pub fn add(&mut self, head: &dyn TaskHead, rows: &[Row]) {
        self.insert(rows.iter().flat_map(|row| entries(&head.cleaned(&row.text), Some(&row.answer))));
    }

    /// Each a byte of the filter, and a bit of that.
    fn probes(&self, entry: u64) -> impl Iterator<Item = (usize, u8)> + use<> {
        let bits = 8 * self.seen.len().max(1) as u64;
        let bit = move |probe: u64| ((entry & 0xffff_ffff) + probe * (entry >> 32 | 1)) % bits;
        (0..PROBES).map(bit).map(|bit| ((bit / 8) as usize, 1 << (bit % 8)))
    }

    fn insert(&mut self, entries: impl Iterator<Item = u64>) {
        for entry in entries {
            for (byte, mask) in self.probes(entry) {
                self.seen[byte] |= mask;
            }
        }
    }

    fn has_seen(&self, entry: u64) -> bool {
        self.probes(entry).all(|(byte, mask)| self.seen.get(byte).is_some_and(|bits| bits & mask != 0))
    }

    fn signs(&self, text: &str, prediction: &Prediction) -> [f64; 2] {
        let entries = entries(text, prediction.answer.as_ref());
        let unseen = entries.iter().filter(|entry| !self.has_seen(**entry)).count();
        let unseen = if entries.is_empty() { 1.0 } else { unseen as f64 / entries.len() as f64 };
        let (Some(Answer::Label(_)), [(_, logits)]) = (&prediction.answer, prediction.logits.as_slice())
        else {
            return [unseen, 0.0];
        };
        let mean = logits.iter().sum::<f32>() / logits.len() as f32;
        [unseen, f64::from(mean - logits.iter().copied().fold(f32::MIN, f32::max))]
    }

    fn sum(&self, signs: [f64; 2]) -> f64 {
        signs[0] / self.deviations[0] + signs[1] / self.deviations[1]
    }

    /// The share of held-out rows that were more like the training rows. Past the last of them it nears 1.
    pub fn of(&self, text: &str, prediction: &Prediction) -> f64 {
        let sum = self.sum(self.signs(text, prediction));
        let below = self.quantiles.partition_point(|quantile| *quantile < sum);
        let within = match (below.checked_sub(1).map(|at| self.quantiles[at]), self.quantiles.get(below)) {
            (Some(lower), Some(upper)) => (sum - lower) / (upper - lower),
            (Some(last), None) => (sum - last) / (sum - last + 1.0),
            (None, _) => 0.0,
        };
        ((below as f64 + within) / (self.quantiles.len() + 1) as f64 * 1e5).round() / 1e5
    }
}
