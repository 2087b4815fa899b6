//! Turns labelled examples into a small, fast classifier or extractor, proven in the runtime that will serve it.
//!
//! [`Predictor`] loads a bundle and predicts, and [`Pipeline`] runs a recipe. A program that only predicts can
//! depend on `toolkit-runtime` instead, which builds in minutes.
//!
//! In the source, start reading at `phase`, which holds one file per phase. `docs/architecture.md` maps the rest.

mod api;
mod cli;
mod export;
mod label;
mod measure;
mod phase;
mod pipeline;
mod recipe;
mod registry;
mod report;
mod runtime;
mod serve;
mod table;

pub use api::{Pipeline, Predictor, Run};
#[doc(hidden)]
pub use cli::main;
