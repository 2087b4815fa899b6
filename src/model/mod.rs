//! One description of a transformer, its weights on disk, and its forward pass in burn.

mod architecture;
pub mod base;
mod dropout;
mod engine;
pub mod family;
mod layout;
pub mod location;
mod narrow;
pub mod ops;
pub mod probe;
mod stored;
mod trained;
mod transformer;
mod weights;

pub use architecture::{Architecture, Layer, Output, Part, Pooling, Role, RopeScaling, Slot};
pub use dropout::Dropout;
pub use engine::BurnEngine;
pub use layout::Sequence;
pub use narrow::narrow;
pub use trained::Model;
pub use transformer::{Pass, Tensors, Transformer};
pub use weights::{Matrix, TensorFile, Weights, write_tensors};
