//! Which engine runs which export, and loading it.

use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bundle_files::BundleFiles;
use crate::choices::Export;
use crate::engine::native::Native;
use crate::engine::{Engine, gguf_network};
use crate::model::architecture::Architecture;
use crate::model::trained::Model;
use crate::model::weights::Weights;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Runtime {
    #[serde(rename = "onnxruntime")]
    #[strum(to_string = "onnxruntime")]
    Onnx,
    #[serde(rename = "llama.cpp")]
    #[strum(to_string = "llama.cpp")]
    Llama,
    #[serde(rename = "native")]
    #[strum(to_string = "native")]
    Native,
}

/// What an engine is loaded from.
pub struct ModelFile<'a> {
    pub files: &'a BundleFiles,
    pub name: &'a str,
    pub export: Export,
    pub architecture: Architecture,
    /// The file of a head that is stored apart.
    pub head_file: Option<&'a str>,
    /// The most tokens in one sequence.
    pub context: usize,
}

impl ModelFile<'_> {
    /// None, if the head is not stored apart.
    fn head_weights(&self) -> Result<Weights> {
        let Some(name) = self.head_file else { return Ok(Weights::new()) };
        Model::read_params(
            &self.architecture,
            self.files.tensors(name)?,
            self.architecture.classifier_params(),
        )
    }

    fn native(self) -> Result<Native> {
        let head = self.head_weights()?;
        let Self { files, name, export, architecture, context, .. } = self;
        if export.is_gguf() {
            let network =
                gguf_network::load(architecture.with_positions(context), head, || files.mapped(name))?;
            return Ok(Native::of(Arc::new(network)));
        }
        let weights = Model::read_params(&architecture, files.tensors(name)?, architecture.params())?;
        Ok(Native::new(architecture, weights))
    }
}

impl Runtime {
    /// The one that runs it unless the recipe names another.
    pub fn of(export: Export) -> Self {
        match export {
            Export::OnnxInt8 | Export::OnnxInt4 | Export::OnnxF32 => Self::Onnx,
            Export::GgufQ8 | Export::GgufF16 | Export::GgufBf16 | Export::GgufQ4 | Export::GgufQ4Zero => {
                Self::Llama
            }
            Export::Safetensors => Self::Native,
        }
    }

    pub fn runs(self, export: Export) -> bool {
        self == Self::of(export) || (self == Self::Native && export.is_gguf() && export != Export::GgufQ4)
    }

    /// In a build that has no llama.cpp, the native engine takes its place.
    pub fn in_this_build(self) -> Self {
        if self == Self::Llama && !cfg!(feature = "llama") { Self::Native } else { self }
    }

    /// Its name and version, or why it cannot run here.
    pub fn version(self) -> Result<String> {
        match self {
            Self::Onnx => onnx::version(),
            Self::Llama => llama::version(),
            Self::Native => Ok(format!("native (toolkit {})", env!("CARGO_PKG_VERSION"))),
        }
    }

    pub fn load(self, file: ModelFile, threads: usize) -> Result<Box<dyn Engine>> {
        match self {
            Self::Onnx => onnx::load(file, threads),
            Self::Llama => llama::load(file, threads),
            Self::Native => Ok(Box::new(file.native()?.with_threads(threads)?)),
        }
    }
}

#[cfg(feature = "onnx")]
mod onnx {
    use super::*;
    use crate::engine::onnx::Onnx;
    use crate::engine::onnx_library;

    pub fn version() -> Result<String> {
        Ok(format!("ONNX Runtime {}", onnx_library::find()?.version))
    }

    pub fn load(file: ModelFile, threads: usize) -> Result<Box<dyn Engine>> {
        Ok(Box::new(Onnx::load(file.files, file.name, file.architecture, threads)?))
    }
}

#[cfg(feature = "llama")]
mod llama {
    use super::*;
    use crate::engine::llama::{Llama, VERSION, check_cpu};
    use crate::engine::network::Network;
    use crate::error::bad_input;

    pub fn version() -> Result<String> {
        check_cpu()?;
        Ok(format!("llama.cpp (llama-cpp-2 {VERSION})"))
    }

    pub fn load(file: ModelFile, threads: usize) -> Result<Box<dyn Engine>> {
        let BundleFiles::Folder(folder) = file.files else {
            return Err(bad_input("llama.cpp cannot load a model from memory", "open the bundle's folder"));
        };
        let weights = file.head_weights()?;
        let head = file.head_file.map(|_| Network::in_f32(file.architecture, weights));
        Ok(Box::new(Llama::load(&folder.join(file.name), head, file.context, threads)?))
    }
}

/// Stands in for an engine whose feature is off.
macro_rules! left_out {
    ($module:ident, $feature:literal, $name:literal) => {
        #[cfg(not(feature = $feature))]
        mod $module {
            use super::*;

            fn missing() -> anyhow::Error {
                let help = concat!(
                    "build with the `",
                    $feature,
                    "` feature, or use a gguf-q8_0 export with runtime = \"native\""
                );
                crate::error::bad_input(concat!("this build has no ", $name), help)
            }

            pub fn version() -> Result<String> {
                Err(missing())
            }

            pub fn load(_: ModelFile, _: usize) -> Result<Box<dyn Engine>> {
                Err(missing())
            }
        }
    };
}

left_out!(onnx, "onnx", "ONNX Runtime");
left_out!(llama, "llama", "llama.cpp");
