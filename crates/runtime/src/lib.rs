//! Runs a `toolkit` bundle: texts in, predictions out. It trains nothing, opens no connection and starts no process.
//!
//! ```no_run
//! let mut model = toolkit_runtime::Predictor::open("artifacts/channels/intent/production", 1)?;
//! let prediction = model.predict("Where is my parcel?")?;
//! println!("{:?}", prediction.given());
//! # Ok::<(), toolkit_runtime::Error>(())
//! ```
//!
//! The native engine is always there, and runs GGUF and `safetensors` bundles. The features `onnx` and `llama` add
//! ONNX Runtime and llama.cpp. With `llama`, a GGUF bundle runs in whichever it was proven in.
//!
//! What stands on this page is the crate's stable interface. The modules serve the workspace's other crates, and
//! change with them.

#[doc(hidden)]
pub mod bundle_files;
#[doc(hidden)]
pub mod choices;
#[doc(hidden)]
pub mod columns;
#[doc(hidden)]
pub mod decode;
#[doc(hidden)]
pub mod digest;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod example;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod head;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod kernels;
#[doc(hidden)]
pub mod manifest;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod novelty;
#[doc(hidden)]
pub mod prediction;
#[doc(hidden)]
pub mod predictor;
#[doc(hidden)]
pub mod row;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod score;
#[doc(hidden)]
pub mod task;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod typed;

pub use error::Error;
pub use prediction::{Extracted, Prediction};
pub use predictor::Predictor;
pub use row::{Answer, Field};
