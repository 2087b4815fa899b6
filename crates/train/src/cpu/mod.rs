//! Training on the CPU: burn's autodiff over fused operations.

pub mod learner;
pub mod ops;
mod optimizer;
pub mod transformer;

#[cfg(test)]
mod gradient_tests;
#[cfg(test)]
mod native_tests;
