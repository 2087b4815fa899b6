//! Labels for unlabelled texts, from the labelled ones near them.

use ndarray::{Axis, s};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;

use crate::frozen::embedding::unit;
use crate::frozen::logistic::{self, Labelled, evened, shares, softmax};
use crate::frozen::neighbours::Graph;

/// The shares of a text's label that may come from its neighbours.
pub const REACHES: [f32; 3] = [0.5, 0.8, 0.9];
/// Logistic regression on few rows is less sure than it is right.
const SHARPNESS: f32 = 1.5;
/// What a labelled text counts for, against a predicted one.
const LABELLED_WEIGHT: f32 = 3.0;

/// What a classifier with these `weights` makes of each of `texts`, but for those that are `known`.
pub fn seeds(texts: &Matrix, weights: &Matrix, known: &[Labelled]) -> Matrix {
    let mut seeds = softmax(logistic::logits(texts, weights) * SHARPNESS);
    pin(&mut seeds, known);
    seeds
}

/// Names are not among the texts, and are passed over.
fn pin(seeds: &mut Matrix, known: &[Labelled]) {
    let texts = seeds.nrows();
    for one in known.iter().filter(|one| one.row < texts) {
        seeds.row_mut(one.row).fill(0.0);
        seeds[(one.row, one.class)] = LABELLED_WEIGHT;
    }
}

/// Each text's probabilities where there is little but names: a label moves, in rounds, from its name to the middle of
/// the texts that it has gathered. The texts are the first `count` of `vectors`.
pub fn from_names(
    vectors: &Matrix,
    count: usize,
    graph: &Graph,
    known: &[Labelled],
    classes: usize,
) -> Matrix {
    const ROUNDS: usize = 3;
    const NAME_WEIGHT: f32 = 10.0;
    const MIDDLE_WEIGHT: f32 = 15.0;
    let texts = vectors.slice(s![..count, ..]).to_owned();
    let mut names = Matrix::zeros((classes, vectors.ncols()));
    for one in known {
        names.row_mut(one.class).scaled_add(1.0, &vectors.index_axis(Axis(0), one.row));
    }
    let by_name = logistic::logits(&texts, &unit(names)) * NAME_WEIGHT;
    let spread = |logits: Matrix| {
        // A broad name would take too many texts. Labels may be uneven too, so that is only half undone.
        let mut seeds = evened(softmax(logits), 0.5);
        pin(&mut seeds, known);
        graph.spread(&seeds, 0.8)
    };
    let mut probabilities = spread(&by_name * 2.0);
    for _ in 0..ROUNDS {
        let middles = unit(product(shares(probabilities.pow2()).t(), texts.view()));
        probabilities = spread(&by_name + logistic::logits(&texts, &middles) * MIDDLE_WEIGHT);
    }
    probabilities
}
