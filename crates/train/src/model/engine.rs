//! Decoding and scoring in burn, many rows side by side.

use anyhow::Result;
use burn::tensor::{Device, Tensor};
use toolkit_runtime::engine::Engine;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::trained::Model;

use crate::model::layout::Sequence;
use crate::model::ops::download;
use crate::model::transformer::{Pass, Transformer};

pub struct BurnEngine {
    model: Transformer,
    /// The tokens that every sequence starts with.
    start: Vec<u32>,
    /// The cache of `start` alone.
    start_cache: Vec<Tensor<2>>,
    cache: Vec<Tensor<2>>,
    /// For each sequence, where its tokens lie in the cache.
    past: Vec<Vec<usize>>,
}

impl BurnEngine {
    pub fn new(model: Transformer) -> Self {
        Self { model, start: Vec::new(), start_cache: Vec::new(), cache: Vec::new(), past: Vec::new() }
    }

    pub fn on_cpu(model: Model) -> Self {
        Self::new(Transformer::new(&model.architecture, model.weights, &Device::flex()))
    }
}

impl Engine for BurnEngine {
    fn batch_tokens(&self) -> usize {
        2048
    }

    fn begin(&mut self, start: &[u32]) -> Result<()> {
        if self.start != start {
            let mut pass = Pass::default();
            if !start.is_empty() {
                let sequence = Sequence { ids: start, past: &[], wanted: Vec::new() };
                let _ = self.model.features(&[sequence], &mut pass);
            }
            self.start = start.to_vec();
            self.start_cache = pass.cache;
        }
        self.cache.clone_from(&self.start_cache);
        self.past.clear();
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        self.past.resize(feeds.len(), (0..self.start.len()).collect());
        let running = feeds.iter().zip(&self.past).filter(|(ids, _)| !ids.is_empty());
        let sequences: Vec<_> =
            running.map(|(ids, past)| Sequence { ids, past, wanted: vec![ids.len() - 1] }).collect();
        let count = sequences.len();
        let mut pass = Pass { cache: std::mem::take(&mut self.cache), ..Pass::default() };
        let mut next = pass.cached();
        let logits = download(self.model.logits(&sequences, &mut pass))?;
        self.cache = pass.cache;
        for (past, ids) in self.past.iter_mut().zip(feeds) {
            past.extend(next..next + ids.len());
            next += ids.len();
        }
        Ok(logits.rows().into_iter().take(count).map(|row| row.to_vec()).collect())
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let arch = &self.model.architecture;
        let sequences: Vec<_> = windows
            .iter()
            .map(|ids| Sequence { ids, past: &[], wanted: arch.pooled_positions(ids.len()) })
            .collect();
        let logits = download(self.model.logits(&sequences, &mut Pass::default()))?;
        let mut rows = logits.rows().into_iter();
        let mut scores = Vec::new();
        for ids in windows {
            let count = if arch.output.reads == Reads::EachToken { ids.len() } else { 1 };
            scores.push(rows.by_ref().take(count).flatten().copied().collect());
        }
        Ok(scores)
    }
}
