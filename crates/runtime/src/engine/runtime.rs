//! Which engine runs which export, and loading it.

use anyhow::Result;

use crate::bundle_files::BundleFiles;
use crate::choices::Export;
use crate::engine::Engine;
use crate::engine::native::Native;
use crate::model::architecture::Architecture;
use crate::model::trained::Model;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runtime {
    Onnx,
    Llama,
    Native,
}

/// What an engine is loaded from.
pub struct ModelFile<'a> {
    pub files: &'a BundleFiles,
    pub name: &'a str,
    pub architecture: Architecture,
    /// The file of a head that is stored apart.
    pub head_file: Option<&'a str>,
    /// The most tokens in one sequence.
    pub context: usize,
}

impl Runtime {
    pub fn of(export: Export) -> Self {
        match export {
            Export::OnnxInt8 | Export::OnnxF32 => Self::Onnx,
            Export::GgufQ8 | Export::GgufF16 | Export::GgufBf16 | Export::GgufQ4 => Self::Llama,
            Export::Safetensors => Self::Native,
        }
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
            Self::Native => {
                let arch = file.architecture;
                let weights = Model::read_params(&arch, file.files.tensors(file.name)?, arch.params())?;
                Ok(Box::new(Native::new(arch, weights).with_threads(threads)?))
            }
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
        let mut head = None;
        if let Some(name) = file.head_file {
            let architecture = file.architecture;
            let params = architecture.classifier_params();
            let weights = Model::read_params(&architecture, file.files.tensors(name)?, params)?;
            head = Some(Network { architecture, weights });
        }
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
                let help = concat!("build with the `", $feature, "` feature, or use another export");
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
