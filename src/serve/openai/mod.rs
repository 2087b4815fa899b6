//! The OpenAI-compatible routes. The text is the last user message, or the prompt; the answer is the content.

mod job;
mod models;
mod request;
mod response;
mod routes;
mod settle;
mod stream;

pub use models::{model, models};
pub use routes::{chat, completions};
