//! What an artifact is judged by: its answers against the trained model's and another's, its speed, and the gates.

mod calibration;
mod drift;
mod duel;
pub mod gates;
mod load;
mod quality;

pub use calibration::{Calibration, Outcome, Plan, Timed, calibrate, failed, percentile};
pub use drift::Drift;
pub use duel::Duel;
pub use load::{Level, LoadFigures, profile};
pub use quality::{Quality, Scored, title};
