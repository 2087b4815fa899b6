//! The native engine: f32 or q8_0 weights on any CPU, in pure Rust.

use std::sync::Arc;

use anyhow::{Result, bail};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::engine::Engine;
use crate::engine::network::{KvCache, Network};
use crate::kernels::threads;
use crate::model::architecture::Architecture;
use crate::model::weights::Weights;

pub struct Native {
    network: Arc<Network>,
    /// Without one, only the caller's thread is used.
    pool: Option<ThreadPool>,
    /// The tokens that every sequence starts with.
    start: Vec<u32>,
    /// The cache of `start` alone.
    start_cache: KvCache,
    cache: KvCache,
}

impl Native {
    pub fn new(architecture: Architecture, weights: Weights) -> Self {
        Self::of(Arc::new(Network::in_f32(architecture, weights)))
    }

    pub(super) fn of(network: Arc<Network>) -> Self {
        Self {
            network,
            pool: None,
            start: Vec::new(),
            start_cache: KvCache::default(),
            cache: KvCache::default(),
        }
    }

    /// WebAssembly has no threads, and runs on the caller's.
    pub fn with_threads(mut self, threads: usize) -> Result<Self> {
        if threads > 1 && !cfg!(target_family = "wasm") {
            self.pool = Some(ThreadPoolBuilder::new().num_threads(threads).build()?);
        }
        Ok(self)
    }

    fn logits(&self, ids: &[u32], wanted: &[usize], cache: &mut KvCache) -> Result<Vec<f32>> {
        let pass = || Ok(self.network.logits(self.network.hidden_states(ids, wanted, cache)?));
        match &self.pool {
            Some(pool) => pool.install(pass),
            None => threads::alone(pass),
        }
    }
}

impl Engine for Native {
    fn share(&self) -> Option<Box<dyn Engine>> {
        Some(Box::new(Self::of(self.network.clone())))
    }

    fn begin(&mut self, start: &[u32]) -> Result<()> {
        if self.start != start {
            let mut cache = KvCache::default();
            if let Some(last) = start.len().checked_sub(1) {
                self.logits(start, &[last], &mut cache)?;
            }
            self.start = start.to_vec();
            self.start_cache = cache;
        }
        self.cache.clone_from(&self.start_cache);
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let [ids] = feeds else { bail!("the native engine is fed one row at a time") };
        let Some(last) = ids.len().checked_sub(1) else { return Ok(Vec::new()) };
        let mut cache = std::mem::take(&mut self.cache);
        let logits = self.logits(ids, &[last], &mut cache)?;
        self.cache = cache;
        Ok(vec![logits])
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let mut scores = Vec::new();
        for ids in windows {
            let wanted = self.network.architecture.pooled_positions(ids.len());
            scores.push(self.logits(ids, &wanted, &mut KvCache::default())?);
        }
        Ok(scores)
    }
}
