//! `predict` and `score`: a staged artifact on the rows of a file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::args::Options;
use crate::data::{Labelled, Reading, Unlabelled};
use crate::error::{Exit, bad_input, describe};
use crate::recipe::Recipe;
use crate::registry::Bundle;
use crate::runtime::Predictor;
use crate::task::Schema;
use crate::task::metrics::Gold;
use crate::{log, phase, table};

/// Each row is answered as soon as it is read, so a pipe can be kept open.
pub fn predict(
    options: &Options,
    reference: &str,
    file: &Path,
    top: usize,
    reading: Reading,
) -> Result<Exit> {
    let bundle = super::staged::resolve(options, reference)?;
    let (mut predictor, mut exit) = (bundle.load(options.threads())?, Exit::Done);
    for Unlabelled { place, id, text } in reading.like(&bundle.manifest.columns).unlabelled(file)? {
        let answer =
            text.and_then(|text| predictor.predict(&text, top).map_err(|error| error.context(place)));
        if let Err(error) = &answer {
            if exit == Exit::Done {
                log::error(describe(error));
            }
            exit = exit.max(Exit::of(error));
        }
        if !super::print(&format!("{}\n", Predictor::line(id, answer)))? {
            break;
        }
    }
    Ok(exit)
}

/// A labelled file, read as the bundle's own task was.
fn gold(bundle: &Bundle, file: &Path, reading: Reading) -> Result<Gold> {
    let columns = &bundle.manifest.columns;
    let mut split = Reading { kind: Some(columns.kind), ..reading }.like(columns).labelled(&[file.into()])?;
    if matches!(bundle.manifest.spec.schema, Schema::Label { .. }) && split.lists_at_most_one() {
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

/// The rows of `file`, or else those that the recipe judges the bundle's task on.
pub fn judged_rows(
    options: &Options,
    bundle: &Bundle,
    file: Option<&Path>,
    reading: Reading,
) -> Result<Gold> {
    let from_recipe = || {
        phase::judged_rows(&Recipe::load(&options.recipe, &[])?, &bundle.manifest.task, &options.artifacts)
    };
    match file {
        Some(file) => gold(bundle, file, reading),
        None => from_recipe().context("no file of rows was named, so the recipe's are needed"),
    }
}

pub fn score(options: &Options, reference: &str, file: &Path, reading: Reading) -> Result<()> {
    let bundle = super::staged::resolve(options, reference)?;
    let gold = gold(&bundle, file, reading)?;
    let metrics = gold.score(&bundle.load(options.threads())?.answer_all(&gold.texts())?);
    let mut json =
        json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "metrics": metrics});
    json["metrics"]["overlap"] = Value::Null;
    options.present(&json, || format!("{metrics}\n\n{}", table::render(&metrics.per_label_rows())))
}
