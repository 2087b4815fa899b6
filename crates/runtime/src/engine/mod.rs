//! What runs a model: the native engine, ONNX Runtime or llama.cpp, behind one trait.

#[cfg(feature = "llama")]
mod contention;
mod gguf_network;
#[cfg(feature = "llama")]
pub mod llama;
pub mod native;
mod network;
#[cfg(feature = "onnx")]
pub mod onnx;
#[cfg(feature = "onnx")]
pub mod onnx_library;
pub mod runtime;

use anyhow::{Result, ensure};

use crate::model::output::Reads;

/// An optional input of a generator's ONNX graph: how many of the last tokens get logits. By default all do.
pub const LOGITS_TO_KEEP: &str = "num_logits_to_keep";

/// A model that turns token ids into logits.
pub trait Engine: Send {
    /// How many tokens may run side by side. With 0 each row runs alone, as a dynamically quantized graph
    /// must: its scales are taken over all that it is fed.
    fn batch_tokens(&self) -> usize {
        0
    }

    /// Another engine on the same weights, for one thread, where that needs no copy of them.
    fn share(&self) -> Option<Box<dyn Engine>> {
        None
    }

    /// Forgets all sequences. The next ones follow `start`, which is computed only if it differs from the last.
    fn begin(&mut self, start: &[u32]) -> Result<()>;

    /// Extends sequence `i` by `feeds[i]`, and returns the next token's logits for each feed that is not empty.
    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>>;

    /// For each window, its pooled logits, or those of one token after another.
    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>>;

    /// The ids from the runtime's own tokenizer, if it has one. `stock` frames the text and reads control tokens.
    fn tokenize(&self, _text: &str, _stock: bool) -> Option<Vec<u32>> {
        None
    }
}

/// [`Engine::score`], in batches that the engine takes.
pub fn score_windows(
    engine: &mut dyn Engine,
    windows: &[&[u32]],
    reads: Reads,
    classes: usize,
) -> Result<Vec<Vec<f32>>> {
    let mut scores = Vec::new();
    let mut rest = windows;
    while !rest.is_empty() {
        let (batch, later) = rest.split_at(batch_size(rest, engine.batch_tokens()));
        scores.extend(engine.score(batch)?);
        rest = later;
    }
    let rows = |ids: &[u32]| if reads == Reads::EachToken { ids.len() } else { 1 };
    let fits = scores.iter().map(Vec::len).eq(windows.iter().map(|ids| rows(ids) * classes));
    ensure!(fits, "the model's output does not fit the manifest's {classes} classes");
    Ok(scores)
}

/// How many of the first windows fit in `tokens`, and at least one.
fn batch_size(windows: &[&[u32]], tokens: usize) -> usize {
    let mut total = 0;
    for (count, ids) in windows.iter().enumerate() {
        total += ids.len();
        if total > tokens {
            return count.max(1);
        }
    }
    windows.len()
}
