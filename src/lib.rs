//! Turns labelled examples into a small, fast classifier or extractor, proven in the runtime that will serve it.
//!
//! [`Predictor`] loads a bundle and answers texts, and [`Pipeline`] runs a recipe.
//!
//! In the source, start reading at `phase`, which holds one file per phase. `docs/architecture.md` maps the rest.

mod api;
mod cli;
mod data;
mod error;
mod export;
mod log;
mod measure;
mod model;
mod phase;
mod recipe;
mod registry;
mod report;
mod runtime;
mod serve;
mod store;
mod table;
mod task;
mod train;

pub use api::{Pipeline, Predictor, Run};
#[doc(hidden)]
pub use cli::main;
