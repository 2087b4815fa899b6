//! Training on a GPU, in kernels of our own. They are written in CubeCL, the language of burn's GPU back ends.

mod buffer;
mod device;
mod kernels;
mod learner;
mod open;
mod pass;
mod tables;
mod tape;
mod trace;
mod transformer;

pub use device::Gpu;
pub use open::{count, open};
