//! Text to token ids and back: vocabularies, prompts, offsets and tags.

pub mod offsets;
pub mod prompt;
pub mod tags;
pub mod tokenizer;
pub mod vocab;
