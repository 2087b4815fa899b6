//! A linear SVM for each class against the rest, with the squared hinge loss and C = 1. It is fitted by coordinate
//! descent on the dual (Hsieh et al. 2008).

use std::collections::BTreeSet;

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rayon::prelude::*;

use super::ngrams::{Vector, WIDTH};

/// 1 / 2C, which the squared loss adds to the dual's diagonal.
const RIDGE: f32 = 0.5;
const PASSES: usize = 12;
/// Between passes over all rows, only those that hold up the margin are visited.
const WHOLE_PASS_EVERY: usize = 4;

pub struct Svm {
    /// For each feature, the classes that it has a weight for.
    weights: Vec<Vec<(u32, f32)>>,
    biases: Vec<f32>,
}

impl Svm {
    /// `members` has, for each class, the vectors that belong to it.
    pub fn fit(vectors: &[Vector], members: &[BTreeSet<usize>]) -> Self {
        let fitted: Vec<(Vector, f32)> =
            members.par_iter().map(|members| fit_class(vectors, members)).collect();
        let mut svm = Self { weights: vec![Vec::new(); WIDTH], biases: Vec::new() };
        for (class, (weights, bias)) in (0..).zip(fitted) {
            for (feature, weight) in weights {
                svm.weights[feature as usize].push((class, weight));
            }
            svm.biases.push(bias);
        }
        svm
    }

    /// Above zero, a class is more likely than not.
    pub fn margins(&self, vector: &Vector) -> Vec<f32> {
        let mut margins = self.biases.clone();
        for (feature, value) in vector {
            for (class, weight) in &self.weights[*feature as usize] {
                margins[*class as usize] += weight * value;
            }
        }
        margins
    }
}

fn fit_class(vectors: &[Vector], members: &BTreeSet<usize>) -> (Vector, f32) {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut weights = vec![0.0_f32; WIDTH];
    let mut bias = 0.0;
    let mut duals = vec![0.0_f32; vectors.len()];
    for pass in 0..PASSES {
        let mut order: Vec<usize> =
            (0..vectors.len()).filter(|row| pass % WHOLE_PASS_EVERY == 0 || duals[*row] > 0.0).collect();
        order.shuffle(&mut random);
        for row in order {
            let sign = if members.contains(&row) { 1.0 } else { -1.0 };
            let vector = &vectors[row];
            let margin = bias + vector.iter().map(|(at, value)| weights[*at as usize] * value).sum::<f32>();
            let gradient = sign * margin - 1.0 + RIDGE * duals[row];
            // A vector's squared length is 1, and so is that of the bias's feature.
            let change = (-gradient / (2.0 + RIDGE)).max(-duals[row]);
            if change != 0.0 {
                duals[row] += change;
                bias += sign * change;
                for (at, value) in vector {
                    weights[*at as usize] += sign * change * value;
                }
            }
        }
    }
    ((0..).zip(weights).filter(|(_, weight)| weight.abs() > 1e-3).collect(), bias)
}
