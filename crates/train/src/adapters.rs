//! Tensors that exist only during training: LoRA's pairs, and the opening that twin tokens share.

use anyhow::Result;
use ndarray::{Axis, s};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;

#[derive(Clone, Copy)]
pub struct Lora {
    pub rank: usize,
    pub first_layer: usize,
    pub seed: u64,
}

/// Neither changes what the model computes, until it is trained. The tables' last `twins` rows are taken off.
pub fn attach(arch: &Architecture, weights: &mut Weights, twins: usize, lora: Option<Lora>) {
    let mut random = ChaCha8Rng::seed_from_u64(lora.map_or(0, |lora| lora.seed));
    for param in arch.params().into_iter().filter(|param| !param.is_vector()) {
        let [rows, columns] = arch.shape(param);
        if arch.is_table(param) && twins > 0 {
            let without_twins = weights[&param].slice(s![..rows - twins, ..]).to_owned();
            weights.insert(param, without_twins);
            weights.insert(param.with(ParamKind::Opening), Matrix::zeros((1, columns)));
        }
        if let Some(Lora { rank, first_layer, .. }) = lora
            && param.layer.is_some_and(|layer| layer >= first_layer)
        {
            let bound = (columns as f32).sqrt().recip();
            let down = Matrix::from_shape_simple_fn((rank, columns), || random.random_range(-bound..bound));
            weights.insert(param.with(ParamKind::LoraDown), down);
            weights.insert(param.with(ParamKind::LoraUp), Matrix::zeros((rows, rank)));
        }
    }
}

/// Folds what [`attach`] added into the weights. `opened` gives each twin token's word.
pub fn merge(weights: &mut Weights, opened: &[usize]) -> Result<()> {
    let params: Vec<ParamId> =
        weights.keys().copied().filter(|param| param.kind == ParamKind::Weight).collect();
    for param in params {
        let down = weights.remove(&param.with(ParamKind::LoraDown));
        let up = weights.remove(&param.with(ParamKind::LoraUp));
        let opening = weights.remove(&param.with(ParamKind::Opening));
        let Some(weight) = weights.get_mut(&param) else { continue };
        if let Some(down) = down
            && let Some(up) = up
        {
            *weight += &product(up.view(), down.view());
        }
        if let Some(opening) = opening {
            let twins = weight.select(Axis(0), opened) + opening;
            weight.append(Axis(0), twins.view())?;
        }
    }
    Ok(())
}
