//! Loads a bundle, after fetching its runtime if need be.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolkit_runtime::bundle_files::BundleFiles;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;

/// The library that a runtime is loaded from, unless it is compiled in or left out. `fetch` allows a download.
#[cfg_attr(not(feature = "onnx"), expect(unused_variables, reason = "only ONNX Runtime is fetched"))]
pub fn library_path(runtime: Runtime, fetch: bool) -> Result<Option<PathBuf>> {
    match runtime {
        #[cfg(feature = "onnx")]
        Runtime::Onnx => super::onnx_download::locate(fetch).map(Some),
        _ => Ok(None),
    }
}

/// Its name and version, or why it cannot run here. `fetch` allows a download.
pub fn version(runtime: Runtime, fetch: bool) -> Result<String> {
    library_path(runtime, fetch)?;
    runtime.version()
}

/// Checks no digest, and reads no file of the model outside `bundle`.
pub fn load(bundle: &Path, manifest: &Manifest, threads: usize) -> Result<Predictor> {
    let files = BundleFiles::Folder(bundle.to_owned());
    let runtime = manifest.runtime();
    // Loading comes first, since it opens the library while it reads the tokenizer.
    match Predictor::load(&files, manifest, threads) {
        Err(_) if library_path(runtime, false).is_err() => {
            library_path(runtime, true)
                .with_context(|| format!("cannot load {}", files.place(&manifest.model_file)))?;
            Predictor::load(&files, manifest, threads)
        }
        loaded => loaded,
    }
}
