//! The compiled half of the Python package. `python/toolkit` holds its interface.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use toolkit_runtime::engine::onnx_library;
use toolkit_runtime::error::describe;

pyo3::create_exception!(toolkit, Error, PyException, "A bundle did not load, or a row got no prediction.");

fn raised(error: impl Into<anyhow::Error>) -> PyErr {
    Error::new_err(describe(&error.into()))
}

/// It answers one caller at a time. The lock is only there because a class must be `Sync`.
#[pyclass(frozen)]
struct Predictor(std::sync::Mutex<toolkit_runtime::Predictor>);

impl Predictor {
    fn of(inner: toolkit_runtime::Predictor) -> Self {
        Self(inner.into())
    }

    fn inner(&self) -> std::sync::MutexGuard<'_, toolkit_runtime::Predictor> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

#[pymethods]
impl Predictor {
    /// Each is for one thread and starts none, so a fork loses nothing.
    #[staticmethod]
    fn open(python: Python, folder: PathBuf) -> PyResult<Self> {
        python.detach(|| toolkit_runtime::Predictor::open(folder, 1)).map(Self::of).map_err(raised)
    }

    #[staticmethod]
    fn from_bytes(python: Python, files: BTreeMap<String, PyBackedBytes>) -> PyResult<Self> {
        let files = files.into_iter().map(|(name, bytes)| (name, bytes.to_vec())).collect();
        python.detach(|| toolkit_runtime::Predictor::from_bytes(files, 1)).map(Self::of).map_err(raised)
    }

    fn share(&self) -> Option<Self> {
        self.inner().share().map(Self::of)
    }

    fn columns(&self) -> PyResult<Vec<String>> {
        self.inner().text_columns().map_err(raised)
    }

    /// The answer as JSON, for a row with one of `cells` for each column.
    fn predict(&self, python: Python, cells: Vec<String>, top: usize) -> PyResult<String> {
        let answer = python.detach(|| {
            let mut inner = self.inner();
            let text = inner.text_of(&cells)?;
            inner.predict_json(&text, top).map(|answer| answer.to_string())
        });
        answer.map_err(raised)
    }
}

#[pyfunction]
fn use_onnx_runtime(library: PathBuf) -> PyResult<()> {
    onnx_library::adopt(&library).map_err(raised)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Error, Predictor, use_onnx_runtime};
}
