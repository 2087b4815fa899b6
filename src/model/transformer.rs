//! The forward pass, for every family and head, in training and in decoding. Activations are [tokens, width].

use std::collections::BTreeMap;
use std::sync::Arc;

use burn::tensor::{Device, FloatDType, Tensor};

use super::layout::{Angles, Layout, Queries, rounded};
use super::ops::{self, Activate, Attention, Linear, Norm, Operation, Picks, indices};
use super::{Architecture, Dropout, Matrix, Output, Part, Pooling, Role, Sequence, Slot, Weights};

pub type Tensors = BTreeMap<Slot, Tensor<2>>;
type Observer<'a> = dyn Fn(Slot, &Tensor<2>) + 'a;

#[derive(Clone)]
pub struct Transformer {
    pub architecture: Architecture,
    pub tensors: Tensors,
    pub device: Device,
    /// The type that a GPU multiplies in, if not f32.
    pub products: Option<FloatDType>,
    /// With a [`Role::Opening`], the tables lack their last rows: those are these tokens' rows plus the opening.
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
            tensors: weights.into_iter().map(|(slot, matrix)| (slot, ops::upload(matrix, device))).collect(),
            device: device.clone(),
            products: None,
            opened: Arc::default(),
        }
    }

    /// The places of a sequence that its label, or its tags, are read from.
    pub fn read_from(&self, length: usize) -> Vec<usize> {
        match (&self.architecture.output, self.architecture.pooling) {
            (Output::Label { .. }, Pooling::First) => vec![0],
            (Output::Label { .. }, Pooling::Last) => vec![length - 1],
            _ => (0..length).collect(),
        }
    }

    /// One row for each wanted token, or with a label head for each sequence; on a GPU, padding follows.
    pub fn logits(&self, sequences: &[Sequence], pass: &mut Pass) -> Tensor<2> {
        let features = self.features(sequences, pass);
        self.project(features, self.architecture.head(), pass)
    }

    /// What the last matrix reads.
    pub fn features(&self, sequences: &[Sequence], pass: &mut Pass) -> Tensor<2> {
        let layout = self.layout(sequences, pass);
        let (mut hidden, depth) =
            (pass.dropped(self.embed(&layout), &layout.all, 0), self.architecture.layers.len());
        for layer in 0..depth {
            let queries = if layer + 1 == depth { &layout.wanted } else { &layout.all };
            let Some(output) = self.layer(layer, hidden, &layout, queries, pass) else {
                return Tensor::zeros([1, self.architecture.hidden_size], &self.device);
            };
            hidden = output;
        }
        let lengths = layout.wanted.groups.iter().map(|group| group.queries.len());
        self.pool(self.norm(hidden, Part::FinalNorm.slot()), &lengths.collect::<Vec<_>>(), pass)
    }

    /// The logits, from the last hidden states of one sequence's [`Self::read_from`] places.
    pub fn classify(&self, hidden: Tensor<2>) -> Tensor<2> {
        let (length, pass) = (hidden.dims()[0], Pass::default());
        self.project(self.pool(hidden, &[length], &pass), self.architecture.head(), &pass)
    }

    pub(super) fn layout(&self, sequences: &[Sequence], pass: &mut Pass) -> Layout {
        pass.angles.clear();
        Layout::new(sequences, pass.cached(), !ops::is_cpu(&self.device))
    }

    fn pool(&self, mut hidden: Tensor<2>, lengths: &[usize], pass: &Pass) -> Tensor<2> {
        let shape = &self.architecture;
        if matches!(shape.output, Output::Label { .. }) && shape.pooling == Pooling::Mean {
            let mut means =
                Matrix::zeros((rounded(lengths.len(), !ops::is_cpu(&self.device)), hidden.dims()[0]));
            let mut start = 0;
            for (sequence, length) in lengths.iter().enumerate() {
                means.slice_mut(ndarray::s![sequence, start..start + length]).fill((*length as f32).recip());
                start += length;
            }
            hidden = ops::upload(means, &self.device).matmul(hidden);
        }
        if shape.has(Part::Dense.slot()) {
            let activate = Activate { function: shape.family.dense_activation, gated: false };
            hidden = self.norm(
                activate.apply([self.project(hidden, Part::Dense.slot(), pass)]),
                Part::DenseNorm.slot(),
            );
        }
        hidden
    }

    pub(super) fn embed(&self, layout: &Layout) -> Tensor<2> {
        let (shape, ids) = (&self.architecture, layout.ids.iter().copied());
        let rows = |part: Part, rows: Vec<usize>| {
            self.tensors[&part.slot()].clone().select(0, indices(rows, &self.device))
        };
        let own = shape.vocab_size - self.opened.len();
        let mut hidden = rows(
            Part::Embedding,
            ids.clone().map(|id| id.checked_sub(own).map_or(id, |at| self.opened[at])).collect(),
        );
        if let Some(opening) = self.tensors.get(&Part::Embedding.slot().with(Role::Opening)) {
            let opens =
                Matrix::from_shape_fn((layout.ids.len(), 1), |(at, _)| f32::from(layout.ids[at] >= own));
            hidden = hidden + ops::upload(opens, &self.device) * opening.clone();
        }
        if shape.has(Part::Positions.slot()) {
            hidden = hidden
                + rows(
                    Part::Positions,
                    layout.positions.iter().map(|at| at + shape.position_offset).collect(),
                );
        }
        if shape.has(Part::TokenTypes.slot()) {
            hidden = hidden + rows(Part::TokenTypes, vec![0]);
        }
        self.norm(hidden, Part::EmbeddingNorm.slot())
    }

    /// `None` where no output is wanted, and the pass only fills the cache.
    pub(super) fn layer(
        &self,
        layer: usize,
        mut hidden: Tensor<2>,
        layout: &Layout,
        queries: &Arc<Queries>,
        pass: &mut Pass,
    ) -> Option<Tensor<2>> {
        let family = self.architecture.family;
        let norm = |after: bool, hidden, part: Part| {
            if after == family.norm_after { self.norm(hidden, part.of(layer)) } else { hidden }
        };
        let mut qkv =
            self.project(norm(false, hidden.clone(), Part::AttentionNorm), Part::Qkv.of(layer), pass);
        if self.architecture.has(Part::QueryNorm.of(layer)) {
            qkv = self.norm_heads(qkv, layer);
        }
        match pass.cache.get_mut(layer) {
            Some(past) => *past = Tensor::cat(vec![past.clone(), qkv], 0),
            None => pass.cache.push(qkv),
        }
        if queries.groups.is_empty() {
            return None;
        } else if queries.rows != layout.all.rows {
            hidden = queries.picks(&self.device).take(hidden);
        }
        let mixed = self.attention(layer, layout, queries, pass).apply([pass.cache[layer].clone()]);
        let attended =
            pass.dropped(self.project(mixed, Part::Output.of(layer), pass), queries, 2 * layer + 1);
        let hidden = norm(true, hidden + attended, Part::AttentionNorm);

        let raised = self.project(norm(false, hidden.clone(), Part::MlpNorm), Part::Up.of(layer), pass);
        let active = Activate { function: family.activation, gated: family.gated }.apply([raised]);
        let lowered = pass.dropped(self.project(active, Part::Down.of(layer), pass), queries, 2 * layer + 2);
        Some(norm(true, hidden + lowered, Part::MlpNorm))
    }

    pub(super) fn attention(
        &self,
        layer: usize,
        layout: &Layout,
        queries: &Arc<Queries>,
        pass: &mut Pass,
    ) -> Attention {
        let shape = &self.architecture;
        let angles = shape.layers[layer].rope_theta.map(|theta| {
            let make = || Arc::new(Angles::new(&shape.frequencies(theta), layout.longest));
            pass.angles.entry(theta.to_bits()).or_insert_with(make).clone()
        });
        Attention {
            heads: shape.num_attention_heads,
            key_heads: shape.num_key_value_heads,
            size: shape.head_dim,
            causal: shape.causal,
            reach: shape.layers[layer].reach,
            angles,
            queries: queries.clone(),
        }
    }

    /// Norms each query head and each key head.
    fn norm_heads(&self, qkv: Tensor<2>, layer: usize) -> Tensor<2> {
        let ([tokens, _], size) = (qkv.dims(), self.architecture.head_dim);
        let (heads, key_heads) =
            (self.architecture.num_attention_heads, self.architecture.num_key_value_heads);
        let columns = |first: usize, heads: usize| qkv.clone().narrow(1, first * size, heads * size);
        let normed = |first, heads, part: Part| {
            self.norm(columns(first, heads).reshape([tokens * heads, size]), part.of(layer))
                .reshape([tokens, heads * size])
        };
        let (queries, keys) = (normed(0, heads, Part::QueryNorm), normed(heads, key_heads, Part::KeyNorm));
        Tensor::cat(vec![queries, keys, columns(heads + key_heads, key_heads)], 1)
    }

    fn with_bias(&self, operation: impl Operation, input: Tensor<2>, slot: Slot) -> Tensor<2> {
        match self.tensors.get(&slot.with(Role::Bias)) {
            Some(bias) => operation.apply([input, self.tensors[&slot].clone(), bias.clone()]),
            None => operation.apply([input, self.tensors[&slot].clone()]),
        }
    }

    /// Does nothing where the family has no such norm.
    fn norm(&self, hidden: Tensor<2>, slot: Slot) -> Tensor<2> {
        let norm = Norm { kind: self.architecture.family.norm, epsilon: self.architecture.norm_eps as f32 };
        if self.tensors.contains_key(&slot) { self.with_bias(norm, hidden, slot) } else { hidden }
    }

    fn project(&self, input: Tensor<2>, slot: Slot, pass: &Pass) -> Tensor<2> {
        if let Some(observe) = pass.observer {
            observe(slot, &input);
        }
        let linear = || Linear { products: self.products };
        let output = self.with_bias(linear(), input.clone(), slot);
        if let Some(opening) = self.tensors.get(&slot.with(Role::Opening)) {
            let words =
                Picks::new(1, self.opened.iter().copied().map(Some), &self.device).take(output.clone());
            return Tensor::cat(vec![output, words + linear().apply([input, opening.clone()])], 1);
        }
        match [Role::LoraDown, Role::LoraUp].map(|role| self.tensors.get(&slot.with(role)).cloned()) {
            [Some(down), Some(up)] => output + linear().apply([linear().apply([input, down]), up]),
            _ => output,
        }
    }
}
