//! The smaller models that a search distils from a fine-tuned one.

pub(crate) mod narrow;
pub(crate) mod settings;
pub mod shape;
