//! One description of a transformer, its weights on disk, and its forward pass in burn.

mod architecture;
pub mod base;
mod engine;
mod layout;
mod llama;
mod trained;
mod transformer;
mod weights;

pub use architecture::{Architecture, Part, Slot};
pub use engine::BurnEngine;
pub use layout::Sequence;
pub use trained::Model;
pub use transformer::{Cache, Transformer};
pub use weights::{Matrix, TensorFile, Weights, write_tensors};
