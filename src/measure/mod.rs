//! What an artifact is judged by: its answers against the trained model's, its speed, and the gates.

mod calibration;
pub mod gates;
mod quality;

pub use calibration::{Calibration, calibrate};
pub use quality::{Quality, Scored, title};
