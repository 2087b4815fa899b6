//! The forward pass, for every family, head and device, in training and in decoding. Activations are
//! [tokens, width].

use anyhow::Result;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::Activate;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::{Module, ParamId};

use crate::model::dropout::Site;
use crate::model::layout::Layout;

pub const BATCH_TOKENS: usize = 2048;

/// A transformer whose weights are on a device.
pub trait Network: Clone + Send + Sync + 'static {
    type Tensor: Clone + Send;

    fn architecture(&self) -> &Architecture;

    /// How many tokens an engine runs side by side.
    fn batch_tokens(&self) -> usize {
        BATCH_TOKENS
    }

    /// A pass without dropout or gradients.
    fn pass<'a>(&'a self, layout: &'a Layout) -> impl Operations<Tensor = Self::Tensor>;

    fn upload(&self, matrix: Matrix) -> Self::Tensor;

    fn download(&self, tensor: Self::Tensor) -> Result<Matrix>;
}

/// What a device computes in one pass over a [`Layout`].
pub trait Operations {
    type Tensor: Clone;

    fn architecture(&self) -> &Architecture;

    fn layout(&self) -> &Layout;

    /// The sum of each token's rows in the tables of tokens, positions and types.
    fn look_up(&self) -> Self::Tensor;

    /// Multiplies by a matrix, with its bias and whatever adapter it has.
    fn project(&self, input: Self::Tensor, param: ParamId) -> Self::Tensor;

    fn norm(&self, input: Self::Tensor, param: ParamId) -> Self::Tensor;

    /// Norms each query head and each key head.
    fn norm_heads(&self, qkv: Self::Tensor, layer: usize) -> Self::Tensor;

    fn activate(&self, input: Self::Tensor, activate: Activate) -> Self::Tensor;

    fn drop_out(&self, input: Self::Tensor, site: Site) -> Self::Tensor;

    /// Adds a branch's output, after dropout.
    fn add(&self, residual: Self::Tensor, branch: Self::Tensor, site: Site) -> Self::Tensor;

    /// The sum, and its norm.
    fn add_and_norm(
        &self,
        residual: Self::Tensor,
        branch: Self::Tensor,
        site: Site,
        param: ParamId,
    ) -> (Self::Tensor, Self::Tensor) {
        let sum = self.add(residual, branch, site);
        (sum.clone(), self.norm(sum, param))
    }

    /// Takes every token so far as [tokens, (heads + 2 x key heads) x size], and gives [queries, heads x size].
    fn attend(&self, qkv: Self::Tensor, layer: usize) -> Self::Tensor;

    /// The rows of `earlier`, then those of `later`.
    fn concatenate(&self, earlier: Self::Tensor, later: Self::Tensor) -> Self::Tensor;

    /// The rows of the wanted tokens.
    fn take_wanted(&self, hidden: Self::Tensor) -> Self::Tensor;

    /// One row for each sequence: the mean of its tokens' rows.
    fn mean_pool(&self, hidden: Self::Tensor) -> Self::Tensor;

    /// One row for each entry of the layout's `readout`.
    fn read_out(&self, hidden: Self::Tensor) -> Self::Tensor;
}

/// Each layer's queries, keys and values of every token so far. A pass adds its own.
pub type Cache<T> = Vec<T>;

/// One row for each wanted token, each sequence of a pooled output, or each entry of the readout. `None` if no token is wanted.
pub fn logits<O: Operations>(ops: &O, cache: &mut Cache<O::Tensor>) -> Option<O::Tensor> {
    let features = features(ops, cache)?;
    Some(ops.project(features, ops.architecture().head()))
}

/// What the last matrix reads. `None` if no token is wanted, and the pass only fills the cache.
pub fn features<O: Operations>(ops: &O, cache: &mut Cache<O::Tensor>) -> Option<O::Tensor> {
    let arch = ops.architecture();
    let mut hidden = embed(ops);
    for layer in 0..arch.layers.len() {
        let qkv = queries_keys_values(ops, layer, hidden.clone());
        match cache.get_mut(layer) {
            Some(past) => *past = ops.concatenate(past.clone(), qkv),
            None => cache.push(qkv),
        }
        if ops.layout().queries(arch, layer).rows.is_empty() {
            return None;
        }
        hidden = finish_layer(ops, layer, hidden, cache[layer].clone());
    }
    hidden = norm_if_any(ops, hidden, Module::FinalNorm.param());
    if arch.output.reads == Reads::Pooled && arch.pooling == Pooling::Mean {
        hidden = ops.mean_pool(hidden);
    }
    if arch.has(Module::Dense.param()) {
        let projected = ops.project(hidden, Module::Dense.param());
        let active =
            ops.activate(projected, Activate { function: arch.family.dense_activation, gated: false });
        hidden = norm_if_any(ops, active, Module::DenseNorm.param());
    }
    Some(if ops.layout().readout.is_empty() { hidden } else { ops.read_out(hidden) })
}

pub fn embed<O: Operations>(ops: &O) -> O::Tensor {
    let normed = norm_if_any(ops, ops.look_up(), Module::EmbeddingNorm.param());
    ops.drop_out(normed, Site::Embedding)
}

/// The start of a layer.
pub fn queries_keys_values<O: Operations>(ops: &O, layer: usize, mut hidden: O::Tensor) -> O::Tensor {
    let arch = ops.architecture();
    if !arch.family.norm_after {
        hidden = norm_if_any(ops, hidden, Module::AttentionNorm.of(layer));
    }
    let qkv = ops.project(hidden, Module::Qkv.of(layer));
    if arch.has(Module::QueryNorm.of(layer)) { ops.norm_heads(qkv, layer) } else { qkv }
}

/// The rest of a layer, whose input was `hidden`.
pub fn finish_layer<O: Operations>(
    ops: &O,
    layer: usize,
    mut hidden: O::Tensor,
    qkv: O::Tensor,
) -> O::Tensor {
    let arch = ops.architecture();
    let layout = ops.layout();
    if layout.queries(arch, layer).rows != layout.all.rows {
        hidden = ops.take_wanted(hidden);
    }
    let attended = ops.project(ops.attend(qkv, layer), Module::Output.of(layer));
    let attention_norm = Module::AttentionNorm.of(layer);
    let mlp_norm = Module::MlpNorm.of(layer);
    if arch.family.norm_after {
        let (_, normed) = ops.add_and_norm(hidden, attended, Site::Attention(layer), attention_norm);
        let transformed = mlp(ops, layer, normed.clone());
        let (_, output) = ops.add_and_norm(normed, transformed, Site::Mlp(layer), mlp_norm);
        output
    } else {
        let (sum, normed) = ops.add_and_norm(hidden, attended, Site::Attention(layer), mlp_norm);
        ops.add(sum, mlp(ops, layer, normed), Site::Mlp(layer))
    }
}

fn mlp<O: Operations>(ops: &O, layer: usize, input: O::Tensor) -> O::Tensor {
    let family = ops.architecture().family;
    let raised = ops.project(input, Module::Up.of(layer));
    let active = ops.activate(raised, Activate { function: family.activation, gated: family.gated });
    ops.project(active, Module::Down.of(layer))
}

fn norm_if_any<O: Operations>(ops: &O, input: O::Tensor, param: ParamId) -> O::Tensor {
    if ops.architecture().has(param) { ops.norm(input, param) } else { input }
}
