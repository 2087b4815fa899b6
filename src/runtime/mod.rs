//! A bundle in the runtime that will serve it.

pub mod host;
mod llama;
mod onnx;
pub mod onnx_library;
pub mod worker;

use std::path::Path;

use anyhow::{Context, Result};
use burn::tensor::Device;

use crate::export::Manifest;
use crate::model::{BurnEngine, Model, Transformer};
use crate::recipe::{Decoding, Export};
use crate::task::bpe::Bpe;
use crate::task::{Engine, Reply, Task, Tokenizer};

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Onnx,
    Llama,
    Burn,
}

impl Runtime {
    pub fn of(export: Export) -> Self {
        match export {
            Export::OnnxInt8 | Export::OnnxF32 => Self::Onnx,
            Export::GgufQ8 | Export::GgufF16 => Self::Llama,
            Export::Safetensors => Self::Burn,
        }
    }

    /// Its name and version, or why it cannot run here. `fetch` allows a download.
    pub fn version(self, fetch: bool) -> Result<String> {
        match self {
            Self::Onnx => Ok(format!("ONNX Runtime {}", onnx_library::find(fetch)?.version)),
            Self::Llama => llama::check_cpu().map(|()| format!("llama.cpp (llama-cpp-2 {})", llama::VERSION)),
            Self::Burn => Ok(format!("burn (toolkit {})", env!("CARGO_PKG_VERSION"))),
        }
    }
}

pub struct Predictor {
    pub task: Task,
    pub engine: Box<dyn Engine>,
}

impl Predictor {
    /// Reads nothing outside `bundle`.
    pub fn load(bundle: &Path, manifest: &Manifest, threads: usize) -> Result<Self> {
        let tokenizer = Tokenizer::new(&Bpe::read(&bundle.join(Model::TOKENIZER))?)?;
        let file = bundle.join(&manifest.model_file);
        let load = || -> Result<Box<dyn Engine>> {
            Ok(match Runtime::of(manifest.export) {
                Runtime::Onnx => {
                    Box::new(onnx::Onnx::load(&file, &Model::read_architecture(bundle)?, threads)?)
                }
                Runtime::Llama => Box::new(llama::Llama::load(&file, manifest.spec.context, threads)?),
                Runtime::Burn => {
                    let Model { architecture, weights, .. } = Model::load(bundle)?;
                    Box::new(BurnEngine::new(Transformer::new(&architecture, &weights, &Device::flex())))
                }
            })
        };
        let engine = load().with_context(|| format!("cannot load {}", file.display()))?;
        Ok(Self { task: Task::new(manifest.spec.clone(), tokenizer)?, engine })
    }

    /// `prompt` indexes the manifest's prompts.
    pub fn answer(&mut self, text: &str, prompt: usize, decoding: Decoding) -> Result<Reply> {
        let prompt = self.task.spec.prompts.get(prompt).context("the bundle has no such prompt")?;
        self.task.answer(self.engine.as_mut(), &[text], prompt, decoding)?.pop().context("no reply")
    }
}
