use std::collections::BTreeSet;

use ndarray::array;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::row::{Answer, Line, Row};

use super::embedding::unit;
use super::logistic::{self, Labelled};
use super::suggest::{Known, pick};
use super::{audit, folds};

/// Row `n` lies near axis `n % count`.
pub fn clusters(rows: usize, count: usize, noise: f32) -> Matrix {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let near = |(row, axis)| f32::from(row % count == axis) + noise * random.random_range(-1.0..1.0);
    unit(Matrix::from_shape_fn((rows, 32), near))
}

pub fn row(number: usize, class: usize) -> Row {
    Row::new(Line::Number(number), format!("text {number}"), Answer::Label(class.to_string()))
}

#[test]
fn logistic_regression_finds_the_weights_at_which_the_penalty_balances_the_loss() {
    // Two rows, each on an axis of its own: the weight w solves w = c x (1 - sigmoid(2w)).
    let weights =
        logistic::fit(&array![[1.0, 0.0], [0.0, 1.0]], &[Labelled::new(0, 0), Labelled::new(1, 1)], 2, 10.0);
    let own = weights[(0, 0)];
    assert!((own - 10.0 / (1.0 + (2.0 * own).exp())).abs() < 0.02, "{weights}");
    assert!((own + weights[(1, 0)]).abs() < 1e-4, "{weights}");
}

#[test]
fn folds_share_out_each_label_and_keep_copies_together() {
    let mut rows: Vec<Row> = (0..15).map(|number| row(number, number % 3)).collect();
    rows.push(Row { text: "TEXT  4".into(), ..row(15, 0) });
    let folds = folds::assign(&rows);
    assert_eq!(folds[15], folds[4]);
    assert_eq!(folds[2..15].iter().step_by(3).collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn an_audit_puts_the_flipped_labels_first_though_one_label_is_far_commoner() {
    let kept: Vec<usize> = (0..600).filter(|number| number % 3 == 0 || *number < 90).collect();
    let flipped = [4, 9, 20];
    let rows: Vec<Row> = kept.iter().map(|n| row(*n, (n + usize::from(flipped.contains(n))) % 3)).collect();
    let findings = audit::by_embeddings(&rows, &clusters(600, 3, 0.2).select(ndarray::Axis(0), &kept));
    assert_eq!(findings[..3].iter().map(|one| kept[one.row]).collect::<BTreeSet<_>>(), flipped.into());
    for finding in &findings[..3] {
        assert_eq!(finding.suggested, Answer::Label((kept[finding.row] % 3).to_string()));
    }
}

#[test]
fn suggestions_go_to_each_cluster_that_has_no_label_yet() {
    let pool = clusters(66, 6, 0.05);
    let vectors = clusters(2, 6, 0.05);
    let labelled = [Labelled::new(0, 0), Labelled::new(1, 1)];
    let picks = pick(&pool, &Known { vectors: &vectors, texts: 2, labelled: &labelled, classes: 2 }, 4);
    assert_eq!(picks.iter().map(|pick| pick.text % 6).collect::<BTreeSet<_>>(), [2, 3, 4, 5].into());
}
