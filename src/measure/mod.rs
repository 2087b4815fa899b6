//! What an artifact is judged by: its predictions against the trained model's and another's, its speed, and the
//! gates.

mod abstention;
mod benchmark;
mod checks;
mod comparison;
mod drift;
mod examination;
pub mod gates;
mod load;
mod quality;
mod succession;
mod tally;
mod timing;
mod trimming;

pub use abstention::{Abstention, rows_needed};
pub use benchmark::{Benchmark, Plan, Timed, benchmark};
pub use comparison::PairedComparison;
pub use drift::Drift;
pub use examination::Examination;
pub use load::{Level, LoadFigures, profile};
pub use quality::{Quality, Scored, title};
pub use succession::Succession;
pub use tally::{SCORE_BINS, Tally};
pub use timing::{Outcome, failed, percentile};
pub use trimming::Trimming;
