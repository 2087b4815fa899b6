//! The transformer's forward pass in burn.

pub(crate) mod dropout;
pub mod engine;
pub(crate) mod layout;
pub(crate) mod ops;
pub mod transformer;

#[cfg(test)]
mod native_tests;
