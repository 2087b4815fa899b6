//! Decoding for a generator: greedy or sampled, free or held to the task's schema.

pub mod answer_tokens;
pub mod completion;
pub mod gbnf;
pub mod generation;
mod grammar;
mod json_output;
pub mod options;
pub mod sampling;
