//! llama.cpp as an engine.

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::token::LlamaToken;

use super::host;
use crate::task::Engine;

pub const VERSION: &str = "0.1.161";

pub struct Llama {
    model: &'static LlamaModel,
    context: LlamaContext<'static>,
    length: usize,
}

/// On x86-64 the linked llama.cpp is compiled for these, and would die of an illegal instruction without them.
pub fn check_cpu() -> Result<()> {
    let (present, needed) = (host::cpu_features(), ["avx2", "fma", "f16c", "bmi2"]);
    let missing: Vec<&str> = needed.into_iter().filter(|feature| !present.contains(feature)).collect();
    let runs = !cfg!(target_arch = "x86_64") || missing.is_empty();
    ensure!(runs, "this CPU lacks {}, which llama.cpp needs; use the ONNX exports here", missing.join(", "));
    Ok(())
}

impl Llama {
    /// A process loads one model and keeps it to the end, so what the context borrows is never freed.
    pub fn load(file: &Path, context: usize, threads: usize) -> Result<Self> {
        check_cpu()?;
        llama_cpp_2::send_logs_to_tracing(llama_cpp_2::LogOptions::default().with_logs_enabled(false));
        let backend = Box::leak(Box::new(LlamaBackend::init()?));
        let model =
            LlamaModel::load_from_file(backend, file, &LlamaModelParams::default().with_n_gpu_layers(0))?;
        let model = Box::leak(Box::new(model));
        let settings = LlamaContextParams::default()
            .with_n_ctx(NonZeroU32::new(context as u32))
            .with_n_batch(context as u32)
            .with_n_threads(threads as i32)
            .with_n_threads_batch(threads as i32);
        Ok(Self { model, context: model.new_context(backend, settings)?, length: 0 })
    }
}

impl Engine for Llama {
    fn reset(&mut self) {
        // Dropping the cells is enough; `clear_kv_cache` would also zero the whole buffer.
        if self.context.kv_cache_seq_rm(0, None, None).is_err() {
            self.context.clear_kv_cache();
        }
        self.length = 0;
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let [ids] = feeds else { bail!("llama.cpp is fed one row at a time") };
        let mut batch = LlamaBatch::new(ids.len(), 1);
        // llama.cpp aborts the process on a batch larger than it was set up for.
        ensure!(
            ids.len() <= self.context.n_batch() as usize,
            "the prompt is longer than the model's context"
        );
        for (index, id) in ids.iter().enumerate() {
            batch.add(LlamaToken(*id as i32), (self.length + index) as i32, &[0], index + 1 == ids.len())?;
        }
        self.context.decode(&mut batch)?;
        self.length += ids.len();
        Ok(vec![self.context.get_logits_ith(batch.n_tokens() - 1).to_vec()])
    }

    fn tokenize(&self, text: &str, stock: bool) -> Option<Vec<u32>> {
        Some(
            self.model
                .vocab()
                .tokenize(text.as_bytes(), stock, stock)
                .into_iter()
                .map(|token| token.0 as u32)
                .collect(),
        )
    }
}

#[test]
fn the_version_in_keys_and_evidence_is_the_one_linked() {
    assert!(
        include_str!("../../Cargo.lock")
            .contains(&format!("name = \"llama-cpp-sys-2\"\nversion = \"{VERSION}\""))
    );
}
