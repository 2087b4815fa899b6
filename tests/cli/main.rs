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
mod inspect;
mod manual;
mod pipeline;
mod project;
mod recorded;
mod registry;
mod released;
mod rows;
mod same_bytes;
mod serve;
mod several_texts;
mod shrinking;
mod slurm;
mod step_versions;
mod sweeps;
mod tokenizers;
mod useless;
