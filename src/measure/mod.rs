//! What an artifact is judged by: its predictions against the trained model's and another's, its speed, and the
//! gates.

mod benchmark;
mod checks;
mod comparison;
mod drift;
mod examination;
pub mod gates;
mod load;
mod quality;
mod succession;
mod timing;
mod trimming;

pub use benchmark::{Benchmark, Plan, Timed, benchmark};
pub use comparison::PairedComparison;
pub use drift::Drift;
pub use examination::Examination;
pub use load::{Level, LoadFigures, profile};
pub use quality::{Quality, Scored, title};
pub use succession::Succession;
pub use timing::{Outcome, failed, percentile};
pub use trimming::Trimming;
