//! Which rows are likely mislabelled, by predictions that never saw them.

use std::collections::BTreeSet;

use ndarray::Axis;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::{Answer, Row};
use toolkit_runtime::score::metrics::counts;

use super::folds::{self, FOLDS};
use super::logistic::{self, Labelled, best, evened, softmax};
use crate::baseline;

/// A strong penalty, so that the wrong labels are not learnt.
const C: f32 = 10.0;
/// Makes up for how unsure that leaves the probabilities.
const SHARPNESS: f32 = 1.5;

pub struct Finding {
    /// Its place among the rows.
    pub row: usize,
    pub suggested: Answer,
    /// From 0, where the prediction bears the row's answer out, to 1.
    pub doubt: f64,
}

/// For rows of one label each, with a vector for each. The most doubtful come first.
pub fn by_embeddings(rows: &[Row], vectors: &Matrix) -> Vec<Finding> {
    let label =
        |row: &'_ Row| row.answer.items().first().map(|(label, _)| (*label).to_owned()).unwrap_or_default();
    let labels: Vec<String> = rows.iter().map(label).collect::<BTreeSet<_>>().into_iter().collect();
    let classes: Vec<usize> =
        rows.iter().map(|row| labels.binary_search(&label(row)).unwrap_or_default()).collect();
    let mut sizes = vec![0.0; labels.len()];
    for class in &classes {
        sizes[*class] += 1.0;
    }
    // A labeller's mistakes gather in the labels that it overuses, so no label may win by its size.
    let balanced = |row: usize| {
        let class = classes[row];
        Labelled { row, class, weight: rows.len() as f32 / labels.len() as f32 / sizes[class] }
    };
    let folds = folds::assign(rows);
    let mut logits = Matrix::zeros((rows.len(), labels.len()));
    for fold in 0..FOLDS {
        let (held_out, known): (Vec<usize>, Vec<usize>) =
            (0..rows.len()).partition(|row| folds[*row] == fold);
        let known: Vec<Labelled> = known.into_iter().map(balanced).collect();
        let weights = logistic::fit(vectors, &known, labels.len(), C);
        let found = logistic::logits(&vectors.select(Axis(0), &held_out), &weights);
        for (row, found) in held_out.into_iter().zip(found.rows()) {
            logits.row_mut(row).assign(&found);
        }
    }
    let probabilities = evened(softmax(logits * SHARPNESS), 1.0);
    ranked(probabilities.rows().into_iter().enumerate().map(|(row, own)| Finding {
        row,
        suggested: Answer::Label(labels[best(own).0].clone()),
        doubt: 1.0 - f64::from(own[classes[row]]),
    }))
}

/// For any rows, by how far the baseline's answer is from each one's own.
pub fn by_baseline(rows: &[Row]) -> Vec<Finding> {
    let folds = folds::assign(rows);
    let mut predictions = vec![Prediction::default(); rows.len()];
    for fold in 0..FOLDS {
        let (held_out, known): (Vec<usize>, Vec<usize>) =
            (0..rows.len()).partition(|row| folds[*row] == fold);
        let select = |places: &[usize]| places.iter().map(|row| rows[*row].clone()).collect::<Vec<_>>();
        let found = baseline::predict(&select(&known), &[&select(&held_out)]).concat();
        for (row, prediction) in held_out.into_iter().zip(found) {
            predictions[row] = prediction;
        }
    }
    let counted = counts(rows, &predictions).into_iter().zip(predictions).enumerate();
    ranked(counted.map(|(row, (counts, prediction))| {
        // The baseline often misses what is rare, but seldom makes something up.
        let wrong = counts.fp as f64 + 0.5 * counts.fn_ as f64;
        let suggested = prediction.answer.unwrap_or_else(|| rows[row].answer.clone());
        Finding { row, suggested, doubt: wrong / (wrong + counts.tp as f64 + 1.0) }
    }))
}

fn ranked(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = findings.collect();
    findings.sort_by(|a, b| b.doubt.total_cmp(&a.doubt));
    findings
}
