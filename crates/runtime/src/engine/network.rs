//! The forward pass on ndarray, for every family and head, one sequence at a time. Activations are [tokens, width].

use anyhow::{Result, ensure};
use ndarray::{Axis, s};

use crate::kernels::activation::Activate;
use crate::kernels::attention::{Attended, Rotary};
use crate::kernels::linear::linear;
use crate::kernels::vector::vectorized;
use crate::kernels::{Matrix, View, rows_mut};
use crate::model::architecture::Architecture;
use crate::model::output::Reads;
use crate::model::param::{Module, ParamId, ParamKind};
use crate::model::weights::Weights;

pub struct Network {
    pub architecture: Architecture,
    /// For [`Self::logits`] alone, the head's are enough.
    pub weights: Weights,
}

/// For each layer, the rotated keys beside the values of every token so far.
#[derive(Clone, Default)]
pub struct KvCache(Vec<Matrix>);

impl KvCache {
    fn tokens(&self) -> usize {
        self.0.first().map_or(0, Matrix::nrows)
    }

    fn extend(&mut self, layer: usize, rows: View) -> Result<View<'_>> {
        if layer == self.0.len() {
            self.0.push(Matrix::zeros((0, rows.ncols())));
        }
        self.0[layer].append(Axis(0), rows)?;
        Ok(self.0[layer].view())
    }
}

impl Network {
    /// The last hidden states of the `wanted` among `ids`, which follow the cached tokens and join them.
    pub fn hidden_states(&self, ids: &[u32], wanted: &[usize], cache: &mut KvCache) -> Result<Matrix> {
        let first = cache.tokens();
        let depth = self.architecture.layers.len();
        let every: Vec<usize> = (0..ids.len()).collect();
        let mut hidden = self.embed(ids, first)?;
        for layer in 0..depth {
            let rows = if layer + 1 == depth { wanted } else { &every };
            let attended = self.attention(layer, hidden.clone(), rows, first, cache)?;
            hidden = self.post_norm(hidden.select(Axis(0), rows) + attended, Module::AttentionNorm.of(layer));
            let transformed = self.mlp(layer, hidden.clone());
            hidden = self.post_norm(hidden + transformed, Module::MlpNorm.of(layer));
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
        self.project(&hidden, arch.head()).into_iter().collect()
    }

    fn embed(&self, ids: &[u32], first: usize) -> Result<Matrix> {
        let arch = &self.architecture;
        let types = arch.token_types(ids);
        let ids: Vec<usize> = ids.iter().map(|id| *id as usize).collect();
        ensure!(!ids.is_empty(), "there are no tokens to read");
        ensure!(ids.iter().all(|id| *id < arch.vocab_size), "the tokenizer has more tokens than the model");
        let mut hidden = self.weights[&Module::Embedding.param()].select(Axis(0), &ids);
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

    /// All of `hidden` joins the cache, and its `rows` get an output. Its first token is at position `first`.
    fn attention(
        &self,
        layer: usize,
        hidden: Matrix,
        rows: &[usize],
        first: usize,
        cache: &mut KvCache,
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
        let (queries, memory) = qkv.view().split_at(Axis(1), heads.width());
        let memory = cache.extend(layer, memory)?;
        let queries = queries.select(Axis(0), rows);
        let positions: Vec<usize> = rows.iter().map(|row| first + row).collect();
        let sequence = Attended { queries: queries.view(), positions: &positions, memory: memory.view() };
        let mut mixed = Matrix::zeros(queries.dim());
        vectorized(
            #[inline(always)]
            || heads.attend(sequence, mixed.view_mut()),
        );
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

    fn mlp(&self, layer: usize, hidden: Matrix) -> Matrix {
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
        linear(input.view(), self.weights[&param].view(), self.bias(param))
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
    fn pre_norm(&self, hidden: Matrix, param: ParamId) -> Matrix {
        if self.architecture.family.norm_after { hidden } else { self.norm(hidden, param) }
    }

    /// Norms a residual sum, in the families that do.
    fn post_norm(&self, hidden: Matrix, param: ParamId) -> Matrix {
        if self.architecture.family.norm_after { self.norm(hidden, param) } else { hidden }
    }
}
