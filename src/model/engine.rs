//! Decoding and scoring in burn, many rows side by side.

use anyhow::Result;
use burn::tensor::Tensor;

use super::{Output, Pass, Sequence, Transformer, ops};
use crate::task::Engine;

pub struct BurnEngine {
    model: Transformer,
    /// The tokens that every sequence starts with, and the cache of them alone.
    start: (Vec<u32>, Vec<Tensor<2>>),
    cache: Vec<Tensor<2>>,
    /// For each sequence, where its tokens lie in the cache.
    past: Vec<Vec<usize>>,
}

impl BurnEngine {
    pub fn new(model: Transformer) -> Self {
        Self { model, start: Default::default(), cache: Vec::new(), past: Vec::new() }
    }
}

impl Engine for BurnEngine {
    fn batch_tokens(&self) -> usize {
        2048
    }

    fn begin(&mut self, start: &[u32]) -> Result<()> {
        if self.start.0 != start {
            let mut pass = Pass::default();
            if !start.is_empty() {
                let _ =
                    self.model.features(&[Sequence { ids: start, past: &[], wanted: Vec::new() }], &mut pass);
            }
            self.start = (start.to_vec(), pass.cache);
        }
        self.cache.clone_from(&self.start.1);
        self.past.clear();
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        self.past.resize(feeds.len(), (0..self.start.0.len()).collect());
        let running = feeds.iter().zip(&self.past).filter(|(ids, _)| !ids.is_empty());
        let sequences: Vec<_> =
            running.map(|(ids, past)| Sequence { ids, past, wanted: vec![ids.len() - 1] }).collect();
        let mut pass = Pass { cache: std::mem::take(&mut self.cache), ..Pass::default() };
        let (mut next, count) = (pass.cached().., sequences.len());
        let logits = ops::download(self.model.logits(&sequences, &mut pass))?;
        self.cache = pass.cache;
        for (past, ids) in self.past.iter_mut().zip(feeds) {
            past.extend(next.by_ref().take(ids.len()));
        }
        Ok(logits.rows().into_iter().take(count).map(|row| row.to_vec()).collect())
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let sequence = |ids: &&'_ [u32]| self.model.read_from(ids.len());
        let sequences: Vec<_> =
            windows.iter().map(|ids| Sequence { ids, past: &[], wanted: sequence(ids) }).collect();
        let logits = ops::download(self.model.logits(&sequences, &mut Pass::default()))?;
        let (mut rows, tags) =
            (logits.rows().into_iter(), matches!(self.model.architecture.output, Output::Tags(_)));
        let of_window =
            |ids: &&[u32]| rows.by_ref().take(if tags { ids.len() } else { 1 }).flatten().copied().collect();
        Ok(windows.iter().map(of_window).collect())
    }
}
