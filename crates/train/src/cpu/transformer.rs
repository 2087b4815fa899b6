//! The forward pass's operations in burn.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use burn::tensor::{Device, Tensor};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::Activate;
use toolkit_runtime::kernels::attention::Rotary;
use toolkit_runtime::kernels::distance_bias::DistanceBias;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;

use crate::cpu::ops::attention::Attention;
use crate::cpu::ops::linear::Linear;
use crate::cpu::ops::{Operation, download, indices, on_host, upload, view};
use crate::model::dropout::{Dropout, Site};
use crate::model::forward::{Network, Operations};
use crate::model::layout::{Layout, Readout};

pub type Tensors = BTreeMap<ParamId, Tensor<2>>;
type Observer<'a> = dyn Fn(ParamId, &Tensor<2>) + 'a;

#[derive(Clone)]
pub struct Transformer {
    pub architecture: Architecture,
    pub tensors: Tensors,
    /// With autodiff, in a pass that takes gradients.
    pub device: Device,
    /// With a [`ParamKind::Opening`], the tables lack their last rows: those are these tokens' rows plus the opening.
    pub opened: Arc<[usize]>,
}

pub struct Pass<'a> {
    model: &'a Transformer,
    layout: &'a Layout,
    /// By the bits of `rope_theta`, so that layers share them.
    rotaries: BTreeMap<u64, Arc<Rotary>>,
    distance_bias: Option<Arc<DistanceBias>>,
    /// The masks, and which of them each token takes.
    pub dropout: Option<(&'a Tensor<2>, &'a Dropout)>,
    /// Is shown the input of each matrix.
    pub observer: Option<&'a Observer<'a>>,
}

impl Transformer {
    pub fn new(architecture: &Architecture, weights: Weights) -> Self {
        let device = Device::flex();
        Self {
            architecture: architecture.clone(),
            tensors: weights.into_iter().map(|(param, matrix)| (param, upload(matrix, &device))).collect(),
            device,
            opened: Arc::default(),
        }
    }

    fn rows(&self, table: Module, rows: impl IntoIterator<Item = usize>) -> Tensor<2> {
        self.tensors[&table.param()].clone().select(0, indices(rows, &self.device))
    }

    fn with_bias(&self, operation: impl Operation, input: Tensor<2>, param: ParamId) -> Tensor<2> {
        let weight = self.tensors[&param].clone();
        match self.tensors.get(&param.with(ParamKind::Bias)) {
            Some(bias) => operation.apply([input, weight, bias.clone()]),
            None => operation.apply([input, weight]),
        }
    }
}

impl Network for Transformer {
    type Tensor = Tensor<2>;

    fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    fn pass<'a>(&'a self, layout: &'a Layout) -> impl Operations<Tensor = Tensor<2>> {
        Pass::new(self, layout)
    }

    fn upload(&self, matrix: Matrix) -> Tensor<2> {
        upload(matrix, &self.device)
    }

    fn download(&self, tensor: Tensor<2>) -> Result<Matrix> {
        download(tensor)
    }
}

impl<'a> Pass<'a> {
    pub fn new(model: &'a Transformer, layout: &'a Layout) -> Self {
        let arch = &model.architecture;
        let mut rotaries = BTreeMap::new();
        for theta in arch.layers.iter().filter_map(|layer| layer.rope_theta) {
            let compute = || Arc::new(Rotary::new(&arch.frequencies(theta), 0..layout.longest));
            rotaries.entry(theta.to_bits()).or_insert_with(compute);
        }
        let table = model.tensors.get(&Module::DistanceBias.param());
        let distance_bias = table.map(|table| Arc::new(DistanceBias::new(view(&on_host(table.clone())))));
        Self { model, layout, rotaries, distance_bias, dropout: None, observer: None }
    }

    fn attention(&self, layer: usize) -> Attention {
        let arch = &self.model.architecture;
        Attention {
            heads: arch.heads(layer),
            rotary: arch.layers[layer].rope_theta.map(|theta| self.rotaries[&theta.to_bits()].clone()),
            bias: self.distance_bias.clone(),
            queries: self.layout.queries(arch, layer).clone(),
        }
    }
}

impl Operations for Pass<'_> {
    type Tensor = Tensor<2>;

    fn architecture(&self) -> &Architecture {
        &self.model.architecture
    }

    fn layout(&self) -> &Layout {
        self.layout
    }

    fn look_up(&self) -> Tensor<2> {
        let Self { model, layout, .. } = self;
        let arch = &model.architecture;
        let first_twin = arch.vocab_size - model.opened.len();
        let words =
            layout.ids.iter().map(|&id| if id < first_twin { id } else { model.opened[id - first_twin] });
        let mut hidden = model.rows(Module::Embedding, words);
        if let Some(opening) = model.tensors.get(&Module::Embedding.param().with(ParamKind::Opening)) {
            let is_twin = Matrix::from_shape_fn((layout.ids.len(), 1), |(at, _)| {
                f32::from(layout.ids[at] >= first_twin)
            });
            hidden = hidden + model.upload(is_twin) * opening.clone();
        }
        if arch.has(Module::Positions.param()) {
            let positions = layout.positions.iter().map(|position| position + arch.position_offset);
            hidden = hidden + model.rows(Module::Positions, positions);
        }
        if arch.has(Module::TokenTypes.param()) {
            let types = if arch.marks_second_text() { layout.token_types(arch) } else { vec![0] };
            hidden = hidden + model.rows(Module::TokenTypes, types);
        }
        hidden
    }

    fn project(&self, input: Tensor<2>, param: ParamId) -> Tensor<2> {
        let model = self.model;
        if let Some(observe) = self.observer {
            observe(param, &input);
        }
        let output = model.with_bias(Linear, input.clone(), param);
        if let Some(opening) = model.tensors.get(&param.with(ParamKind::Opening)) {
            let words = output.clone().select(1, indices(model.opened.iter().copied(), &model.device));
            let twins = words + Linear.apply([input, opening.clone()]);
            return Tensor::cat(vec![output, twins], 1);
        }
        if let Some(down) = model.tensors.get(&param.with(ParamKind::LoraDown))
            && let Some(up) = model.tensors.get(&param.with(ParamKind::LoraUp))
        {
            let low_rank = Linear.apply([input, down.clone()]);
            return output + Linear.apply([low_rank, up.clone()]);
        }
        output
    }

    fn norm(&self, input: Tensor<2>, param: ParamId) -> Tensor<2> {
        self.model.with_bias(self.model.architecture.norm(), input, param)
    }

    fn norm_heads(&self, qkv: Tensor<2>, layer: usize) -> Tensor<2> {
        let arch = &self.model.architecture;
        let tokens = qkv.dims()[0];
        let size = arch.head_dim;
        let heads = arch.num_attention_heads;
        let key_heads = arch.num_key_value_heads;
        let columns = |first: usize, count: usize| qkv.clone().narrow(1, first * size, count * size);
        let normed = |first: usize, count: usize, module: Module| {
            let by_head = columns(first, count).reshape([tokens * count, size]);
            self.norm(by_head, module.of(layer)).reshape([tokens, count * size])
        };
        let queries = normed(0, heads, Module::QueryNorm);
        let keys = normed(heads, key_heads, Module::KeyNorm);
        let values = columns(heads + key_heads, key_heads);
        Tensor::cat(vec![queries, keys, values], 1)
    }

    fn activate(&self, input: Tensor<2>, activate: Activate) -> Tensor<2> {
        activate.apply([input])
    }

    fn drop_out(&self, input: Tensor<2>, site: Site) -> Tensor<2> {
        let Some((masks, dropout)) = self.dropout else { return input };
        let chosen = dropout.chosen(site, &self.model.architecture, self.layout);
        let chosen = indices(chosen, &input.device());
        input * masks.clone().select(0, chosen)
    }

    fn add(&self, residual: Tensor<2>, branch: Tensor<2>, site: Site) -> Tensor<2> {
        residual + self.drop_out(branch, site)
    }

    fn attend(&self, qkv: Tensor<2>, layer: usize) -> Tensor<2> {
        self.attention(layer).apply([qkv])
    }

    fn concatenate(&self, earlier: Tensor<2>, later: Tensor<2>) -> Tensor<2> {
        Tensor::cat(vec![earlier, later], 0)
    }

    fn take_wanted(&self, hidden: Tensor<2>) -> Tensor<2> {
        hidden.select(0, indices(self.layout.wanted.rows.iter().copied(), &self.model.device))
    }

    fn mean_pool(&self, hidden: Tensor<2>) -> Tensor<2> {
        let wanted = &self.layout.wanted;
        let mut means = Matrix::zeros((wanted.groups.len(), wanted.rows.len()));
        for (sequence, row, weight) in wanted.means() {
            means[(sequence, row)] = weight;
        }
        self.model.upload(means).matmul(hidden)
    }

    fn read_out(&self, hidden: Tensor<2>) -> Tensor<2> {
        let tokens = self.layout.wanted.rows.len();
        let rows = self.layout.readout.iter().map(|readout| match readout {
            Readout::Token(row) => *row,
            Readout::Mean(sequence) => tokens + sequence,
        });
        let with_means = self.concatenate(hidden.clone(), self.mean_pool(hidden));
        with_means.select(0, indices(rows, &self.model.device))
    }
}
