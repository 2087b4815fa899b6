//! One description of a transformer, the families that map onto it, and its weights as they are stored.

pub mod architecture;
pub mod config;
mod config_keys;
pub mod family;
pub mod gguf;
pub mod gguf_names;
pub mod output;
pub mod param;
mod sample;
pub mod stored;
pub mod trained;
pub mod weights;
