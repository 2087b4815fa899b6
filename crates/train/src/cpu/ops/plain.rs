//! Each fused operation as a composition of burn's own, which burn differentiates.

use burn::tensor::Tensor;
use burn::tensor::activation::{gelu, log_softmax, relu, silu, softmax};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::{Activate, Activation};
use toolkit_runtime::kernels::attention::Columns;
use toolkit_runtime::kernels::norm::{Norm, NormKind};

use crate::cpu::ops::attention::Attention;
use crate::cpu::ops::cross_entropy::CrossEntropy;
use crate::cpu::ops::linear::Linear;
use crate::cpu::ops::{indices, upload};
use crate::model::layout::Group;

pub trait Plain {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2>;
}

fn plus_bias(output: Tensor<2>, inputs: &[Tensor<2>]) -> Tensor<2> {
    inputs[2..].iter().fold(output, |output, bias| output + bias.clone())
}

impl Plain for Linear {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        plus_bias(inputs[0].clone().matmul(inputs[1].clone().transpose()), inputs)
    }
}

impl Plain for Norm {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let input = inputs[0].clone();
        let centred = if self.kind == NormKind::Layer { input.clone() - input.mean_dim(1) } else { input };
        let scale = centred.clone().square().mean_dim(1).add_scalar(self.epsilon).sqrt().recip();
        plus_bias(centred * scale * inputs[1].clone(), inputs)
    }
}

impl Plain for Activate {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let width = self.outputs(inputs[0].dims()[1]);
        let half = |number: usize| inputs[0].clone().narrow(1, number * width, width);
        let active = match self.function {
            Activation::Gelu => gelu(half(0)),
            Activation::Silu => silu(half(0)),
            Activation::Tanh => half(0).tanh(),
            Activation::Relu => relu(half(0)),
        };
        if self.gated { active * half(1) } else { active }
    }
}

impl Plain for CrossEntropy {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let mut rows = Vec::new();
        for (row, (classes, among)) in self.targets.iter().zip(&self.among).enumerate() {
            let mut weights = Matrix::zeros((1, among.len()));
            for (class, weight) in classes {
                weights[(0, (class - among.start) as usize)] += weight * (1.0 - self.smoothing);
                weights += weight * self.smoothing / among.len() as f32;
            }
            let logits = inputs[0].clone().narrow(0, row, 1).narrow(1, among.start as usize, among.len());
            rows.push(log_softmax(logits, 1) * upload(weights, &inputs[0].device()));
        }
        Tensor::cat(rows, 1).sum().neg().reshape([1, 1])
    }
}

impl Plain for Attention {
    fn plain(&self, inputs: &[Tensor<2>]) -> Tensor<2> {
        let of_sequence = |group: &Group| {
            let tokens =
                inputs[0].clone().select(0, indices(group.keys.iter().copied(), &inputs[0].device()));
            Tensor::cat((0..self.heads.count).map(|head| one_head(self, &tokens, group, head)).collect(), 1)
        };
        Tensor::cat(self.queries.groups.iter().map(of_sequence).collect(), 0)
    }
}

fn one_head(attention: &Attention, tokens: &Tensor<2>, group: &Group, head: usize) -> Tensor<2> {
    let heads = attention.heads;
    let device = tokens.device();
    let length = group.keys.len();
    let columns = |start: usize| tokens.clone().narrow(1, start, heads.size);
    let rotated = |start: usize| {
        let Some(rotary) = &attention.rotary else { return columns(start) };
        let [cos, sin] =
            [&rotary.cos, &rotary.sin].map(|all| upload(all.clone(), &device).narrow(0, 0, length));
        let [a, b] = [0, 1].map(|half| columns(start).narrow(1, half * heads.size / 2, heads.size / 2));
        Tensor::cat(vec![a.clone() * cos.clone() - b.clone() * sin.clone(), b * cos + a * sin], 1)
    };
    let Columns { query, key, value } = heads.columns(head);
    let queries = rotated(query.start).select(0, indices(group.queries.iter().copied(), &device));
    let scores = queries.matmul(rotated(heads.width() + key.start).transpose()).mul_scalar(heads.scale());
    let mask = Matrix::from_shape_fn(scores.dims(), |(query, key)| {
        if heads.visible(group.queries[query], length).contains(&key) { 0.0 } else { -1e30 }
    });
    softmax(scores + upload(mask, &device), 1).matmul(columns(heads.width() + value.start))
}
