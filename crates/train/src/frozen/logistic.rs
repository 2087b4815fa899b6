//! Multinomial logistic regression with an L2 penalty and no bias, fitted by L-BFGS.

use std::collections::VecDeque;

use ndarray::{ArrayView1, Axis};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;

const ITERATIONS: usize = 40;
const REMEMBERED: usize = 5;

/// A vector of the embeddings, its class, and how much it counts.
#[derive(Clone, Copy)]
pub struct Labelled {
    pub row: usize,
    pub class: usize,
    pub weight: f32,
}

impl Labelled {
    pub fn new(row: usize, class: usize) -> Self {
        Self { row, class, weight: 1.0 }
    }
}

/// Gives [classes, width]. As in scikit-learn, a larger `c` is a weaker penalty.
pub fn fit(vectors: &Matrix, labelled: &[Labelled], classes: usize, c: f32) -> Matrix {
    let features = vectors.select(Axis(0), &labelled.iter().map(|one| one.row).collect::<Vec<_>>());
    let loss_and_gradient = |weights: &Matrix| {
        let mut errors = softmax(logits(&features, weights));
        let mut loss = f64::from(dot(weights, weights) / (2.0 * c));
        for (mut row, one) in errors.rows_mut().into_iter().zip(labelled) {
            loss -= f64::from(one.weight * row[one.class].max(1e-30).ln());
            row[one.class] -= 1.0;
            row *= one.weight;
        }
        (loss, product(errors.t(), features.view()) + weights / c)
    };
    minimize(Matrix::zeros((classes, vectors.ncols())), loss_and_gradient)
}

pub fn logits(vectors: &Matrix, weights: &Matrix) -> Matrix {
    product(vectors.view(), weights.t())
}

/// Of each row.
pub fn softmax(mut logits: Matrix) -> Matrix {
    for mut row in logits.rows_mut() {
        let largest = row.fold(f32::MIN, |a, b| a.max(*b));
        row.mapv_inplace(|logit| (logit - largest).exp());
    }
    shares(logits)
}

/// With each row summing to 1.
pub fn shares(mut weights: Matrix) -> Matrix {
    for mut row in weights.rows_mut() {
        row /= row.sum().max(1e-30);
    }
    weights
}

/// Divides each class's probabilities by a `power` of their sum, so that a class that takes too many rows yields.
pub fn evened(probabilities: Matrix, power: f32) -> Matrix {
    let divisors = probabilities.sum_axis(Axis(0)).mapv(|sum| sum.max(1e-6).powf(power));
    shares(probabilities / divisors)
}

/// The class with the highest value, and that value.
pub fn best(row: ArrayView1<f32>) -> (usize, f32) {
    row.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

fn dot(a: &Matrix, b: &Matrix) -> f32 {
    a.flatten().dot(&b.flatten())
}

/// A step that was taken, and how the gradient changed over it.
struct Change {
    step: Matrix,
    gradient: Matrix,
    curvature: f32,
}

/// The function must be convex.
fn minimize(mut point: Matrix, function: impl Fn(&Matrix) -> (f64, Matrix)) -> Matrix {
    let (mut value, mut gradient) = function(&point);
    let mut changes = VecDeque::new();
    for _ in 0..ITERATIONS {
        let mut step = descent(&gradient, &changes);
        let (mut next_value, mut next_gradient) = function(&(&point + &step));
        for _ in 0..20 {
            if next_value <= value + 1e-4 * f64::from(dot(&step, &gradient)) {
                break;
            }
            step *= 0.5;
            (next_value, next_gradient) = function(&(&point + &step));
        }
        let gain = value - next_value;
        if gain.is_nan() || gain <= 1e-5 * value {
            break;
        }
        point += &step;
        let difference = &next_gradient - &gradient;
        let curvature = dot(&step, &difference).max(1e-12);
        changes.push_front(Change { step, gradient: difference, curvature });
        changes.truncate(REMEMBERED);
        value = next_value;
        gradient = next_gradient;
    }
    point
}

/// The two-loop recursion. `changes` has the latest first.
fn descent(gradient: &Matrix, changes: &VecDeque<Change>) -> Matrix {
    let mut direction = -gradient;
    let Some(latest) = changes.front() else { return direction / dot(gradient, gradient).sqrt().max(1e-12) };
    let mut factors = Vec::new();
    for change in changes {
        let factor = dot(&change.step, &direction) / change.curvature;
        direction.scaled_add(-factor, &change.gradient);
        factors.push(factor);
    }
    direction *= latest.curvature / dot(&latest.gradient, &latest.gradient).max(1e-12);
    for (change, factor) in changes.iter().zip(factors).rev() {
        let back = dot(&change.gradient, &direction) / change.curvature;
        direction.scaled_add(factor - back, &change.step);
    }
    direction
}
