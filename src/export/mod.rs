//! A trained model to the files that a runtime loads.

pub mod gguf;
mod manifest;
mod onnx;
mod quantize;

use std::path::Path;

use anyhow::Result;

pub use manifest::{Manifest, Origin};

use crate::model::Model;
use crate::recipe::{Artifact, Export};
use crate::store::atomic;

/// Where each ecosystem's loaders look for the model.
pub fn model_file(export: Export) -> &'static str {
    match export {
        Export::OnnxInt8 => "onnx/model_quantized.onnx",
        Export::OnnxF32 => "onnx/model.onnx",
        Export::GgufQ8 => "model-q8_0.gguf",
        Export::GgufF16 => "model-f16.gguf",
        Export::Safetensors => Model::WEIGHTS,
    }
}

/// Writes the model file into `folder`, with the tokenizer and config files beside it.
pub fn write(artifact: &Artifact, trained: &Path, context: usize, folder: &Path) -> Result<()> {
    let (model, path) = (Model::load(trained)?, folder.join(model_file(artifact.export)));
    match artifact.export {
        Export::OnnxInt8 => {
            onnx::write(&model, onnx::Precision::Int8 { reduce_range: artifact.reduce_range() }, &path)?
        }
        Export::OnnxF32 => onnx::write(&model, onnx::Precision::F32, &path)?,
        Export::GgufQ8 => gguf::write(&model, artifact.model_name, context, gguf::Storage::Q8, &path)?,
        Export::GgufF16 => gguf::write(&model, artifact.model_name, context, gguf::Storage::F16, &path)?,
        Export::Safetensors => atomic::copy(&trained.join(Model::WEIGHTS), &path)?,
    }
    Model::COMPANIONS.iter().try_for_each(|name| atomic::copy(&trained.join(name), &folder.join(name)))
}
