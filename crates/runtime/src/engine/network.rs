//! The forward pass on ndarray, for every family and head, one sequence at a time. Activations are [tokens, width].

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ndarray::{Axis, s};

use crate::kernels::activation::Activate;
use crate::kernels::attention::Rotary;
use crate::kernels::distance_bias::DistanceBias;
use crate::kernels::int8::Int8Matrix;
use crate::kernels::linear::linear;
use crate::kernels::ordered_attention::{Query, attend};
use crate::kernels::{Matrix, View, row, rows_mut};
use crate::model::architecture::Architecture;
use crate::model::gguf::Tensor;
use crate::model::output::Reads;
use crate::model::param::{Module, ParamId, ParamKind};
use crate::model::weights::{Bytes, Weights};

pub struct Network {
    pub architecture: Architecture,
    /// Those that are in neither of the two below. For [`Self::logits`] alone, the head's are enough.
    pub weights: Weights,
    pub quantized: BTreeMap<ParamId, Int8Matrix>,
    pub table: Option<TokenTable>,
}

/// Stays in its file, of which a text needs only a few rows.
pub struct TokenTable {
    pub file: Bytes,
    pub tensor: Tensor,
}

#[derive(Clone, Default)]
pub struct KvCache {
    tokens: usize,
    /// For each layer, the rotated keys beside the values of every token so far.
    layers: Vec<Vec<f32>>,
}

impl Network {
    pub fn in_f32(architecture: Architecture, weights: Weights) -> Self {
        Self { architecture, weights, quantized: BTreeMap::new(), table: None }
    }

    /// The last hidden states of the `wanted` among `ids`, which follow the cached tokens and join them.
    pub fn hidden_states(&self, ids: &[u32], wanted: &[usize], cache: &mut KvCache) -> Result<Matrix> {
        let first = cache.tokens;
        let depth = self.architecture.layers.len();
        let every: Vec<usize> = (0..ids.len()).collect();
        let mut hidden = self.embed(ids, first)?;
        cache.layers.resize(depth, Vec::new());
        cache.tokens += ids.len();
        for (layer, memory) in cache.layers.iter_mut().enumerate() {
            let rows = if layer + 1 == depth { wanted } else { &every };
            let attended = self.attention(layer, &hidden, rows, first, memory)?;
            if rows.len() < ids.len() {
                hidden = hidden.select(Axis(0), rows);
            }
            hidden = self.post_norm(hidden + attended, Module::AttentionNorm.of(layer));
            let transformed = self.mlp(layer, &hidden);
            hidden = self.post_norm(hidden + transformed, Module::MlpNorm.of(layer));
            // An encoder's tokens are never followed by others.
            if !self.architecture.output.generates() {
                *memory = Vec::new();
            }
        }
        Ok(self.norm(hidden, Module::FinalNorm.param()))
    }

    /// From one sequence's hidden states at its [`Architecture::pooled_positions`], or at its last token.
    pub fn logits(&self, mut hidden: Matrix) -> Vec<f32> {
        let arch = &self.architecture;
        if arch.output.reads == Reads::Pooled {
            hidden = hidden.sum_axis(Axis(0)).insert_axis(Axis(0)) / hidden.nrows() as f32;
        }
        if arch.has(Module::Dense.param()) {
            let projected = self.project(&hidden, Module::Dense.param());
            let activate = Activate { function: arch.family.dense_activation, gated: false };
            hidden = self.norm(activate.activate(projected.view()), Module::DenseNorm.param());
        }
        self.project(&hidden, arch.head()).into_raw_vec_and_offset().0
    }

    fn embed(&self, ids: &[u32], first: usize) -> Result<Matrix> {
        let arch = &self.architecture;
        let types = arch.token_types(ids);
        let ids: Vec<usize> = ids.iter().map(|id| *id as usize).collect();
        ensure!(!ids.is_empty(), "there are no tokens to read");
        ensure!(ids.iter().all(|id| *id < arch.vocab_size), "the tokenizer has more tokens than the model");
        let mut hidden = self.look_up(&ids);
        if let Some(table) = self.weights.get(&Module::Positions.param()) {
            ensure!(first + ids.len() <= arch.positions, "the text is longer than the model's context");
            let start = arch.position_offset + first;
            hidden += &table.slice(s![start..start + ids.len(), ..]);
        }
        if let Some(table) = self.weights.get(&Module::TokenTypes.param()) {
            hidden += &table.select(Axis(0), &types);
        }
        Ok(self.norm(hidden, Module::EmbeddingNorm.param()))
    }

    fn look_up(&self, ids: &[usize]) -> Matrix {
        let Some(TokenTable { file, tensor }) = &self.table else {
            return self.weights[&Module::Embedding.param()].select(Axis(0), ids);
        };
        let mut hidden = Matrix::zeros((ids.len(), self.architecture.hidden_size));
        for (id, values) in ids.iter().zip(rows_mut(&mut hidden)) {
            tensor.read_row((**file).as_ref(), *id, values);
        }
        hidden
    }

    /// All of `hidden` joins `memory`, and its `rows` get an output. Its first token is at position `first`.
    fn attention(
        &self,
        layer: usize,
        hidden: &Matrix,
        rows: &[usize],
        first: usize,
        memory: &mut Vec<f32>,
    ) -> Result<Matrix> {
        let heads = self.architecture.heads(layer);
        let normed = self.pre_norm(hidden, Module::AttentionNorm.of(layer));
        let mut qkv = self.project(&normed, Module::Qkv.of(layer));
        let rotated = heads.width() + heads.key_width();
        self.norm_heads(&mut qkv, 0..heads.width(), Module::QueryNorm.of(layer))?;
        self.norm_heads(&mut qkv, heads.width()..rotated, Module::KeyNorm.of(layer))?;
        if let Some(theta) = self.architecture.layers[layer].rope_theta {
            let rotary = Rotary::new(&self.architecture.frequencies(theta), first..first + qkv.nrows());
            for (at, token) in rows_mut(&mut qkv).enumerate() {
                rotary.rotate(&mut token[..rotated], at, 1.0);
            }
        }
        let qkv = qkv.view();
        memory.reserve(qkv.nrows() * 2 * heads.key_width());
        for token in 0..qkv.nrows() {
            memory.extend_from_slice(&row(&qkv, token)[heads.width()..]);
        }
        let queries: Vec<Query> =
            rows.iter().map(|token| Query { values: row(&qkv, *token), position: first + token }).collect();
        let table = self.weights.get(&Module::DistanceBias.param());
        let bias = table.map(|table| DistanceBias::new(table.view()));
        let mixed = attend(heads, &queries, memory, bias.as_ref());
        Ok(self.project(&mixed, Module::Output.of(layer)))
    }

    /// Norms each head in these columns, in the families that do.
    fn norm_heads(&self, qkv: &mut Matrix, columns: std::ops::Range<usize>, param: ParamId) -> Result<()> {
        if !self.weights.contains_key(&param) {
            return Ok(());
        }
        let size = self.architecture.head_dim;
        let mut own = qkv.slice_mut(s![.., columns]);
        let by_head = Matrix::from_shape_vec((own.len() / size, size), own.iter().copied().collect())?;
        let normed = self.norm(by_head, param).into_shape_with_order(own.dim())?;
        own.assign(&normed);
        Ok(())
    }

    fn mlp(&self, layer: usize, hidden: &Matrix) -> Matrix {
        let family = self.architecture.family;
        let normed = self.pre_norm(hidden, Module::MlpNorm.of(layer));
        let raised = self.project(&normed, Module::Up.of(layer));
        let active = Activate { function: family.activation, gated: family.gated }.activate(raised.view());
        self.project(&active, Module::Down.of(layer))
    }

    fn bias(&self, param: ParamId) -> Option<View<'_>> {
        self.weights.get(&param.with(ParamKind::Bias)).map(|matrix| matrix.view())
    }

    fn project(&self, input: &Matrix, param: ParamId) -> Matrix {
        match self.quantized.get(&param) {
            Some(matrix) => matrix.project(input.view(), self.bias(param)),
            None => linear(input.view(), self.weights[&param].view(), self.bias(param)),
        }
    }

    /// Does nothing where the family has no such norm.
    fn norm(&self, hidden: Matrix, param: ParamId) -> Matrix {
        match self.weights.get(&param) {
            Some(weight) => {
                self.architecture.norm().normalize(hidden.view(), weight.view(), self.bias(param))
            }
            None => hidden,
        }
    }

    /// Norms a branch's input, in the families that do.
    fn pre_norm<'a>(&self, hidden: &'a Matrix, param: ParamId) -> Cow<'a, Matrix> {
        if self.architecture.family.norm_after {
            Cow::Borrowed(hidden)
        } else {
            Cow::Owned(self.norm(hidden.clone(), param))
        }
    }

    /// Norms a residual sum, in the families that do.
    fn post_norm(&self, hidden: Matrix, param: ParamId) -> Matrix {
        if self.architecture.family.norm_after { self.norm(hidden, param) } else { hidden }
    }
}
