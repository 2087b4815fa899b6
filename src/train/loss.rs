//! One step's loss and gradients.

use anyhow::{Context, Result};
use burn::tensor::activation::log_softmax;
use burn::tensor::{Int, Tensor, TensorData};

use super::optimizer::Tensors;
use crate::model::{Cache, Sequence, Transformer};
use crate::task::Example;

/// The mean cross-entropy over all of the batch's answer tokens. A batch of more than `pass_tokens`, padding
/// included, runs in several passes, which bounds memory and leaves the result as it is.
pub fn gradients(model: &Transformer, batch: &[Example], pass_tokens: usize) -> Result<(f32, Tensors)> {
    let supervised: usize = batch.iter().map(|example| example.ids.len() - example.answer_start).sum();
    let longest = batch.iter().map(|example| example.ids.len()).max().unwrap_or(1);
    let (mut losses, mut sums) = (Vec::new(), Tensors::new());
    for pass in batch.chunks((pass_tokens / longest).max(1)) {
        let tracked = Transformer {
            architecture: model.architecture.clone(),
            tensors: model
                .tensors
                .iter()
                .map(|(slot, tensor)| (*slot, tensor.clone().autodiff().require_grad()))
                .collect(),
            device: model.device.clone().autodiff(),
        };
        let loss = summed_loss(&tracked, pass).div_scalar(supervised as f64);
        let mut found = loss.backward();
        for (slot, tensor) in &tracked.tensors {
            let gradient =
                tensor.grad_remove(&mut found).with_context(|| format!("{slot} got no gradient"))?;
            let sum = match sums.remove(slot) {
                Some(earlier) => earlier + gradient,
                None => gradient,
            };
            sums.insert(*slot, sum);
        }
        losses.push(loss.inner());
    }
    Ok((Transformer::values(Tensor::cat(losses, 0))?.iter().sum(), sums))
}

fn summed_loss(model: &Transformer, examples: &[Example]) -> Tensor<1> {
    let sequences: Vec<Sequence> = (examples.iter())
        .map(|Example { ids, answer_start }| Sequence {
            ids: &ids[..ids.len() - 1],
            past: &[],
            wanted: ids.len() - answer_start,
        })
        .collect();
    let targets: Vec<i32> = examples
        .iter()
        .flat_map(|example| &example.ids[example.answer_start..])
        .map(|id| *id as i32)
        .collect();
    let shape = [targets.len(), 1];
    let targets = Tensor::<2, Int>::from_data(TensorData::new(targets, shape), &model.device);
    log_softmax(model.logits(&sequences, &mut Cache::default()), 1).gather(1, targets).sum().neg()
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::model::Model;

    fn batch() -> Vec<Example> {
        let example = |ids: &[u32], answer_start| Example { ids: ids.to_vec(), answer_start };
        vec![example(&[1, 2, 3], 2), example(&[4, 5, 6, 7, 8, 9, 3], 2), example(&[9, 8, 7, 6, 3], 3)]
    }

    #[test]
    fn rule_7_the_loss_is_a_mean_over_the_whole_step_however_it_is_split() {
        let Model { architecture, weights, .. } = Model::sample(false);
        let model = Transformer::new(&architecture, &weights, &Device::flex());
        let ((whole, together), (split, apart)) =
            (gradients(&model, &batch(), 999).unwrap(), gradients(&model, &batch(), 1).unwrap());
        assert!((whole - split).abs() < 1e-5, "{whole} against {split}");
        let (together, apart) =
            (Transformer::download(&together).unwrap(), Transformer::download(&apart).unwrap());
        for (slot, gradient) in together {
            assert!((gradient - &apart[&slot]).iter().all(|gap| gap.abs() < 1e-4), "{slot}");
        }
    }

    #[test]
    fn rule_7_every_tensors_gradient_matches_finite_differences() {
        for tied in [true, false] {
            let Model { architecture, weights, .. } = Model::sample(tied);
            let run = |weights| {
                gradients(&Transformer::new(&architecture, &weights, &Device::flex()), &batch(), 999).unwrap()
            };
            let found = Transformer::download(&run(weights.clone()).1).unwrap();
            assert!(found.keys().copied().eq(architecture.slots()));
            for (slot, gradient) in found {
                let norm = gradient.iter().map(|value| value * value).sum::<f32>().sqrt();
                let loss_at = |distance: f32| {
                    let mut moved = weights.clone();
                    moved.get_mut(&slot).unwrap().scaled_add(distance / norm, &gradient);
                    run(moved).0
                };
                let slope = (loss_at(0.01) - loss_at(-0.01)) / 0.02;
                assert!(norm > 0.0 && (slope / norm - 1.0).abs() < 0.02, "{slot}: {slope} against {norm}");
            }
        }
    }
}
