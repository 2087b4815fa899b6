//! The real binary, in scratch folders, on tiny generated checkpoints and both real runtimes.

mod bad_input;
mod bases;
mod checkpoint;
mod faults;
mod forms;
mod freshness;
mod gpu;
mod heads;
mod hub;
mod manual;
mod pipeline;
mod project;
mod registry;
mod released;
mod rows;
mod serve;
mod shrinking;
mod slurm;
mod sweeps;
mod tokenizers;
