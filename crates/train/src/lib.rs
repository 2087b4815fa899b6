//! Fine-tunes, distils and prunes small transformers: in burn on a CPU or, with the `gpu` feature, on a GPU.
//!
//! A run goes through [`start`], [`layers`], [`budget`], [`fine_tune`] and [`finish`], in that order. This crate serves the
//! `toolkit` command, and its interface changes with it.

pub mod activations;
mod adapters;
mod altering;
mod augment;
pub mod base;
pub mod baseline;
mod batcher;
pub mod budget;
pub mod checkpoint;
mod cpu;
pub mod device;
mod epochs;
pub mod few_shot;
pub mod fine_tune;
pub mod finish;
pub mod frozen;
#[cfg_attr(not(feature = "gpu"), path = "no_gpu.rs")]
mod gpu;
mod joining;
pub mod languages;
pub mod layers;
pub mod learner;
mod least_squares;
pub mod model;
pub mod objective;
pub mod options;
pub mod plan;
mod pretrained_head;
mod probe;
mod prototypes;
mod prune;
pub mod restore;
pub mod schedule;
pub mod settings;
mod speed;
pub mod start;
pub mod student;
pub mod teacher;
pub mod training;
pub mod visible;
pub mod vocabulary;
