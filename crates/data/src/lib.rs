//! Labelled files in, typed rows out. No type is guessed and no row is passed over in silence.

mod answers;
mod cells;
mod columns;
pub mod encoding;
mod file_format;
mod formats;
mod importers;
mod infer_task;
pub mod limits;
mod options;
mod reading;
mod record;
mod spans;
mod split;
mod summary;

pub use file_format::FileFormat;
pub use importers::message_text;
pub use infer_task::infer_task;
pub use options::ReadOptions;
pub use reading::{Labelled, Unlabelled};
pub use record::Record;
pub use split::split;
pub use summary::Summary;

#[cfg(test)]
mod tests;
