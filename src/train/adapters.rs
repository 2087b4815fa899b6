//! Tensors that exist only during training: LoRA's pairs, and the opening that twin tokens share.

use ndarray::{Axis, s};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::Settings;
use crate::model::{Architecture, Matrix, Role, Slot, Weights, ops};

/// Neither changes what the model computes, until it is trained. The tables' last `twins` rows are taken off.
pub fn attach(shape: &Architecture, weights: &mut Weights, twins: usize, settings: &Settings) {
    let mut random = ChaCha8Rng::seed_from_u64(settings.seed);
    for slot in shape.slots().into_iter().filter(|slot| !slot.is_vector()) {
        let [rows, columns] = shape.shape(slot);
        if shape.is_table(slot) && twins > 0 {
            weights.insert(slot, weights[&slot].slice(s![..rows - twins, ..]).to_owned());
            weights.insert(slot.with(Role::Opening), Matrix::zeros((1, columns)));
        }
        if let Some(rank) = settings.lora.filter(|_| slot.layer.is_some_and(|layer| layer >= settings.freeze))
        {
            let bound = (columns as f32).sqrt().recip();
            let down = Matrix::from_shape_simple_fn((rank, columns), || random.random_range(-bound..bound));
            weights.extend([
                (slot.with(Role::LoraDown), down),
                (slot.with(Role::LoraUp), Matrix::zeros((rows, rank))),
            ]);
        }
    }
}

pub fn merge(weights: &mut Weights, opened: &[usize]) -> anyhow::Result<()> {
    let slots: Vec<Slot> = weights.keys().copied().filter(|slot| slot.role == Role::Weight).collect();
    for slot in slots {
        let [down, up, opening] =
            [Role::LoraDown, Role::LoraUp, Role::Opening].map(|role| weights.remove(&slot.with(role)));
        let Some(weight) = weights.get_mut(&slot) else { continue };
        if let (Some(down), Some(up)) = (down, up) {
            *weight += &ops::product(up.view(), down.view());
        }
        if let Some(opening) = opening {
            weight.append(Axis(0), (weight.select(Axis(0), opened) + opening).view())?;
        }
    }
    Ok(())
}
