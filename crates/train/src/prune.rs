//! Narrower MLPs. One task uses few of a layer's neurons, and they are two thirds of its weights.

use std::cell::RefCell;

use anyhow::Result;
use burn::tensor::Tensor;
use ndarray::Axis;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;

use crate::cpu::ops::download;
use crate::cpu::transformer::{Pass, Transformer};
use crate::model::forward::{self, Cache};
use crate::model::layout::{Layout, Sequence};

/// Keeps, in each layer, the `width` neurons that add most to its output on `texts`, which are token ids.
pub fn prune_mlps(
    arch: &Architecture,
    mut weights: Weights,
    texts: &[Vec<u32>],
    width: usize,
) -> Result<Weights> {
    for (down, activations) in neuron_activations(arch, weights.clone(), texts) {
        let kept = prune_down(&mut weights, down, download(activations)?, width);
        prune_up(arch, &mut weights, ParamId { module: Module::Up, ..down }, &kept);
    }
    Ok(weights)
}

/// Each layer's `Down` matrix, with its input as [tokens, neurons].
fn neuron_activations(
    arch: &Architecture,
    weights: Weights,
    texts: &[Vec<u32>],
) -> Vec<(ParamId, Tensor<2>)> {
    let model = Transformer::new(arch, weights);
    let seen = RefCell::new(Vec::new());
    let observe = |param: ParamId, input: &Tensor<2>| {
        if param.module == Module::Down {
            seen.borrow_mut().push((param, input.clone()));
        }
    };
    let sequences: Vec<_> = texts
        .iter()
        .map(|ids| Sequence { ids, past: &[], wanted: arch.pooled_positions(ids.len()) })
        .collect();
    let layout = Layout::new(&sequences, 0);
    let mut pass = Pass::new(&model, &layout);
    pass.observer = Some(&observe);
    forward::features(&pass, &mut Cache::new());
    seen.into_inner()
}

/// Returns the neurons that are kept, the most important first.
fn prune_down(weights: &mut Weights, down: ParamId, activations: Matrix, width: usize) -> Vec<usize> {
    let matrix = weights[&down].clone();
    // A bias can stand in for the mean of a neuron that is left out, so there only its variation counts.
    let has_bias = weights.contains_key(&down.with(ParamKind::Bias));
    let mut mean = activations.sum_axis(Axis(0)) * f32::from(has_bias) / activations.nrows() as f32;
    let variation = (activations - &mean).pow2().sum_axis(Axis(0));
    let importance = variation * matrix.pow2().sum_axis(Axis(0));
    let mut kept: Vec<usize> = (0..importance.len()).collect();
    kept.sort_by(|a, b| importance[*b].total_cmp(&importance[*a]));
    kept.truncate(width);

    for neuron in &kept {
        mean[*neuron] = 0.0;
    }
    if let Some(bias) = weights.get_mut(&down.with(ParamKind::Bias)) {
        *bias += &matrix.dot(&mean);
    }
    weights.insert(down, matrix.select(Axis(1), &kept));
    kept
}

fn prune_up(arch: &Architecture, weights: &mut Weights, up: ParamId, kept: &[usize]) {
    let mut rows = kept.to_vec();
    // A gate's matrix is stacked with the other, so each neuron has two rows.
    if arch.family.gated {
        rows.extend(kept.iter().map(|neuron| arch.intermediate_size + neuron));
    }
    if let Some(matrix) = weights.get_mut(&up) {
        *matrix = matrix.select(Axis(0), &rows);
    }
    if let Some(bias) = weights.get_mut(&up.with(ParamKind::Bias)) {
        *bias = bias.select(Axis(1), &rows);
    }
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::output::Output;
    use toolkit_runtime::model::trained::Model;

    use super::*;

    fn logits(arch: &Architecture, weights: Weights, ids: &[u32]) -> Matrix {
        let sequence = Sequence { ids, past: &[], wanted: (0..ids.len()).collect() };
        let model = Transformer::new(arch, weights);
        let layout = Layout::new(&[sequence], 0);
        download(forward::logits(&Pass::new(&model, &layout), &mut Cache::new()).unwrap()).unwrap()
    }

    #[test]
    fn leaving_out_neurons_that_add_nothing_changes_no_logit() {
        for family in ["llama", "bert"] {
            let output = Output::each_token(vec!["O".into(), "B-city".into()]);
            let Model { architecture: wide, mut weights, .. } = Model::sample(family, output, true);
            for layer in 0..wide.layers.len() {
                let down = weights.get_mut(&Module::Down.of(layer)).unwrap();
                down.slice_mut(ndarray::s![.., ..;2]).fill(0.0);
            }
            let texts = [vec![3, 1, 4, 1, 5]];
            let half = Architecture { intermediate_size: wide.intermediate_size / 2, ..wide.clone() };
            let pruned = prune_mlps(&wide, weights.clone(), &texts, half.intermediate_size).unwrap();
            assert!(pruned.iter().all(|(param, matrix)| matrix.shape() == half.shape(*param)));
            let before = logits(&wide, weights, &texts[0]);
            let after = logits(&half, pruned, &texts[0]);
            assert!((before - after).iter().all(|gap| gap.abs() < 1e-4), "{family}");
        }
    }
}
