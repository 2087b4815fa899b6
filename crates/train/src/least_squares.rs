//! Ridge regression and principal subspaces, both from one Cholesky factorization.

use ndarray::{Array1, Array2, Axis, s};
use rand::prelude::*;
use toolkit_runtime::kernels::linear::product;
use toolkit_runtime::kernels::{Matrix, View};

/// The penalty on the weights, as a share of the inputs' mean variance.
const PENALTY: f64 = 0.01;
const ITERATIONS: usize = 24;

/// `outputs = inputs x weight.T + bias`.
pub struct Affine {
    pub weight: Matrix,
    /// As [1, outputs].
    pub bias: Matrix,
}

/// The mean of the rows, as one row.
pub fn mean(rows: &Matrix) -> Matrix {
    rows.sum_axis(Axis(0)).insert_axis(Axis(0)) / rows.nrows().max(1) as f32
}

/// Each row of `inputs` is to give that row of `targets`.
pub fn ridge(inputs: &Matrix, targets: &Matrix) -> Affine {
    let centre = mean(inputs);
    let centred = inputs - &centre;
    let whitening = inverse_root(product(centred.t(), centred.view()).mapv(f64::from), PENALTY);
    let inverse = whitening.t().dot(&whitening).mapv(|value| value as f32);
    let weight = product(product(targets.t(), centred.view()).view(), inverse.view());
    let bias = mean(targets) - centre.dot(&weight.t());
    Affine { weight, bias }
}

/// The covariance of some rows, scaled so that a column's mean variance is 1.
pub fn unit_covariance(rows: &Matrix) -> Matrix {
    let centred = rows - mean(rows);
    let covariance = product(centred.t(), centred.view());
    let variance = covariance.diag().sum() / covariance.nrows() as f32;
    covariance / variance.max(1e-20)
}

/// A matrix of [width, columns] that maps onto the directions of most variance, and keeps their lengths. A layer norm
/// takes off each row's mean, so one direction is given up, and the others are turned until that mean is zero. The turn
/// also evens out the columns, which is kind to quantization.
pub fn projection(covariance: View, width: usize, random: &mut impl Rng) -> Matrix {
    let covariance = covariance.mapv(f64::from);
    let mut draw =
        |columns| Array2::from_shape_simple_fn((width - 1, columns), || random.random_range(-1.0..1.0));
    let mut directions = draw(covariance.ncols());
    for _ in 0..ITERATIONS {
        // The added share keeps the rows independent where the sample spans too few directions.
        directions = orthonormal(directions.dot(&covariance) + 1e-3 * &directions);
    }
    let mut turn = draw(width);
    turn -= &(turn.sum_axis(Axis(1)).insert_axis(Axis(1)) / width as f64);
    orthonormal(turn).t().dot(&directions).mapv(|value| value as f32)
}

/// Rows of length 1, at right angles to each other, that span what `rows` span.
fn orthonormal(rows: Array2<f64>) -> Array2<f64> {
    inverse_root(rows.dot(&rows.t()), 1e-13).dot(&rows)
}

/// The inverse of the lower Cholesky factor of `gram`, whose diagonal first gains the share `penalty` of its mean.
fn inverse_root(gram: Array2<f64>, penalty: f64) -> Array2<f64> {
    let size = gram.nrows();
    let added = penalty * gram.diag().sum() / size as f64 + 1e-20;
    let mut factor = Array2::<f64>::zeros((size, size));
    let mut inverse = factor.clone();
    for row in 0..size {
        for column in 0..=row {
            let known = factor.slice(s![row, ..column]).dot(&factor.slice(s![column, ..column]));
            let rest = gram[(row, column)] - known;
            factor[(row, column)] =
                if column < row { rest / factor[(column, column)] } else { (rest.max(0.0) + added).sqrt() };
        }
        let mut solved = Array1::zeros(size);
        solved[row] = 1.0;
        for earlier in 0..row {
            solved.scaled_add(-factor[(row, earlier)], &inverse.row(earlier));
        }
        inverse.row_mut(row).assign(&(solved / factor[(row, row)]));
    }
    inverse
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::kernels::linear::linear;

    use super::*;

    fn draw(shape: (usize, usize), random: &mut StdRng) -> Matrix {
        Matrix::from_shape_simple_fn(shape, || random.random_range(-1.0..1.0))
    }

    #[test]
    fn ridge_finds_an_affine_map_though_some_inputs_never_vary() {
        let mut random = StdRng::seed_from_u64(0);
        let mut inputs = draw((500, 12), &mut random) + 3.0;
        inputs.column_mut(4).fill(1.0);
        let targets = inputs.dot(&draw((12, 5), &mut random)) - 2.0;
        let Affine { weight, bias } = ridge(&inputs, &targets);
        let errors = linear(inputs.view(), weight.view(), Some(bias.view())) - targets;
        assert!(errors.iter().all(|error| error.abs() < 0.06), "{errors}");
    }

    #[test]
    fn a_projection_keeps_the_length_of_what_varies_and_gives_rows_without_a_mean() {
        let mut random = StdRng::seed_from_u64(0);
        let rows = draw((300, 5), &mut random).dot(&draw((5, 40), &mut random));
        let projected = rows.dot(&projection(unit_covariance(&rows).view(), 8, &mut random).t());
        for (before, after) in rows.outer_iter().zip(projected.outer_iter()) {
            assert!((after.dot(&after) / before.dot(&before) - 1.0).abs() < 1e-3);
            assert!(after.sum().abs() < 1e-3);
        }
    }
}
