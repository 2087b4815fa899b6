//! Decoding and scoring on the training device, many rows side by side.

use anyhow::Result;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::output::Reads;

use crate::model::forward::{self, Cache, Network};
use crate::model::layout::{Layout, Sequence};

pub struct BatchEngine<N: Network> {
    model: N,
    /// The tokens that every sequence starts with.
    start: Vec<u32>,
    /// The cache of `start` alone.
    start_cache: Cache<N::Tensor>,
    cache: Cache<N::Tensor>,
    /// The tokens in `cache`.
    cached: usize,
    /// For each sequence, where its tokens lie in the cache.
    past: Vec<Vec<usize>>,
}

impl<N: Network> BatchEngine<N> {
    pub fn new(model: N) -> Self {
        Self {
            model,
            start: Vec::new(),
            start_cache: Cache::new(),
            cache: Cache::new(),
            cached: 0,
            past: Vec::new(),
        }
    }
}

fn logits<N: Network>(model: &N, layout: &Layout, cache: &mut Cache<N::Tensor>) -> Result<Matrix> {
    if !layout.ids.is_empty()
        && let Some(logits) = forward::logits(&model.pass(layout), cache)
    {
        return model.download(logits);
    }
    Ok(Matrix::zeros((0, model.architecture().classes())))
}

impl<N: Network> Engine for BatchEngine<N> {
    fn batch_tokens(&self) -> usize {
        self.model.batch_tokens()
    }

    fn begin(&mut self, start: &[u32]) -> Result<()> {
        if self.start != start {
            let layout = Layout::new(&[Sequence { ids: start, past: &[], wanted: Vec::new() }], 0);
            self.start_cache.clear();
            logits(&self.model, &layout, &mut self.start_cache)?;
            self.start = start.to_vec();
        }
        self.cache.clone_from(&self.start_cache);
        self.cached = start.len();
        self.past.clear();
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        self.past.resize(feeds.len(), (0..self.start.len()).collect());
        let running = feeds.iter().zip(&self.past).filter(|(ids, _)| !ids.is_empty());
        let sequences: Vec<_> =
            running.map(|(ids, past)| Sequence { ids, past, wanted: vec![ids.len() - 1] }).collect();
        let logits = logits(&self.model, &Layout::new(&sequences, self.cached), &mut self.cache)?;
        for (past, ids) in self.past.iter_mut().zip(feeds) {
            past.extend(self.cached..self.cached + ids.len());
            self.cached += ids.len();
        }
        Ok(logits.rows().into_iter().map(|row| row.to_vec()).collect())
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let arch = self.model.architecture();
        let sequences: Vec<_> = windows
            .iter()
            .map(|ids| Sequence { ids, past: &[], wanted: arch.pooled_positions(ids.len()) })
            .collect();
        let logits = logits(&self.model, &Layout::new(&sequences, 0), &mut Cache::new())?;
        let mut rows = logits.rows().into_iter();
        let mut scores = Vec::new();
        for ids in windows {
            let count = if arch.output.reads == Reads::EachToken { ids.len() } else { 1 };
            scores.push(rows.by_ref().take(count).flatten().copied().collect());
        }
        Ok(scores)
    }
}
