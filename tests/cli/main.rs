//! The real binary, in scratch folders, on a tiny generated checkpoint and both real runtimes.

mod bad_input;
mod bases;
mod checkpoint;
mod faults;
mod freshness;
mod hub;
mod pipeline;
mod project;
mod rows;
