//! The labelled rows that a staged artifact is scored on, and its predictions for them.

use std::path::Path;

use anyhow::{Context, Result};
use toolkit_data::{Labelled, ReadOptions};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::log;

use super::args::Options;
use crate::recipe::Recipe;
use crate::registry::Bundle;
use crate::{phase, runtime};

/// A labelled file, read as the bundle's own task was.
pub fn file_rows(bundle: &Bundle, file: &Path, read_options: ReadOptions) -> Result<Gold> {
    let columns = &bundle.manifest.columns;
    let read_options = ReadOptions { kind: Some(columns.kind), ..read_options }.like(columns);
    let mut split = read_options.labelled(&[file.into()])?;
    if matches!(bundle.manifest.head.schema(), Schema::Label { .. }) && split.lists_at_most_one() {
        split.take_single_labels();
    }
    let Labelled { rows, set_aside, .. } = split;
    if let Some(first) = set_aside.first() {
        log::warn(format_args!(
            "{}: {} rows set aside; line {} because {}",
            file.display(),
            set_aside.len(),
            first.line,
            first.reason
        ));
    }
    if rows.is_empty() {
        return Err(bad_input(format!("{} has no row with a label", file.display()), "label some rows"));
    }
    // The training rows are not at hand, so `majority` is the file's own.
    Ok(Gold::new(rows.clone(), &rows, 0))
}

/// The rows that the recipe judges the bundle's task on.
pub fn recipe_rows(options: &Options, bundle: &Bundle) -> Result<Gold> {
    Recipe::load(&options.recipe, &[])
        .and_then(|recipe| phase::judged_rows(&recipe, &bundle.manifest.task, &options.artifacts))
        .context("no file of rows was named, so the recipe's are needed")
}

pub fn predict_rows(options: &Options, bundle: &Bundle, gold: &Gold) -> Result<Vec<Prediction>> {
    let mut predictor = bundle.load(options.threads())?;
    runtime::predict_all(&mut predictor, &gold.texts())
}
