//! How much each way of quantizing a matrix changes its product with the inputs that it really gets.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::{Device, Tensor};
use ndarray::{Array1, Axis};

use super::onnx::{Repairs, Treatment, is_levelled};
use super::quantize::{self, BLOCK};
use crate::model::{Matrix, Model, Part, Pass, Sequence, Slot, Transformer, ops};

/// For each matrix, the treatments from the cheapest on, each with the size of its error against the product's.
pub struct Harm(BTreeMap<Slot, Vec<(Treatment, f32)>>);

impl Harm {
    /// `sequences` are token ids. Each is run alone, as it is served.
    pub fn measure(model: &Model, sequences: &[Vec<u32>], reduce_range: bool) -> Result<Self> {
        let (shape, seen) = (&model.architecture, RefCell::new(BTreeMap::<Slot, Vec<Tensor<2>>>::new()));
        let transformer = Transformer::new(shape, model.weights.clone(), &Device::flex());
        let observe =
            |slot: Slot, input: &Tensor<2>| seen.borrow_mut().entry(slot).or_default().push(input.clone());
        for ids in sequences {
            let sequence = Sequence { ids, past: &[], wanted: transformer.read_from(ids.len()) };
            let _ =
                transformer.logits(&[sequence], &mut Pass { observer: Some(&observe), ..Pass::default() });
        }
        let of_matrix = |(slot, inputs): (Slot, Vec<Tensor<2>>)| {
            let (weight, inputs) =
                (&model.weights[&slot], inputs.into_iter().map(ops::download).collect::<Result<Vec<_>>>()?);
            let exact: Vec<Matrix> =
                inputs.iter().map(|input| ops::product(input.view(), weight.t())).collect();
            let error = |weight: Matrix, quantize: &dyn Fn(&Matrix) -> Matrix| {
                let gaps = inputs.iter().zip(&exact).map(|(input, exact)| {
                    relative_gap(&ops::product(quantize(input).view(), weight.t()), exact)
                });
                gaps.sum::<f32>() / inputs.len() as f32
            };
            let (levelled, factors) = (is_levelled(shape, slot), smoothing(&inputs, weight));
            let int8 = |weight: &Matrix| match quantize::diagonal_apart(slot, weight) {
                Some((own, rest)) => {
                    restored(quantize::per_row(&rest, reduce_range)) + Matrix::from_diag(&own)
                }
                None => restored(quantize::per_row(weight, reduce_range)),
            };
            let smoothed = error(int8(&(weight * &factors)), &|input| dynamic(&(input / &factors), levelled));
            let tried = vec![
                (Treatment::Int8, error(int8(weight), &|input| dynamic(input, levelled))),
                (Treatment::Smoothed(factors), smoothed),
                (Treatment::Blocks, error(in_blocks(weight), &in_blocks)),
            ];
            Ok((slot, tried))
        };
        let mut each: BTreeMap<_, _> = seen.into_inner().into_iter().map(of_matrix).collect::<Result<_>>()?;
        // A table that is only looked up is int8 or float.
        for slot in
            [Part::Embedding, Part::Positions].map(Part::slot).into_iter().filter(|slot| shape.has(*slot))
        {
            let table = &model.weights[&slot];
            let error = || relative_gap(&restored(quantize::per_row(table, false)), table);
            each.entry(slot).or_insert_with(|| vec![(Treatment::Int8, error())]);
        }
        Ok(Self(each))
    }

    /// Ever wider repairs: each gives every matrix the cheapest treatment whose error is under half the last bound.
    pub fn repairs(&self) -> Vec<Repairs> {
        let worst = self.0.values().map(|tried| tried[0].1).fold(0.0, f32::max);
        let within = |bound: f32| -> Repairs {
            let cheapest = |tried: &Vec<(Treatment, f32)>| {
                tried
                    .iter()
                    .find(|(_, error)| *error < bound)
                    .map_or(Treatment::Float, |(one, _)| one.clone())
            };
            self.0
                .iter()
                .map(|(slot, tried)| (*slot, cheapest(tried)))
                .filter(|(_, chosen)| *chosen != Treatment::Int8)
                .collect()
        };
        let mut rounds: Vec<Repairs> =
            (1..=6).map(|round| worst * 0.5_f32.powi(round)).chain([0.0]).map(within).collect();
        rounds.dedup();
        rounds
    }
}

/// The mean over tokens, so that one huge token does not hide what happens to the others.
fn relative_gap(found: &Matrix, exact: &Matrix) -> f32 {
    let squares = |matrix: &Matrix| matrix.pow2().sum_axis(Axis(1));
    (squares(&(found - exact)) / (squares(exact) + 1e-20)).sqrt().mean().unwrap_or(0.0)
}

fn largest(matrix: &Matrix, axis: usize) -> Array1<f32> {
    matrix.fold_axis(Axis(axis), 1e-5, |most: &f32, value| most.max(value.abs()))
}

/// SmoothQuant's factors, which leave a channel's inputs and its weights equally large.
fn smoothing(inputs: &[Matrix], weight: &Matrix) -> Array1<f32> {
    let widen = |most: Array1<f32>, input: &Matrix| {
        ndarray::Zip::from(&most).and(&largest(input, 0)).map_collect(|a, b| a.max(*b))
    };
    (inputs.iter().fold(Array1::zeros(weight.ncols()), widen) / largest(weight, 0)).sqrt()
}

fn restored((scales, steps): (Vec<f32>, ndarray::Array2<i8>)) -> Matrix {
    steps.mapv(f32::from) * Array1::from(scales).insert_axis(Axis(1))
}

fn in_blocks(matrix: &Matrix) -> Matrix {
    let (values, blocks) = (restored(quantize::per_block(matrix)), matrix.ncols().div_ceil(BLOCK));
    Matrix::from_shape_fn(matrix.dim(), |(row, column)| {
        values[(row * blocks + column / BLOCK, column % BLOCK)]
    })
}

/// What is left of an input after ONNX's DynamicQuantizeLinear.
fn dynamic(input: &Matrix, levelled: bool) -> Matrix {
    let levels = if levelled { largest(input, 1) } else { Array1::ones(input.nrows()) }.insert_axis(Axis(1));
    let input = input / &levels;
    let (low, high) =
        input.fold((0.0_f32, 0.0_f32), |(low, high), value| (low.min(*value), high.max(*value)));
    let step = ((high - low) / 255.0).max(1e-20);
    input.mapv(|value| (value / step).round() * step) * levels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Output;

    #[test]
    fn the_matrix_with_an_outlying_input_channel_is_repaired_first_and_by_smoothing() {
        let mut model = Model::sample("llama", Output::Tokens, true);
        model.weights.get_mut(&Part::MlpNorm.of(1)).unwrap()[(0, 5)] *= 300.0;
        model.weights.get_mut(&Part::Up.of(1)).unwrap().column_mut(5).mapv_inplace(|weight| weight / 300.0);
        let rounds = Harm::measure(&model, &[(1..20).collect(), (9..30).collect()], true).unwrap().repairs();
        let first: Vec<_> = rounds[0].iter().map(|(slot, treatment)| (*slot, treatment.name())).collect();
        assert_eq!(first, [(Part::Up.of(1), "smoothed")]);
        assert!(rounds.last().unwrap().values().filter(|one| **one == Treatment::Float).count() == 1 + 2 * 4);
    }

    #[test]
    fn the_widest_repair_leaves_no_table_in_int8() {
        let model = Model::sample("bert", Output::Tags(vec!["O".into(), "B-city".into()]), true);
        let widest = Harm::measure(&model, &[(1..20).collect()], true).unwrap().repairs().pop().unwrap();
        assert!(
            [Part::Embedding, Part::Positions].iter().all(|part| widest[&part.slot()] == Treatment::Float)
        );
    }
}
