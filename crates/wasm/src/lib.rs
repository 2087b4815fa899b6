//! The compiled half of the JavaScript package. `js` holds its interface.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use toolkit_runtime::bundle_files::BundleFiles;
use toolkit_runtime::error::{bad_input, describe};
use toolkit_runtime::manifest::Manifest;
use wasm_bindgen::prelude::*;

fn thrown(error: impl Into<anyhow::Error>) -> JsError {
    JsError::new(&describe(&error.into()))
}

/// A bundle's files, as they arrive.
#[wasm_bindgen]
pub struct Files {
    wanted: Vec<String>,
    bytes: BTreeMap<String, Vec<u8>>,
}

#[wasm_bindgen]
impl Files {
    #[wasm_bindgen(constructor)]
    pub fn new(manifest: Vec<u8>) -> Result<Self, JsError> {
        let alone = BundleFiles::Memory([(Manifest::FILE.into(), Arc::new(manifest.clone()))].into());
        let read = Manifest::read_from(&alone).map_err(thrown)?;
        if read.export.is_onnx() {
            return Err(thrown(bad_input(
                format!("{} needs ONNX Runtime", read.name),
                "load its gguf-q8_0 export",
            )));
        }
        Ok(Self {
            wanted: read.files.into_keys().collect(),
            bytes: [(Manifest::FILE.into(), manifest)].into(),
        })
    }

    /// None of them leads out of the bundle.
    pub fn names(&self) -> Vec<String> {
        self.wanted.clone()
    }

    pub fn add(&mut self, name: String, bytes: Vec<u8>) {
        self.bytes.insert(name, bytes);
    }

    /// Checks each file against the manifest.
    pub fn load(&mut self) -> Result<Predictor, JsError> {
        toolkit_runtime::Predictor::from_bytes(std::mem::take(&mut self.bytes), 1)
            .map(Predictor)
            .map_err(thrown)
    }
}

#[wasm_bindgen]
pub struct Predictor(toolkit_runtime::Predictor);

#[wasm_bindgen]
impl Predictor {
    pub fn columns(&self) -> Result<Vec<String>, JsError> {
        self.0.text_columns().map_err(thrown)
    }

    /// The answer as JSON, for a row with one of `cells` for each column.
    pub fn predict(&mut self, cells: Vec<String>, top: usize) -> Result<String, JsError> {
        let text = self.0.text_of(&cells).map_err(thrown)?;
        let mut answer = self.0.predict_json(&text, top).map_err(thrown)?;
        for key in ["spans", "withheld"] {
            if let Some(Value::Array(spans)) = answer.get_mut(key) {
                count_in_utf16(&text, spans);
            }
        }
        Ok(answer.to_string())
    }
}

/// From code points to the units that a JavaScript string is indexed by.
fn count_in_utf16(text: &str, spans: &mut [Value]) {
    let mut units = vec![0];
    for character in text.chars() {
        units.push(units[units.len() - 1] + character.len_utf16());
    }
    for span in spans.iter_mut().filter(|span| span.get("start").is_some()) {
        for key in ["start", "end"] {
            span[key] = span[key].as_u64().and_then(|points| units.get(points as usize)).copied().into();
        }
    }
}
