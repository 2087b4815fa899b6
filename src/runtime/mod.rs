//! A bundle in the runtime that will serve it.

pub mod host;
mod llama;
mod onnx;
pub mod onnx_library;
pub mod pool;
pub mod worker;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use serde_json::{Value, json};

use crate::error::bad_input;
use crate::export::{HEAD_FILE, Manifest};
use crate::log;
use crate::model::{BurnEngine, Model, Transformer};
use crate::recipe::Export;
use crate::task::{Engine, Reply, Task, Tokenizer, Vocab, Way};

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
            Export::GgufQ8 | Export::GgufF16 | Export::GgufBf16 | Export::GgufQ4 => Self::Llama,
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
    /// How `predict` asks.
    pub way: Way,
}

impl Predictor {
    /// Reads nothing outside `bundle`.
    pub fn load(bundle: &Path, manifest: &Manifest, threads: usize) -> Result<Self> {
        let file = bundle.join(&manifest.model_file);
        let load = || -> Result<Box<dyn Engine>> {
            let shape = Model::read_architecture(bundle)?;
            Ok(match Runtime::of(manifest.export) {
                Runtime::Onnx => Box::new(onnx::Onnx::load(&file, &shape, threads)?),
                Runtime::Llama => {
                    let read =
                        |_| Model::read_slots(&shape, &bundle.join(HEAD_FILE), shape.classifier_slots());
                    let head = manifest.separate_head.as_ref().map(read).transpose()?;
                    let head = head.map(|weights| Transformer::new(&shape, weights, &Device::flex()));
                    Box::new(llama::Llama::load(&file, head, manifest.spec.context, threads)?)
                }
                Runtime::Burn => {
                    let weights = Model::read_slots(&shape, &file, shape.slots())?;
                    Box::new(BurnEngine::new(Transformer::new(&shape, weights, &Device::flex())))
                }
            })
        };
        let read_task = || {
            Task::new(manifest.spec.clone(), Tokenizer::new(&Vocab::read(&bundle.join(Model::TOKENIZER))?)?)
        };
        // The two take about as long, so side by side they halve the cold start.
        let (task, engine) = std::thread::scope(|scope| {
            let task = (threads > 1).then(|| scope.spawn(read_task));
            let engine = load().with_context(|| format!("cannot load {}", file.display()));
            (task.and_then(|thread| thread.join().ok()), engine)
        });
        Ok(Self { way: manifest.way(), engine: engine?, task: task.unwrap_or_else(read_task)? })
    }

    pub fn answer(&mut self, text: &str, way: Way) -> Result<Reply> {
        self.task.answer(self.engine.as_mut(), &[text], way)?.pop().context("no reply")
    }

    pub fn answer_all(&mut self, texts: &[&str]) -> Result<Vec<Reply>> {
        log::bar("answering", texts.len())
            .wrap_iter(texts.iter())
            .map(|text| self.answer(text, self.way))
            .collect()
    }

    /// The answer as `predict` prints it, with the `top` best labels if any are asked for.
    pub fn predict(&mut self, text: &str, top: usize) -> Result<Value> {
        let refused =
            |error: String| bad_input(error, "shorten the text, or train with a larger `max_length`");
        self.task.readable(text).map_err(|error| refused(error.to_string()))?;
        let reply = self.answer(text, self.way)?;
        ensure!(reply.answer.is_some(), reply.error.unwrap_or_default());
        let mut json = reply.to_json(text);
        if top > 0 {
            let ranked = self.task.ranked_labels(self.engine.as_mut(), text, &reply)?.into_iter().take(top);
            json["top"] = ranked.map(|(label, score)| json!({"label": label, "score": score})).collect();
        }
        Ok(json)
    }

    /// A row's line of output: its `id`, then its answer or its error.
    pub fn line(id: Option<Value>, answer: Result<Value>) -> Value {
        let answer = answer.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        let answer =
            answer.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
        id.map(|id| ("id".to_owned(), id)).into_iter().chain(answer).collect()
    }
}
