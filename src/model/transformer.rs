//! The forward pass, for training and for decoding alike. Activations are [tokens, width]; see `layout`.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use burn::tensor::activation::{silu, softmax};
use burn::tensor::{Device, Tensor, TensorData};

use super::layout::{Angles, Layout, Queries};
use super::{Architecture, Matrix, Part, Sequence, Slot, Weights};

#[derive(Clone)]
pub struct Transformer {
    pub architecture: Architecture,
    /// A layer's matrices are [inputs, outputs] here, so that their gradients come out contiguous.
    pub tensors: BTreeMap<Slot, Tensor<2>>,
    pub device: Device,
}

/// For each layer, the keys and values of every token so far, each [tokens x key heads, head_dim].
#[derive(Default)]
pub struct Cache {
    layers: Vec<(Tensor<2>, Tensor<2>)>,
    pub tokens: usize,
}

fn is_transposed(slot: Slot) -> bool {
    !slot.is_norm() && !slot.is_table()
}

impl Transformer {
    pub fn new(architecture: &Architecture, weights: &Weights, device: &Device) -> Self {
        Self {
            architecture: architecture.clone(),
            tensors: Self::upload(weights, device),
            device: device.clone(),
        }
    }

    pub fn upload(weights: &Weights, device: &Device) -> BTreeMap<Slot, Tensor<2>> {
        let upload = |(&slot, matrix): (&Slot, &Matrix)| {
            let view = if is_transposed(slot) { matrix.t() } else { matrix.view() };
            let data = TensorData::new(view.iter().copied().collect(), [view.nrows(), view.ncols()]);
            (slot, Tensor::from_data(data, device))
        };
        weights.iter().map(upload).collect()
    }

    pub fn download(tensors: &BTreeMap<Slot, Tensor<2>>) -> Result<Weights> {
        let download = |(&slot, tensor): (&Slot, &Tensor<2>)| {
            let matrix = Matrix::from_shape_vec(tensor.dims(), Self::values(tensor.clone())?)?;
            Ok((
                slot,
                if is_transposed(slot) { matrix.t().as_standard_layout().into_owned() } else { matrix },
            ))
        };
        tensors.iter().map(download).collect()
    }

    pub fn values<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
        tensor.try_into_vec_as().map_err(|error| anyhow!("the device failed: {error}"))
    }

    /// Returns [wanted tokens, vocabulary], and adds the sequences' keys and values to `cache`.
    pub fn logits(&self, sequences: &[Sequence], cache: &mut Cache) -> Tensor<2> {
        let layout = Layout::new(&self.architecture, sequences, cache.tokens, &self.device);
        let mut past = std::mem::take(&mut cache.layers).into_iter();
        let mut hidden = self.tensors[&Slot::Embedding].clone().select(0, layout.ids.clone());
        for layer in 0..self.architecture.num_hidden_layers {
            let project = |input: &Tensor<2>, part| {
                input.clone().matmul(self.tensors[&Slot::Layer(layer, part)].clone())
            };
            let mut normed = self.norm(hidden.clone(), Slot::Layer(layer, Part::AttentionNorm));
            let mut keys = self.rotate(project(&normed, Part::Key), &layout.all.angles);
            let mut values = project(&normed, Part::Value).reshape(keys.dims());
            if let Some((past_keys, past_values)) = past.next() {
                (keys, values) =
                    (Tensor::cat(vec![past_keys, keys], 0), Tensor::cat(vec![past_values, values], 0));
            }
            cache.layers.push((keys.clone(), values.clone()));

            let mut plan = &layout.all;
            if layer + 1 == self.architecture.num_hidden_layers {
                plan = &layout.wanted;
                (hidden, normed) = (
                    hidden.select(0, layout.wanted_rows.clone()),
                    normed.select(0, layout.wanted_rows.clone()),
                );
            }
            let queries = self.rotate(project(&normed, Part::Query), &plan.angles);
            let (keys, values) = (keys.select(0, layout.keys.clone()), values.select(0, layout.keys.clone()));
            hidden = hidden + project(&self.attend(queries, keys, values, plan), Part::Output);

            let normed = self.norm(hidden.clone(), Slot::Layer(layer, Part::MlpNorm));
            hidden = hidden
                + project(&(silu(project(&normed, Part::Gate)) * project(&normed, Part::Up)), Part::Down);
        }
        cache.tokens += layout.ids.dims()[0];
        self.norm(hidden, Slot::FinalNorm).matmul(self.tensors[&self.architecture.head()].clone().transpose())
    }

    fn norm(&self, hidden: Tensor<2>, slot: Slot) -> Tensor<2> {
        let mean_square = (hidden.clone() * hidden.clone()).mean_dim(1);
        hidden
            * mean_square.add_scalar(self.architecture.rms_norm_eps).sqrt().recip()
            * self.tensors[&slot].clone()
    }

    /// [tokens, heads x head_dim] to [tokens x heads, head_dim], with each head turned by its token's angles.
    fn rotate(&self, projected: Tensor<2>, angles: &Angles) -> Tensor<2> {
        let ([tokens, width], size) = (projected.dims(), self.architecture.head_dim);
        // (a, b) -> (-b, a) on a head's two halves. As a product it is quicker than slicing, forward and back.
        let mut swap = vec![0.0_f32; size * size];
        for i in 0..size / 2 {
            swap[(i + size / 2) * size + i] = -1.0;
            swap[i * size + i + size / 2] = 1.0;
        }
        let (heads, rows) = ([tokens, width / size, size], [tokens * width / size, size]);
        let swapped = projected
            .clone()
            .reshape(rows)
            .matmul(Tensor::from_data(TensorData::new(swap, [size, size]), &self.device));
        (projected.reshape(heads) * angles.cos.clone() + swapped.reshape(heads) * angles.sin.clone())
            .reshape(rows)
    }

    /// The query heads that share a key head are stacked as rows, so keys and values are never repeated.
    fn attend(&self, queries: Tensor<2>, keys: Tensor<2>, values: Tensor<2>, plan: &Queries) -> Tensor<2> {
        let Architecture {
            num_attention_heads: heads, num_key_value_heads: key_heads, head_dim: size, ..
        } = self.architecture;
        let ([sequences, _, longest, seen], tokens) = (plan.mask.dims(), queries.dims()[0] / heads);
        let (groups, stacked) = (sequences * key_heads, heads / key_heads * longest);
        let queries = queries.mul_scalar((size as f64).powf(-0.5)).select(0, plan.spread.clone());
        let scores =
            queries.reshape([groups, stacked, size]).matmul(keys.reshape([groups, seen, size]).transpose());
        let weights = softmax(scores.reshape([sequences, heads, longest, seen]) + plan.mask.clone(), 3);
        let mixed = weights.reshape([groups, stacked, seen]).matmul(values.reshape([groups, seen, size]));
        mixed
            .reshape([groups * stacked, size])
            .select(0, plan.collect.clone())
            .reshape([tokens, heads * size])
    }
}
