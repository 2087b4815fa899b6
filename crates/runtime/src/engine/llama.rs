//! llama.cpp as an engine.

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{LlamaContextParams, LlamaPoolingType};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::token::LlamaToken;

use crate::engine::Engine;
use crate::engine::contention::Contention;
use crate::engine::network::Network;
use crate::host;
use crate::kernels::{Matrix, threads};

pub const VERSION: &str = "0.1.161";

self_cell::self_cell!(
    /// A model, and the context that borrows it.
    struct Loaded {
        owner: LlamaModel,
        #[covariant]
        dependent: LlamaContext,
    }
);

// SAFETY: llama.cpp ties neither a model nor a context to the thread that made it, and only this value holds them.
unsafe impl Send for Loaded {}

/// What a context is made with.
#[derive(Clone, Copy)]
struct Settings {
    context: usize,
    has_head: bool,
    threads: usize,
}

impl Settings {
    fn open(self, model: &LlamaModel) -> Result<LlamaContext<'_>> {
        let Self { context, has_head, threads } = self;
        let params = LlamaContextParams::default()
            .with_n_ctx(NonZeroU32::new(context as u32))
            .with_n_batch(context as u32)
            // Tokens that see later ones must all be in one pass.
            .with_n_ubatch(if has_head { context } else { context.min(128) } as u32)
            .with_embeddings(has_head)
            .with_pooling_type(LlamaPoolingType::None)
            .with_no_perf(true)
            .with_n_threads(threads as i32)
            .with_n_threads_batch(threads as i32);
        Ok(model.new_context(backend()?, params)?)
    }
}

fn backend() -> Result<&'static LlamaBackend> {
    static BACKEND: LazyLock<Result<LlamaBackend, String>> = LazyLock::new(|| {
        llama_cpp_2::send_logs_to_tracing(llama_cpp_2::LogOptions::default().with_logs_enabled(false));
        LlamaBackend::init().map_err(|error| error.to_string())
    });
    BACKEND.as_ref().map_err(|error| anyhow!("llama.cpp did not start: {error}"))
}

pub struct Llama {
    loaded: Loaded,
    settings: Settings,
    contention: Contention,
    /// A label or tag head, which is applied here to llama.cpp's hidden states.
    head: Option<Network>,
    /// The tokens that every sequence starts with, which stay in the cache.
    start: Vec<u32>,
    length: usize,
}

/// On x86-64 the linked llama.cpp is compiled for these, and would die of an illegal instruction without them.
pub fn check_cpu() -> Result<()> {
    let present = host::cpu_features();
    let needed = ["avx2", "fma", "f16c", "bmi2"];
    let missing: Vec<&str> = needed.into_iter().filter(|feature| !present.contains(feature)).collect();
    let runs = !cfg!(target_arch = "x86_64") || missing.is_empty();
    ensure!(
        runs,
        "this CPU lacks {}, which llama.cpp needs; give the export runtime = \"native\"",
        missing.join(", ")
    );
    Ok(())
}

impl Llama {
    pub(super) fn load(file: &Path, head: Option<Network>, context: usize, threads: usize) -> Result<Self> {
        check_cpu()?;
        let model =
            LlamaModel::load_from_file(backend()?, file, &LlamaModelParams::default().with_n_gpu_layers(0))?;
        let settings = Settings { context, has_head: head.is_some(), threads };
        let loaded = Loaded::try_new(model, |model| settings.open(model))?;
        let contention = Contention::new(threads, Instant::now());
        Ok(Self { loaded, settings, contention, head, start: Vec::new(), length: 0 })
    }

    /// A context keeps the threads that it was made with, so another number takes a new one.
    fn adapt_threads(&mut self) -> Result<()> {
        let threads = self.contention.threads(Instant::now());
        if threads == self.settings.threads {
            return Ok(());
        }
        let settings = Settings { threads, ..self.settings };
        self.loaded.with_dependent_mut(|model, context| settings.open(model).map(|new| *context = new))?;
        self.settings = settings;
        self.start.clear();
        Ok(())
    }

    fn context(&self) -> &LlamaContext<'_> {
        self.loaded.borrow_dependent()
    }

    fn feed(&mut self, ids: &[u32], wanted: impl Fn(usize) -> bool) -> Result<()> {
        // llama.cpp aborts the process on a batch larger than it was set up for.
        ensure!(
            ids.len() <= self.context().n_batch() as usize,
            "the prompt is longer than the model's context"
        );
        let mut batch = LlamaBatch::new(ids.len(), 1);
        for (index, id) in ids.iter().enumerate() {
            batch.add(LlamaToken(*id as i32), (self.length + index) as i32, &[0], wanted(index))?;
        }
        self.length += ids.len();
        let began = Instant::now();
        self.loaded.with_dependent_mut(|_, context| context.decode(&mut batch))?;
        self.contention.count_pass(ids.len(), began.elapsed());
        Ok(())
    }
}

impl Engine for Llama {
    fn begin(&mut self, start: &[u32]) -> Result<()> {
        self.adapt_threads()?;
        self.length = if self.start == start { start.len() } else { 0 };
        // Dropping the cells is enough; `clear_kv_cache` would also zero the whole buffer.
        let kept = Some(self.length as u32);
        if self.loaded.with_dependent_mut(|_, context| context.kv_cache_seq_rm(0, kept, None)).is_err() {
            self.loaded.with_dependent_mut(|_, context| context.clear_kv_cache());
            self.length = 0;
        }
        if self.length < start.len() {
            self.start.clear();
            self.feed(start, |_| false)?;
        }
        self.start = start.to_vec();
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let [ids] = feeds else { bail!("llama.cpp is fed one row at a time") };
        self.feed(ids, |index| index + 1 == ids.len())?;
        Ok(vec![self.context().get_logits_ith(ids.len() as i32 - 1).to_vec()])
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let [ids] = windows else { bail!("llama.cpp is fed one row at a time") };
        self.begin(&[])?;
        // llama.cpp has no token types, so the file holds each token a second time for a pair's second text.
        let arch = &self.head.as_ref().context("the bundle has no head")?.architecture;
        let typed =
            ids.iter().zip(arch.token_types(ids)).map(|(id, kind)| id + (kind * arch.vocab_size) as u32);
        self.feed(&typed.collect::<Vec<_>>(), |_| true)?;
        let head = self.head.as_ref().context("the bundle has no head")?;
        let mut hidden = Matrix::zeros((0, head.architecture.hidden_size));
        for position in head.architecture.pooled_positions(ids.len()) {
            hidden.push_row(self.context().embeddings_ith(position as i32)?.into())?;
        }
        Ok(vec![threads::alone(|| head.logits(hidden))])
    }

    fn tokenize(&self, text: &str, stock: bool) -> Option<Vec<u32>> {
        let tokens = self.loaded.borrow_owner().vocab().tokenize(text.as_bytes(), stock, stock);
        Some(tokens.into_iter().map(|token| token.0 as u32).collect())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_in_keys_and_evidence_is_the_one_linked() {
        let linked = format!("name = \"llama-cpp-sys-2\"\nversion = \"{}\"", super::VERSION);
        assert!(include_str!("../../../../Cargo.lock").contains(&linked));
    }
}
