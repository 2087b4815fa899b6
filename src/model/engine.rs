//! Decoding in burn, many rows side by side.

use anyhow::Result;

use super::{Cache, Sequence, Transformer};
use crate::task::Engine;

pub struct BurnEngine {
    model: Transformer,
    cache: Cache,
    /// For each sequence, where its tokens lie in the cache.
    past: Vec<Vec<usize>>,
}

impl BurnEngine {
    pub fn new(model: Transformer) -> Self {
        Self { model, cache: Cache::default(), past: Vec::new() }
    }
}

impl Engine for BurnEngine {
    fn batch_tokens(&self) -> usize {
        4096
    }

    fn reset(&mut self) {
        self.cache = Cache::default();
        self.past.clear();
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        self.past.resize(feeds.len(), Vec::new());
        let running = feeds.iter().zip(&self.past).filter(|(ids, _)| !ids.is_empty());
        let sequences: Vec<Sequence> = running.map(|(ids, past)| Sequence { ids, past, wanted: 1 }).collect();
        let mut next = self.cache.tokens..;
        let logits = Transformer::values(self.model.logits(&sequences, &mut self.cache))?;
        for (past, ids) in self.past.iter_mut().zip(feeds) {
            past.extend(next.by_ref().take(ids.len()));
        }
        Ok(logits.chunks(self.model.architecture.vocab_size).map(<[f32]>::to_vec).collect())
    }
}
