//! Narrower MLPs. One task uses few of a layer's neurons, and they are two thirds of its weights.

use std::cell::RefCell;

use anyhow::Result;
use burn::tensor::{Device, Tensor};
use ndarray::Axis;

use super::{Architecture, Part, Pass, Role, Sequence, Slot, Transformer, Weights, ops};

/// Keeps, in each layer, the `width` neurons that add most to its output on `texts`, which are token ids.
pub fn narrow(
    shape: &Architecture,
    mut weights: Weights,
    texts: &[Vec<u32>],
    width: usize,
) -> Result<Weights> {
    let (model, seen) = (Transformer::new(shape, weights.clone(), &Device::flex()), RefCell::new(Vec::new()));
    let observe = |slot: Slot, input: &Tensor<2>| {
        seen.borrow_mut().extend((slot.part == Part::Down).then(|| (slot, input.clone())));
    };
    let sequences: Vec<_> =
        texts.iter().map(|ids| Sequence { ids, past: &[], wanted: model.read_from(ids.len()) }).collect();
    let _ = model.features(&sequences, &mut Pass { observer: Some(&observe), ..Pass::default() });
    for (down, active) in seen.into_inner() {
        let (active, lowering) = (ops::download(active)?, weights[&down].clone());
        // A bias can stand in for the mean of a neuron that is left out, so there only its variation counts.
        let has_bias = weights.contains_key(&down.with(Role::Bias));
        let mut mean = active.sum_axis(Axis(0)) * f32::from(has_bias) / active.nrows() as f32;
        let worth = (active - &mean).pow2().sum_axis(Axis(0)) * lowering.pow2().sum_axis(Axis(0));
        let mut kept: Vec<usize> = (0..worth.len()).collect();
        kept.sort_by(|a, b| worth[*b].total_cmp(&worth[*a]));
        kept.truncate(width);
        kept.iter().for_each(|neuron| mean[*neuron] = 0.0);
        weights.entry(down.with(Role::Bias)).and_modify(|bias| *bias += &lowering.dot(&mean));
        weights.insert(down, lowering.select(Axis(1), &kept));

        let (up, halves) = (Slot { part: Part::Up, ..down }, 0..=usize::from(shape.family.gated));
        let rows: Vec<usize> = halves
            .flat_map(|half| kept.iter().map(move |neuron| half * shape.intermediate_size + neuron))
            .collect();
        weights.entry(up).and_modify(|all| *all = all.select(Axis(0), &rows));
        weights.entry(up.with(Role::Bias)).and_modify(|all| *all = all.select(Axis(1), &rows));
    }
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Model, Output};

    #[test]
    fn leaving_out_neurons_that_add_nothing_changes_no_logit() {
        for family in ["llama", "bert"] {
            let output = Output::Tags(vec!["O".into(), "B-city".into()]);
            let Model { architecture: wide, mut weights, .. } = Model::sample(family, output, true);
            for layer in 0..wide.layers.len() {
                let down = weights.get_mut(&Part::Down.of(layer)).unwrap();
                down.slice_mut(ndarray::s![.., ..;2]).fill(0.0);
            }
            let (ids, half) = (
                vec![3, 1, 4, 1, 5],
                Architecture { intermediate_size: wide.intermediate_size / 2, ..wide.clone() },
            );
            let narrowed =
                narrow(&wide, weights.clone(), std::slice::from_ref(&ids), half.intermediate_size).unwrap();
            assert!(narrowed.iter().all(|(slot, matrix)| matrix.shape() == half.shape(*slot)));
            let [before, after] = [(wide, weights), (half, narrowed)].map(|(shape, weights)| {
                let sequence = Sequence { ids: &ids, past: &[], wanted: (0..5).collect() };
                let model = Transformer::new(&shape, weights, &Device::flex());
                ops::download(model.logits(&[sequence], &mut Pass::default())).unwrap()
            });
            assert!((before - after).iter().all(|gap| gap.abs() < 1e-4), "{family}");
        }
    }
}
