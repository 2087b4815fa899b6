//! A bundle in a process of its own, so that what is measured is the shipped files and nothing else, and a
//! runtime that crashes or hangs takes only that process with it.

mod check;
mod child;
mod clients;
mod parent;
mod protocol;

pub use check::Check;
pub use child::serve;
pub use parent::{IS_COPY, Worker, own_command};
