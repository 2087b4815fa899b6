//! `predict` and `score`: a staged artifact on the rows of a file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolkit_data::{ReadOptions, Unlabelled};
use toolkit_runtime::error::{Exit, describe};
use toolkit_store::log;

use super::args::Options;
use super::output::{present, print};
use super::rows::{file_rows, predict_rows};
use super::staged::resolve;
use crate::runtime::output_line;
use crate::table;

/// Each row is answered as soon as it is read, so a pipe can be kept open.
pub fn predict(
    options: &Options,
    reference: &str,
    file: &Path,
    top: usize,
    read_options: ReadOptions,
) -> Result<Exit> {
    let bundle = resolve(options, reference)?;
    let mut predictor = bundle.load(options.threads())?;
    let rows = read_options.like(&bundle.manifest.columns).unlabelled(file)?;
    let mut exit = Exit::Done;
    for Unlabelled { place, id, text } in rows {
        let answer = text.and_then(|text| predictor.predict_json(&text, top).context(place));
        if let Err(error) = &answer {
            if exit == Exit::Done {
                log::error(describe(error));
            }
            exit = exit.max(Exit::of(error));
        }
        let still_read = print(&format!("{}\n", output_line(id, answer)))?;
        if !still_read {
            break;
        }
    }
    Ok(exit)
}

pub fn score(options: &Options, reference: &str, file: &Path, read_options: ReadOptions) -> Result<()> {
    let bundle = resolve(options, reference)?;
    let gold = file_rows(&bundle, file, read_options)?;
    let metrics = gold.score(&predict_rows(options, &bundle, &gold)?);
    let mut json =
        json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "metrics": metrics});
    json["metrics"]["overlap"] = Value::Null;
    present(options, &json, || format!("{metrics}\n\n{}", table::render(&metrics.per_label_rows())))
}
