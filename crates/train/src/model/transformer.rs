//! The forward pass, for every family and head, in training and in decoding. Activations are [tokens, width].

use std::collections::BTreeMap;
use std::sync::Arc;

use burn::tensor::{Device, FloatDType, Tensor};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::Activate;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;

use crate::model::dropout::Dropout;
use crate::model::layout::{Angles, Layout, Queries, Sequence, rounded};
use crate::model::ops::attention::Attention;
use crate::model::ops::gather::Gather;
use crate::model::ops::linear::Linear;
use crate::model::ops::{Operation, indices, is_cpu, upload};

pub type Tensors = BTreeMap<ParamId, Tensor<2>>;
type Observer<'a> = dyn Fn(ParamId, &Tensor<2>) + 'a;

#[derive(Clone)]
pub struct Transformer {
    pub architecture: Architecture,
    pub tensors: Tensors,
    pub device: Device,
    /// The type that a GPU multiplies in, if not f32.
    pub matmul_dtype: Option<FloatDType>,
    /// With a [`ParamKind::Opening`], the tables lack their last rows: those are these tokens' rows plus the opening.
    pub opened: Arc<[usize]>,
}

/// What a pass carries besides its sequences.
#[derive(Default)]
pub struct Pass<'a> {
    /// Each layer's queries, keys and values of every token so far. The pass adds its own.
    pub cache: Vec<Tensor<2>>,
    pub dropout: Option<Dropout>,
    /// Is shown the input of each matrix.
    pub observer: Option<&'a Observer<'a>>,
    /// By the bits of `rope_theta`, so that layers share them.
    pub angles: BTreeMap<u64, Arc<Angles>>,
}

impl Pass<'_> {
    pub fn cached(&self) -> usize {
        self.cache.first().map_or(0, |rows| rows.dims()[0])
    }

    fn dropped(&self, hidden: Tensor<2>, queries: &Queries, site: usize) -> Tensor<2> {
        match &self.dropout {
            Some(dropout) => dropout.apply(hidden, &queries.rows, site),
            None => hidden,
        }
    }
}

impl Transformer {
    pub fn new(architecture: &Architecture, weights: Weights, device: &Device) -> Self {
        Self {
            architecture: architecture.clone(),
            tensors: weights.into_iter().map(|(param, matrix)| (param, upload(matrix, device))).collect(),
            device: device.clone(),
            matmul_dtype: None,
            opened: Arc::default(),
        }
    }

    /// One row for each wanted token, or with a pooled output for each sequence; on a GPU, padding follows.
    pub fn logits(&self, sequences: &[Sequence], pass: &mut Pass) -> Tensor<2> {
        let features = self.features(sequences, pass);
        self.project(features, self.architecture.head(), pass)
    }

    /// What the last matrix reads.
    pub fn features(&self, sequences: &[Sequence], pass: &mut Pass) -> Tensor<2> {
        let arch = &self.architecture;
        let depth = arch.layers.len();
        let layout = self.layout(sequences, pass);
        let mut hidden = pass.dropped(self.embed(&layout), &layout.all, 0);
        for layer in 0..depth {
            let queries = if layer + 1 == depth { &layout.wanted } else { &layout.all };
            let Some(output) = self.layer(layer, hidden, &layout, queries, pass) else {
                return Tensor::zeros([1, arch.hidden_size], &self.device);
            };
            hidden = output;
        }
        hidden = self.norm(hidden, Module::FinalNorm.param());
        if arch.output.reads == Reads::Pooled && arch.pooling == Pooling::Mean {
            hidden = self.mean_pool(hidden, &layout.wanted);
        }
        if arch.has(Module::Dense.param()) {
            hidden = self.dense(hidden, pass);
        }
        hidden
    }

    pub(crate) fn layout(&self, sequences: &[Sequence], pass: &mut Pass) -> Layout {
        pass.angles.clear();
        Layout::new(sequences, pass.cached(), !is_cpu(&self.device))
    }

    /// One row for each sequence: the mean of its tokens' rows.
    fn mean_pool(&self, hidden: Tensor<2>, queries: &Queries) -> Tensor<2> {
        let sequences = rounded(queries.groups.len(), !is_cpu(&self.device));
        let mut means = Matrix::zeros((sequences, hidden.dims()[0]));
        let mut start = 0;
        for (sequence, group) in queries.groups.iter().enumerate() {
            let length = group.queries.len();
            means.slice_mut(ndarray::s![sequence, start..start + length]).fill((length as f32).recip());
            start += length;
        }
        upload(means, &self.device).matmul(hidden)
    }

    /// The hidden layer of a head that has one.
    fn dense(&self, hidden: Tensor<2>, pass: &Pass) -> Tensor<2> {
        let projected = self.project(hidden, Module::Dense.param(), pass);
        let activate = Activate { function: self.architecture.family.dense_activation, gated: false };
        self.norm(activate.apply([projected]), Module::DenseNorm.param())
    }

    pub(crate) fn embed(&self, layout: &Layout) -> Tensor<2> {
        let arch = &self.architecture;
        let first_twin = arch.vocab_size - self.opened.len();
        let words =
            layout.ids.iter().map(|&id| if id < first_twin { id } else { self.opened[id - first_twin] });
        let mut hidden = self.look_up(Module::Embedding, words);
        if let Some(opening) = self.tensors.get(&Module::Embedding.param().with(ParamKind::Opening)) {
            let is_twin = Matrix::from_shape_fn((layout.ids.len(), 1), |(at, _)| {
                f32::from(layout.ids[at] >= first_twin)
            });
            hidden = hidden + upload(is_twin, &self.device) * opening.clone();
        }
        if arch.has(Module::Positions.param()) {
            let positions = layout.positions.iter().map(|position| position + arch.position_offset);
            hidden = hidden + self.look_up(Module::Positions, positions);
        }
        if arch.has(Module::TokenTypes.param()) {
            hidden = hidden + self.look_up(Module::TokenTypes, [0]);
        }
        self.norm(hidden, Module::EmbeddingNorm.param())
    }

    fn look_up(&self, table: Module, rows: impl IntoIterator<Item = usize>) -> Tensor<2> {
        self.tensors[&table.param()].clone().select(0, indices(rows, &self.device))
    }

    /// `None` where no output is wanted, and the pass only fills the cache.
    pub(crate) fn layer(
        &self,
        layer: usize,
        mut hidden: Tensor<2>,
        layout: &Layout,
        queries: &Arc<Queries>,
        pass: &mut Pass,
    ) -> Option<Tensor<2>> {
        self.extend_cache(layer, hidden.clone(), pass);
        if queries.groups.is_empty() {
            return None;
        }
        if queries.rows != layout.all.rows {
            hidden = queries.gather(&self.device).take(hidden);
        }
        let mixed = self.attention(layer, layout, queries, pass).apply([pass.cache[layer].clone()]);
        let attended = self.project(mixed, Module::Output.of(layer), pass);
        let attended = pass.dropped(attended, queries, 2 * layer + 1);
        let hidden = self.post_norm(hidden + attended, Module::AttentionNorm.of(layer));

        let transformed = self.mlp(layer, hidden.clone(), pass);
        let transformed = pass.dropped(transformed, queries, 2 * layer + 2);
        Some(self.post_norm(hidden + transformed, Module::MlpNorm.of(layer)))
    }

    /// Adds the tokens' queries, keys and values to the layer's cache.
    fn extend_cache(&self, layer: usize, hidden: Tensor<2>, pass: &mut Pass) {
        let normed = self.pre_norm(hidden, Module::AttentionNorm.of(layer));
        let mut qkv = self.project(normed, Module::Qkv.of(layer), pass);
        if self.architecture.has(Module::QueryNorm.of(layer)) {
            qkv = self.norm_heads(qkv, layer);
        }
        match pass.cache.get_mut(layer) {
            Some(past) => *past = Tensor::cat(vec![past.clone(), qkv], 0),
            None => pass.cache.push(qkv),
        }
    }

    pub(crate) fn attention(
        &self,
        layer: usize,
        layout: &Layout,
        queries: &Arc<Queries>,
        pass: &mut Pass,
    ) -> Attention {
        let arch = &self.architecture;
        let mut angles = None;
        if let Some(theta) = arch.layers[layer].rope_theta {
            let compute = || Arc::new(Angles::new(&arch.frequencies(theta), layout.longest));
            angles = Some(pass.angles.entry(theta.to_bits()).or_insert_with(compute).clone());
        }
        Attention { heads: arch.heads(layer), angles, queries: queries.clone() }
    }

    fn mlp(&self, layer: usize, hidden: Tensor<2>, pass: &Pass) -> Tensor<2> {
        let family = self.architecture.family;
        let normed = self.pre_norm(hidden, Module::MlpNorm.of(layer));
        let raised = self.project(normed, Module::Up.of(layer), pass);
        let active = Activate { function: family.activation, gated: family.gated }.apply([raised]);
        self.project(active, Module::Down.of(layer), pass)
    }

    /// Norms each query head and each key head.
    fn norm_heads(&self, qkv: Tensor<2>, layer: usize) -> Tensor<2> {
        let tokens = qkv.dims()[0];
        let size = self.architecture.head_dim;
        let heads = self.architecture.num_attention_heads;
        let key_heads = self.architecture.num_key_value_heads;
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

    fn with_bias(&self, operation: impl Operation, input: Tensor<2>, param: ParamId) -> Tensor<2> {
        let weight = self.tensors[&param].clone();
        match self.tensors.get(&param.with(ParamKind::Bias)) {
            Some(bias) => operation.apply([input, weight, bias.clone()]),
            None => operation.apply([input, weight]),
        }
    }

    /// Does nothing where the family has no such norm.
    fn norm(&self, hidden: Tensor<2>, param: ParamId) -> Tensor<2> {
        let norm = self.architecture.norm();
        if self.tensors.contains_key(&param) { self.with_bias(norm, hidden, param) } else { hidden }
    }

    /// Norms a branch's input, in the families that do.
    fn pre_norm(&self, hidden: Tensor<2>, param: ParamId) -> Tensor<2> {
        if self.architecture.family.norm_after { hidden } else { self.norm(hidden, param) }
    }

    /// Norms a residual sum, in the families that do.
    fn post_norm(&self, hidden: Tensor<2>, param: ParamId) -> Tensor<2> {
        if self.architecture.family.norm_after { self.norm(hidden, param) } else { hidden }
    }

    /// Multiplies by a matrix, with its bias and whatever adapter it has.
    fn project(&self, input: Tensor<2>, param: ParamId, pass: &Pass) -> Tensor<2> {
        if let Some(observe) = pass.observer {
            observe(param, &input);
        }
        let linear = || Linear { matmul_dtype: self.matmul_dtype };
        let output = self.with_bias(linear(), input.clone(), param);
        if let Some(opening) = self.tensors.get(&param.with(ParamKind::Opening)) {
            let words =
                Gather::new(1, self.opened.iter().copied().map(Some), &self.device).take(output.clone());
            let twins = words + linear().apply([input, opening.clone()]);
            return Tensor::cat(vec![output, twins], 1);
        }
        if let Some(down) = self.tensors.get(&param.with(ParamKind::LoraDown))
            && let Some(up) = self.tensors.get(&param.with(ParamKind::LoraUp))
        {
            let low_rank = linear().apply([input, down.clone()]);
            return output + linear().apply([low_rank, up.clone()]);
        }
        output
    }
}
