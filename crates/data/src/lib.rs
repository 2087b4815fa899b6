//! Labelled files in, typed rows out. Whatever is inferred is said, and no row is passed over in silence.
//!
//! A file's [`formats`] give records, and the [`importers`] put other tools' records into plain columns. A sample of
//! them settles the [`layout`], by which [`reading`] makes rows of them all.

mod answer_columns;
mod answers;
mod cells;
mod columns;
pub mod encoding;
mod entries;
mod file_format;
mod formats;
mod formula;
mod importers;
mod infer_task;
mod joint;
mod labelled;
mod labels;
mod layout;
pub mod limits;
mod literal;
mod locale;
mod notice;
mod options;
pub mod output;
mod profile;
mod reading;
mod record;
mod spans;
mod split;
mod standard_forms;
mod summary;
mod text_columns;
mod tokens;
mod unlabelled;

pub use entries::LABELLED_BY;
pub use file_format::FileFormat;
pub use importers::message_text;
pub use infer_task::infer_task;
pub use labelled::Labelled;
pub use options::{ColumnNames, ReadOptions};
pub use reading::{Dataset, FileReading};
pub use split::split;
pub use summary::Summary;
pub use unlabelled::Unlabelled;

#[cfg(test)]
mod tests;
