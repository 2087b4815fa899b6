//! A text as a sparse vector: TF-IDF over hashed words, pairs of words, and runs of 2 to 5 characters.

use std::borrow::Cow;

use rayon::prelude::*;
use toolkit_runtime::text::words::{hash, words};

pub const WIDTH: usize = 1 << 19;
/// Of a longer text, the start is read.
pub const MOST_BYTES: usize = 20_000;

/// Each feature that is not zero, in order, with its value.
pub type Vector = Vec<(u32, f32)>;

pub struct TfIdf {
    /// Zero for a feature that no training text has.
    weights: Vec<f32>,
}

impl TfIdf {
    /// With the texts' own vectors.
    pub fn fit(texts: &[Cow<str>]) -> (Self, Vec<Vector>) {
        let counted: Vec<Vector> = texts.par_iter().map(|text| term_frequencies(text)).collect();
        let mut weights = vec![0.0_f32; WIDTH];
        for (feature, _) in counted.iter().flatten() {
            weights[*feature as usize] += 1.0;
        }
        for weight in weights.iter_mut().filter(|weight| **weight > 0.0) {
            *weight = 1.0 + ((1.0 + texts.len() as f32) / (1.0 + *weight)).ln();
        }
        let fitted = Self { weights };
        let vectors = counted.into_par_iter().map(|vector| fitted.weighted(vector)).collect();
        (fitted, vectors)
    }

    pub fn vector(&self, text: &str) -> Vector {
        self.weighted(term_frequencies(text))
    }

    /// The words' half and the characters' half each get the same length, and the whole a length of 1.
    fn weighted(&self, mut vector: Vector) -> Vector {
        vector.retain_mut(|(feature, value)| {
            *value *= self.weights[*feature as usize];
            *value > 0.0
        });
        let boundary = vector.partition_point(|(feature, _)| (*feature as usize) < WIDTH / 2);
        let halves: [&mut [_]; 2] = vector.split_at_mut(boundary).into();
        for half in halves {
            let length = (2.0 * half.iter().map(|(_, value)| value * value).sum::<f32>()).sqrt();
            for (_, value) in half {
                *value /= length;
            }
        }
        vector
    }
}

/// One plus the logarithm of each count.
fn term_frequencies(text: &str) -> Vector {
    let text = text[..text.floor_char_boundary(MOST_BYTES)].to_lowercase();
    let in_half =
        |half: usize, parts: &[&str]| (half * WIDTH / 2 + hash(parts) as usize % (WIDTH / 2)) as u32;
    let all: Vec<&str> = words(&text).map(|range| &text[range]).collect();
    let mut features: Vec<u32> = all.windows(1).chain(all.windows(2)).map(|gram| in_half(0, gram)).collect();
    for chunk in text.split_whitespace() {
        let padded = format!(" {chunk} ");
        let edges: Vec<usize> = padded.char_indices().map(|(at, _)| at).chain([padded.len()]).collect();
        for length in 2..=5 {
            features.extend(edges.windows(length + 1).map(|run| in_half(1, &[&padded[run[0]..run[length]]])));
        }
    }
    features.sort_unstable();
    features.chunk_by(|a, b| a == b).map(|same| (same[0], 1.0 + (same.len() as f32).ln())).collect()
}
