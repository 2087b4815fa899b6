//! How much each scheme for quantizing a matrix changes its product with the inputs that it really gets.

use std::collections::BTreeMap;

use ndarray::{Array1, Axis, Zip};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;
use toolkit_runtime::model::param::{Module, ParamId};
use toolkit_runtime::model::trained::Model;

use super::quantize::{self, BLOCK};
use super::scheme::{QuantOverrides, QuantScheme, scales_per_token};

/// For each matrix, the schemes from the cheapest on.
pub struct QuantError(BTreeMap<ParamId, Vec<Candidate>>);

struct Candidate {
    scheme: QuantScheme,
    /// Relative to the size of the exact product.
    error: f32,
}

impl QuantError {
    /// `activations` holds each matrix's inputs, one for each sequence. A sequence is quantized alone, as it is served.
    pub fn measure(model: &Model, activations: &BTreeMap<ParamId, Vec<Matrix>>, reduce_range: bool) -> Self {
        let mut candidates = BTreeMap::new();
        for (param, inputs) in activations {
            candidates.insert(*param, product_candidates(model, *param, inputs, reduce_range));
        }
        for param in [Module::Embedding.param(), Module::Positions.param()] {
            if model.architecture.has(param) {
                candidates.entry(param).or_insert_with(|| table_candidates(&model.weights[&param]));
            }
        }
        Self(candidates)
    }

    /// Ever wider overrides: each gives every matrix the cheapest scheme whose error is under half the last bound.
    /// The last leaves everything in float.
    pub fn overrides(&self) -> Vec<QuantOverrides> {
        let worst = self.0.values().map(|candidates| candidates[0].error).fold(0.0, f32::max);
        let bounds = (1..=6).map(|round| worst * 0.5_f32.powi(round)).chain([0.0]);
        let mut rounds: Vec<QuantOverrides> = bounds.map(|bound| self.within(bound)).collect();
        rounds.dedup();
        rounds
    }

    fn within(&self, bound: f32) -> QuantOverrides {
        let mut overrides = QuantOverrides::new();
        for (param, candidates) in &self.0 {
            let cheapest = candidates.iter().find(|candidate| candidate.error < bound);
            let scheme = cheapest.map_or(QuantScheme::Float, |candidate| candidate.scheme.clone());
            if scheme != QuantScheme::Int8 {
                overrides.insert(*param, scheme);
            }
        }
        overrides
    }
}

fn product_candidates(
    model: &Model,
    param: ParamId,
    inputs: &[Matrix],
    reduce_range: bool,
) -> Vec<Candidate> {
    let weight = &model.weights[&param];
    let exact: Vec<Matrix> = inputs.iter().map(|input| product(input.view(), weight.t())).collect();
    let mean_error = |rounded_weight: Matrix, round_input: &dyn Fn(&Matrix) -> Matrix| {
        let errors = inputs.iter().zip(&exact).map(|(input, exact)| {
            let found = product(round_input(input).view(), rounded_weight.t());
            relative_error(&found, exact)
        });
        errors.sum::<f32>() / inputs.len() as f32
    };
    let per_token = scales_per_token(&model.architecture, param);
    let factors = smoothing_factors(inputs, weight);

    let int8_weight = round_to_int8(param, weight, reduce_range);
    let int8 = mean_error(int8_weight, &|input| round_dynamically(input, per_token));
    let smoothed_weight = round_to_int8(param, &(weight * &factors), reduce_range);
    let smoothed = mean_error(smoothed_weight, &|input| round_dynamically(&(input / &factors), per_token));
    let blocks = mean_error(round_in_blocks(weight), &round_in_blocks);
    vec![
        Candidate { scheme: QuantScheme::Int8, error: int8 },
        Candidate { scheme: QuantScheme::Smoothed(factors), error: smoothed },
        Candidate { scheme: QuantScheme::Blocks, error: blocks },
    ]
}

/// A table that is only looked up is int8 or float.
fn table_candidates(table: &Matrix) -> Vec<Candidate> {
    let rounded = quantize::per_row(table, false).dequantize();
    vec![Candidate { scheme: QuantScheme::Int8, error: relative_error(&rounded, table) }]
}

/// The mean over tokens, so that one huge token does not hide what happens to the others.
fn relative_error(found: &Matrix, exact: &Matrix) -> f32 {
    let squares = |matrix: &Matrix| matrix.pow2().sum_axis(Axis(1));
    let ratios = squares(&(found - exact)) / (squares(exact) + 1e-20);
    ratios.sqrt().mean().unwrap_or(0.0)
}

fn largest_magnitudes(matrix: &Matrix, axis: Axis) -> Array1<f32> {
    matrix.fold_axis(axis, 1e-5, |most: &f32, value| most.max(value.abs()))
}

/// SmoothQuant's factors, which leave a channel's inputs and its weights equally large.
fn smoothing_factors(inputs: &[Matrix], weight: &Matrix) -> Array1<f32> {
    let mut largest_inputs = Array1::<f32>::zeros(weight.ncols());
    for input in inputs {
        let largest = largest_magnitudes(input, Axis(0));
        Zip::from(&mut largest_inputs).and(&largest).for_each(|most, value| *most = most.max(*value));
    }
    (largest_inputs / largest_magnitudes(weight, Axis(0))).sqrt()
}

fn round_to_int8(param: ParamId, weight: &Matrix, reduce_range: bool) -> Matrix {
    match quantize::split_diagonal(param, weight) {
        Some((diagonal, rest)) => {
            quantize::per_row(&rest, reduce_range).dequantize() + Matrix::from_diag(&diagonal)
        }
        None => quantize::per_row(weight, reduce_range).dequantize(),
    }
}

fn round_in_blocks(matrix: &Matrix) -> Matrix {
    let by_block = quantize::per_block(matrix).dequantize();
    let blocks = matrix.ncols().div_ceil(BLOCK);
    Matrix::from_shape_fn(matrix.dim(), |(row, column)| {
        by_block[(row * blocks + column / BLOCK, column % BLOCK)]
    })
}

/// What is left of an input after ONNX's DynamicQuantizeLinear.
fn round_dynamically(input: &Matrix, per_token: bool) -> Matrix {
    let scales = if per_token { largest_magnitudes(input, Axis(1)) } else { Array1::ones(input.nrows()) };
    let scales = scales.insert_axis(Axis(1));
    let input = input / &scales;
    let low = input.fold(0.0_f32, |low, value| low.min(*value));
    let high = input.fold(0.0_f32, |high, value| high.max(*value));
    let step = ((high - low) / 255.0).max(1e-20);
    input.mapv(|value| (value / step).round() * step) * scales
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::output::Output;
    use toolkit_train::activations;

    use super::*;

    fn overrides(model: &Model, sequences: &[Vec<u32>]) -> Vec<QuantOverrides> {
        let activations = activations::record(model, sequences).unwrap();
        QuantError::measure(model, &activations, true).overrides()
    }

    #[test]
    fn the_matrix_with_an_outlying_input_channel_is_overridden_first_and_by_smoothing() {
        let mut model = Model::sample("llama", Output::next_token(), true);
        let norm = model.weights.get_mut(&Module::MlpNorm.of(1)).unwrap();
        norm[(0, 5)] *= 300.0;
        let up = model.weights.get_mut(&Module::Up.of(1)).unwrap();
        up.column_mut(5).mapv_inplace(|weight| weight / 300.0);

        let rounds = overrides(&model, &[(1..20).collect(), (9..30).collect()]);
        let first: Vec<_> = rounds[0].iter().map(|(param, scheme)| (*param, scheme.name())).collect();
        assert_eq!(first, [(Module::Up.of(1), "smoothed")]);
        let widest = rounds.last().unwrap();
        assert_eq!(widest.values().filter(|scheme| **scheme == QuantScheme::Float).count(), 1 + 2 * 4);
    }

    #[test]
    fn the_widest_overrides_leave_no_table_in_int8() {
        let model = Model::sample("bert", Output::each_token(vec!["O".into(), "B-city".into()]), true);
        let widest = overrides(&model, &[(1..20).collect()]).pop().unwrap();
        assert_eq!(widest[&Module::Embedding.param()], QuantScheme::Float);
        assert_eq!(widest[&Module::Positions.param()], QuantScheme::Float);
    }
}
