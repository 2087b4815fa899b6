//! A trained model to the files that a runtime loads.

pub mod gguf;
mod harm;
mod manifest;
pub mod onnx;
mod quantize;

use std::path::Path;

use anyhow::Result;

pub use harm::Harm;
pub use manifest::{Manifest, Origin, SeparateHead};

use crate::model::{Architecture, Model, Output, Part, Pooling, Role};
use crate::recipe::{Artifact, Export};
use crate::store::atomic;
use gguf::Storage;
use onnx::{Precision, Repairs};

pub const HEAD_FILE: &str = "head.safetensors";

/// Where each ecosystem's loaders look for the model.
pub fn model_file(export: Export) -> String {
    match export {
        Export::OnnxInt8 => "onnx/model_quantized.onnx".into(),
        Export::OnnxF32 => "onnx/model.onnx".into(),
        Export::Safetensors => Model::WEIGHTS.into(),
        gguf => format!("{gguf}.gguf").replacen("gguf", "model", 1),
    }
}

/// Writes the model file into `folder`, with the tokenizer and config files of `trained` beside it.
pub fn write(
    artifact: &Artifact,
    model: &Model,
    trained: &Path,
    context: usize,
    repairs: &Repairs,
    folder: &Path,
) -> Result<Option<SeparateHead>> {
    for name in Model::COMPANIONS.into_iter().filter(|name| trained.join(name).exists()) {
        atomic::copy(&trained.join(name), &folder.join(name))?;
    }
    let (path, shape) = (folder.join(model_file(artifact.export)), &model.architecture);
    let int8 = || Precision::Int8 { reduce_range: artifact.reduce_range(), repairs: repairs.clone() };
    let storage = match artifact.export {
        Export::OnnxInt8 => return onnx::write(model, int8(), &path).map(|()| None),
        Export::OnnxF32 => return onnx::write(model, Precision::F32, &path).map(|()| None),
        Export::Safetensors => return atomic::copy(&trained.join(Model::WEIGHTS), &path).map(|()| None),
        Export::GgufQ8 => Storage::Q8,
        Export::GgufF16 => Storage::F16,
        Export::GgufBf16 => Storage::Bf16,
        Export::GgufQ4 => Storage::Q4K,
    };
    gguf::write(model, artifact.model_name, context, storage, &path)?;
    if shape.output == Output::Tokens {
        return Ok(None);
    }
    model.write_slots(&folder.join(HEAD_FILE), shape.classifier_slots())?;
    Ok(Some(SeparateHead { file: HEAD_FILE.into(), steps: head_steps(shape) }))
}

/// llama.cpp has no tag head, and label heads for only some families and in only some forms.
fn head_steps(shape: &Architecture) -> Vec<String> {
    let state = match (&shape.output, shape.pooling) {
        (Output::Tags(_), _) => "each token's hidden state",
        (_, Pooling::First) => "the first token's hidden state",
        (_, Pooling::Last) => "the last token's hidden state",
        (_, Pooling::Mean) => "the mean of the tokens' hidden states",
    };
    let name = |slot| shape.stored(slot).remove(0).0;
    let linear = |part: Part| {
        let bias = part.slot().with(Role::Bias);
        format!(
            "x @ {}.T{}",
            name(part.slot()),
            if shape.has(bias) { format!(" + {}", name(bias)) } else { String::new() }
        )
    };
    let mut steps =
        vec![format!("x = {state}, from llama.cpp with embeddings on, no pooling and no normalization")];
    if shape.has(Part::Dense.slot()) {
        steps.push(format!(
            "x = {}({})",
            format!("{:?}", shape.family.dense_activation).to_lowercase(),
            linear(Part::Dense)
        ));
    }
    if shape.has(Part::DenseNorm.slot()) {
        steps.push(format!("x = layer_norm(x, eps={:e}) * {}", shape.norm_eps, name(Part::DenseNorm.slot())));
    }
    steps.push(format!("logits = {}", linear(Part::Head)));
    steps
}
