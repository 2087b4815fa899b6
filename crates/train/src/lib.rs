//! Fine-tunes, distils and prunes small transformers: in burn on a CPU or, with the `gpu` feature, on a GPU.
//!
//! A run goes through [`start`], [`layers`], [`fine_tune`] and [`finish`], in that order. This crate serves the
//! `toolkit` command, and its interface changes with it.

pub mod activations;
mod adapters;
mod augment;
pub mod base;
mod batcher;
pub mod checkpoint;
mod cpu;
pub mod device;
pub mod fine_tune;
pub mod finish;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
pub mod layers;
pub mod learner;
pub mod model;
pub mod objective;
pub mod options;
mod pretrained_head;
mod probe;
mod prototypes;
mod prune;
pub mod settings;
pub mod start;
pub mod teacher;
pub mod visible;
