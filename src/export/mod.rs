//! A trained model to the files that a runtime loads, and back.

pub mod gguf;
mod onnx;
mod quant_error;
mod quantize;
mod scheme;
mod separate_head;
mod stock;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use toolkit_runtime::choices::Export;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::{HEAD_FILE, Manifest, SeparateHead};
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::gguf::GgufIndex;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::model::weights::{TensorFile, Weights};
use toolkit_runtime::text::vocab::Vocab;
use toolkit_store::atomic;

use gguf::Storage;
use onnx::Precision;
pub use quant_error::QuantError;
pub use scheme::QuantOverrides;
pub use stock::fold_temperature;

pub struct ExportOptions<'a> {
    pub export: Export,
    /// A GGUF file's `general.basename`.
    pub model_name: &'a str,
    /// Keeps int8 weights within ±64, for x86 without VNNI.
    pub reduce_range: bool,
    pub head: &'a Head,
}

/// Where each ecosystem's loaders look for the model.
pub fn model_file(export: Export) -> String {
    let file = match export {
        Export::OnnxInt8 => "onnx/model_quantized.onnx",
        Export::OnnxInt4 => "onnx/model_q4.onnx",
        Export::OnnxF32 => "onnx/model.onnx",
        Export::GgufQ8 => "model-q8_0.gguf",
        Export::GgufF16 => "model-f16.gguf",
        Export::GgufBf16 => "model-bf16.gguf",
        Export::GgufQ4 => "model-q4_k_m.gguf",
        Export::GgufQ4Zero => "model-q4_0.gguf",
        Export::Safetensors => Model::WEIGHTS,
    };
    file.into()
}

/// Writes the model file into `folder`, with the tokenizer and config files of `trained` beside it.
pub fn write(
    options: &ExportOptions,
    model: &Model,
    trained: &Path,
    overrides: &QuantOverrides,
    folder: &Path,
) -> Result<Option<SeparateHead>> {
    for name in Model::COMPANIONS {
        let companion = trained.join(name);
        if companion.exists() {
            atomic::copy(&companion, &folder.join(name))?;
        }
    }
    stock::describe_tokenizer(model, options.head, folder)?;
    let path = folder.join(model_file(options.export));
    match options.export {
        Export::OnnxInt8 => {
            let precision = Precision::Int8 { reduce_range: options.reduce_range, overrides };
            onnx::write(model, precision, &path)?;
        }
        Export::OnnxInt4 => {
            let overrides = &scheme::four_bits(&model.architecture);
            onnx::write(model, Precision::Int8 { reduce_range: true, overrides }, &path)?;
        }
        Export::OnnxF32 => onnx::write(model, Precision::F32, &path)?,
        Export::Safetensors => atomic::copy(&trained.join(Model::WEIGHTS), &path)?,
        Export::GgufQ8 => return write_gguf(options, model, Storage::Q8, folder),
        Export::GgufF16 => return write_gguf(options, model, Storage::F16, folder),
        Export::GgufBf16 => return write_gguf(options, model, Storage::Bf16, folder),
        Export::GgufQ4 => return write_gguf(options, model, Storage::Q4K, folder),
        Export::GgufQ4Zero => return write_gguf(options, model, Storage::Q4, folder),
    }
    Ok(None)
}

/// The tensors of a GGUF file that are stored more widely than its name says, and their types.
pub fn fallbacks(arch: &Architecture, export: Export) -> BTreeMap<String, String> {
    match export {
        Export::GgufQ8 => gguf::fallbacks(arch, Storage::Q8),
        Export::GgufQ4 => gguf::fallbacks(arch, Storage::Q4K),
        Export::GgufQ4Zero => gguf::fallbacks(arch, Storage::Q4),
        _ => BTreeMap::new(),
    }
}

/// A bundle's model in f32 again, with the rounding of its export.
pub fn read(bundle: &Path, manifest: &Manifest) -> Result<Model> {
    let path = bundle.join(&manifest.model_file);
    let mut architecture = Model::read_architecture(bundle)?;
    let weights = match Runtime::of(manifest.export) {
        Runtime::Native => return Model::load(bundle),
        Runtime::Onnx => onnx::read::read(&architecture, &path)?,
        Runtime::Llama => {
            architecture = architecture.with_positions(manifest.head.lengths().context);
            let file = toolkit_store::read(&path)?;
            let index = GgufIndex::parse(&file)?;
            let mut weights = Weights::new();
            for param in architecture.params().into_iter().filter(|param| !architecture.is_classifier(*param))
            {
                weights.insert(param, index.matrix(&file, &architecture, param)?);
            }
            if manifest.separate_head.is_some() {
                let file = TensorFile::open(&bundle.join(HEAD_FILE))?;
                weights.extend(Model::read_params(&architecture, file, architecture.classifier_params())?);
            }
            weights
        }
    };
    Ok(Model { architecture, weights, vocab: Vocab::read(&bundle.join(Model::TOKENIZER))? })
}

fn write_gguf(
    options: &ExportOptions,
    model: &Model,
    storage: Storage,
    folder: &Path,
) -> Result<Option<SeparateHead>> {
    let path = folder.join(model_file(options.export));
    gguf::write(model, options.model_name, options.head, storage, &path)?;
    if model.architecture.output.generates() {
        return Ok(None);
    }
    separate_head::write(model, folder).map(Some)
}
