//! An engine that takes no further pass once its request's time is up, so that no request holds a worker for long.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Result, ensure};
use toolkit_runtime::engine::Engine;

#[derive(Clone, Default)]
pub struct Deadline(Arc<Mutex<Option<Instant>>>);

impl Deadline {
    pub fn set(&self, at: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = at;
    }

    fn check(&self) -> Result<()> {
        let at = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(at.is_none_or(|at| Instant::now() < at), "the request's time is up");
        Ok(())
    }
}

pub struct TimedEngine {
    pub inner: Box<dyn Engine>,
    pub deadline: Deadline,
}

impl Engine for TimedEngine {
    fn batch_tokens(&self) -> usize {
        self.inner.batch_tokens()
    }

    fn begin(&mut self, start: &[u32]) -> Result<()> {
        self.inner.begin(start)
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        self.deadline.check()?;
        self.inner.forward(feeds)
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        self.deadline.check()?;
        self.inner.score(windows)
    }

    fn tokenize(&self, text: &str, stock: bool) -> Option<Vec<u32>> {
        self.inner.tokenize(text, stock)
    }
}
