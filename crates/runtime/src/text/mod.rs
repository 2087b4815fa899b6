//! Text to token ids and back: vocabularies, prompts, offsets and tags.

mod ascii_words;
pub mod clean;
pub mod offsets;
pub mod pieces;
pub mod prompt;
pub mod rule;
pub mod sentences;
pub mod tags;
pub mod tokenizer;
pub mod transitions;
pub mod vocab;
pub mod words;
