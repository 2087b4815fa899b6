//! What an artifact is judged by: its predictions against the trained model's and another's, its speed, and the
//! gates.

mod benchmark;
mod comparison;
mod drift;
mod examination;
pub mod gates;
mod load;
mod quality;
mod timing;

pub use benchmark::{Benchmark, Plan, Timed, benchmark};
pub use comparison::PairedComparison;
pub use drift::Drift;
pub use examination::Examination;
pub use load::{Level, LoadFigures, profile};
pub use quality::{Quality, Scored, title};
pub use timing::{Outcome, failed, percentile};
