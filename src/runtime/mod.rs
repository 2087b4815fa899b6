//! Running bundles for the command: fetching ONNX Runtime, pools of predictors, and workers in their own processes.

mod deadline;
mod load;
#[cfg(feature = "onnx")]
mod onnx_download;
pub mod pool;
pub mod worker;

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::predictor::Predictor;
use toolkit_store::log;

pub use load::{library_path, load, version};

/// With a progress bar.
pub fn predict_all(predictor: &mut Predictor, texts: &[&str]) -> Result<Vec<Prediction>> {
    let bar = log::bar("answering", texts.len());
    bar.wrap_iter(texts.iter()).map(|text| predictor.predict_with(text, predictor.options)).collect()
}

/// A row's line of output: its `id`, then its prediction or its error.
pub fn output_line(id: Option<Value>, prediction: Result<Value>) -> Value {
    let mut line = Map::new();
    if let Some(id) = id {
        line.insert("id".into(), id);
    }
    if let Value::Object(members) = prediction.unwrap_or_else(|error| json!({"error": format!("{error:#}")}))
    {
        line.extend(members);
    }
    line.into()
}
