//! Which texts are most worth labelling: each in turn is the one nearest to the most uncertainty that no labelled or
//! picked text is near yet (uncertainty herding, Bae et al. 2025).

use std::collections::BinaryHeap;

use ndarray::{ArrayView1, Axis, s};
use toolkit_runtime::kernels::Matrix;

use super::logistic::{self, Labelled, best, softmax};
use super::neighbours::nearest;

const C: f32 = 100.0;
/// The texts whose cosines with all labelled ones are in memory at a time.
const TOGETHER: usize = 256;

pub struct Pick {
    /// Its place in the pool.
    pub text: usize,
    /// The likeliest class, if there are any.
    pub guess: Option<usize>,
}

/// What is known of a task. `vectors` are those of its labelled texts and then of its labels' names.
pub struct Known<'a> {
    pub vectors: &'a Matrix,
    pub texts: usize,
    /// Empty unless each row has one label.
    pub labelled: &'a [Labelled],
    pub classes: usize,
}

/// The first pick is the most valuable.
pub fn pick(pool: &Matrix, known: &Known, count: usize) -> Vec<Pick> {
    let probabilities = (known.classes > 1).then(|| {
        let weights = logistic::fit(known.vectors, known.labelled, known.classes, C);
        softmax(logistic::logits(pool, &weights))
    });
    let uncertainty: Vec<f32> = match &probabilities {
        Some(probabilities) => probabilities.rows().into_iter().map(|row| 1.0 - margin(row)).collect(),
        None => vec![1.0; pool.nrows()],
    };
    let mut covered = vec![0.0; pool.nrows()];
    if known.texts > 0 {
        let labelled = known.vectors.slice(s![..known.texts, ..]).to_owned();
        for (vectors, covered) in pool.axis_chunks_iter(Axis(0), TOGETHER).zip(covered.chunks_mut(TOGETHER)) {
            for (cosines, covered) in
                logistic::logits(&vectors.to_owned(), &labelled).rows().into_iter().zip(covered)
            {
                *covered = closeness(best(cosines).1);
            }
        }
    }
    let mut reach = nearest(pool);
    for (own, others) in reach.iter_mut().enumerate() {
        others.push((own, 1.0));
    }

    // A gain only ever falls, so one that is still the highest when it is worked out again needs no rival's.
    // Floats from 0 up are in the order of their bits.
    let gain = |text: usize, covered: &[f32]| {
        let added = |(other, cosine): &(usize, f32)| {
            uncertainty[*other] * (closeness(*cosine) - covered[*other]).max(0.0)
        };
        reach[text].iter().map(added).sum::<f32>().abs().to_bits()
    };
    let mut waiting: BinaryHeap<(u32, usize)> =
        (0..pool.nrows()).map(|text| (gain(text, &covered), text)).collect();
    let mut picks = Vec::new();
    while picks.len() < count
        && let Some((_, text)) = waiting.pop()
    {
        let now = gain(text, &covered);
        if waiting.peek().is_some_and(|(rival, _)| *rival > now) {
            waiting.push((now, text));
            continue;
        }
        for (other, cosine) in &reach[text] {
            covered[*other] = covered[*other].max(closeness(*cosine));
        }
        picks.push(Pick { text, guess: probabilities.as_ref().map(|all| best(all.row(text)).0) });
    }
    picks
}

/// A Gaussian kernel between two vectors of length 1.
fn closeness(cosine: f32) -> f32 {
    (2.0 * (cosine - 1.0)).exp()
}

/// The best probability less the next.
fn margin(probabilities: ArrayView1<f32>) -> f32 {
    let (first, highest) = best(probabilities);
    let others = probabilities.iter().enumerate().filter(|(class, _)| *class != first);
    highest - others.map(|(_, probability)| *probability).fold(0.0, f32::max)
}
