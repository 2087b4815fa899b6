//! How good predictions are, and how far their scores can be trusted.

pub mod calibration;
pub mod counts;
pub mod metrics;
pub mod outcomes;
pub mod statistics;
