//! A model on any device, for callers that want only its results.

use anyhow::Result;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::kernels::Matrix;

use crate::model::engine::BatchEngine;
use crate::model::forward::{self, Cache, Network};
use crate::model::layout::Layout;

pub trait Inference: Send + Sync {
    fn engine(&self) -> Box<dyn Engine>;

    /// What the last matrix reads.
    fn features(&self, layout: &Layout) -> Result<Matrix>;

    /// The first layer's input.
    fn embed(&self, layout: &Layout) -> Result<Matrix>;

    fn layer(&self, layer: usize, layout: &Layout, input: Matrix) -> Result<LayerResult>;
}

pub struct LayerResult {
    /// Each token's queries, keys and values.
    pub qkv: Matrix,
    pub output: Matrix,
}

impl<N: Network> Inference for N {
    fn engine(&self) -> Box<dyn Engine> {
        Box::new(BatchEngine::new(self.clone()))
    }

    fn features(&self, layout: &Layout) -> Result<Matrix> {
        match forward::features(&self.pass(layout), &mut Cache::new()) {
            Some(features) => self.download(features),
            None => Ok(Matrix::zeros((0, self.architecture().hidden_size))),
        }
    }

    fn embed(&self, layout: &Layout) -> Result<Matrix> {
        self.download(forward::embed(&self.pass(layout)))
    }

    fn layer(&self, layer: usize, layout: &Layout, input: Matrix) -> Result<LayerResult> {
        let input = self.upload(input);
        let pass = self.pass(layout);
        let qkv = forward::queries_keys_values(&pass, layer, input.clone());
        let output = forward::finish_layer(&pass, layer, input, qkv.clone());
        Ok(LayerResult { qkv: self.download(qkv)?, output: self.download(output)? })
    }
}
