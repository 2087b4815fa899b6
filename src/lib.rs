//! Turns labelled examples into a small, fast classifier or extractor, proven in the runtime that will serve it.
//!
//! Start reading at `phase`, which holds one file per phase. `docs/architecture.md` maps the rest.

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
mod runtime;
mod store;
mod table;
mod task;
mod train;

pub use cli::main;
