//! The labelled rows that a staged artifact is scored on, and its predictions for them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use toolkit_data::ReadOptions;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::{Answer, Row};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::hub::DataFile;
use toolkit_store::log;

use super::args::Options;
use crate::recipe::Recipe;
use crate::registry::Bundle;
use crate::registry::signature::Trust;
use crate::{phase, runtime};

/// A labelled file, read as the bundle's own task was.
pub fn file_rows(bundle: &Bundle, file: &Path, read_options: ReadOptions) -> Result<Gold> {
    let columns = &bundle.manifest.columns;
    let schema = bundle.manifest.head.schema();
    let known_labels = schema.names().into_iter().map(str::to_owned).collect();
    let slices: Vec<String> = bundle.evidence.metrics.first.metrics.slices.keys().cloned().collect();
    let read_options =
        ReadOptions { kind: Some(columns.kind), known_labels, slices: slices.clone(), ..read_options }
            .like(columns);
    let mut split = read_options.read_file(&DataFile::fetch_if_named(file)?)?.splits.remove(0);
    match schema {
        Schema::Label { .. } => split.take_single_labels(),
        // A small file may happen to have one label in each row.
        Schema::Labels { .. } => {
            for row in &mut split.rows {
                if let Answer::Label(label) = &mut row.answer {
                    row.answer = Answer::Labels(vec![std::mem::take(label)]);
                }
            }
        }
        Schema::Fields { .. } | Schema::Record { .. } => schema.respell_choices(&mut split.rows),
    }
    if let Some(set_aside) = split.describe_set_aside() {
        log::warn(format_args!("{}: {set_aside}", file.display()));
    }
    let rows = split.rows;
    if rows.is_empty() {
        return Err(bad_input(format!("{} has no row with a label", file.display()), "label some rows"));
    }
    warn_of_unknown_labels(file, &rows, schema);
    // The training rows are not at hand, so `majority` is the file's own.
    let mut gold = Gold::new(rows.clone(), &rows, 0);
    if rows.iter().all(|row| row.slices.len() == slices.len()) {
        gold.slice(&slices, &rows, None, &[]);
    }
    Ok(gold)
}

/// They count as missed, which would otherwise look like a poor model.
fn warn_of_unknown_labels(file: &Path, rows: &[Row], schema: &Schema) {
    const MOST_LISTED: usize = 10;
    let known: BTreeSet<&str> = schema.names().into_iter().collect();
    let folded = |name: &str| name.trim().to_lowercase().replace([' ', '-'], "_");
    let by_folded: BTreeMap<String, &str> = known.iter().map(|name| (folded(name), *name)).collect();
    let mut unknown: BTreeMap<&str, usize> = BTreeMap::new();
    for (name, _) in rows.iter().flat_map(|row| row.answer.items()).filter(|(name, _)| !known.contains(name))
    {
        *unknown.entry(name).or_default() += 1;
    }
    if unknown.is_empty() {
        return;
    }
    let described = |name: &&str| match by_folded.get(&folded(name)) {
        Some(own) => format!("{name:?} (the model's {own:?} differs only in case or spacing)"),
        None => format!("{name:?}"),
    };
    let listed: Vec<String> = unknown.keys().take(MOST_LISTED).map(described).collect();
    log::warn(format_args!(
        "{}: {} labels or fields are unknown to the model, and count as missed {} times: {}",
        file.display(),
        unknown.len(),
        unknown.values().sum::<usize>(),
        listed.join(", ")
    ));
}

/// The rows that the recipe judges the bundle's task on.
pub fn recipe_rows(options: &Options, bundle: &Bundle) -> Result<Gold> {
    Recipe::load(&options.recipe, &[])
        .and_then(|recipe| phase::judged_rows(&recipe, &bundle.manifest.task, &options.artifacts))
        .context("no file of rows was named, so the recipe's are needed")
}

pub fn predict_rows(options: &Options, bundle: &Bundle, gold: &Gold) -> Result<Vec<Prediction>> {
    let mut predictor = bundle.load(&Trust::of(&[])?, options.threads())?;
    runtime::predict_all(&mut predictor, &gold.texts())
}
