//! `predict` and `score`: a staged artifact on the rows of a file.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolkit_data::{ReadOptions, Unlabelled};
use toolkit_runtime::error::{Exit, describe};
use toolkit_store::log;

use super::args::{Options, PredictArgs};
use super::output::{present, print};
use super::predict_file;
use super::rows::file_rows;
use super::staged::resolve;
use crate::registry::signature::Trust;
use crate::runtime::{output_line, predict_all};
use crate::table;

/// Each row is answered as soon as it is read, so a pipe can be kept open.
pub fn predict(options: &Options, args: PredictArgs) -> Result<Exit> {
    let bundle = resolve(options, &args.reference)?;
    if let Some(output) = args.output.clone() {
        return predict_file::run(options, &bundle, args, &output);
    }
    let mut predictor = bundle.load(&Trust::of(&args.trust.key)?, options.threads())?;
    let rows = bundle.read_options(args.read.into()).unlabelled(&args.file)?;
    let mut exit = Exit::Done;
    for Unlabelled { place, id, text, .. } in rows {
        let answer = text.and_then(|text| predictor.predict_json(&text, args.top).context(place));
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

pub fn score(
    options: &Options,
    reference: &str,
    file: &Path,
    read_options: ReadOptions,
    trust: &Trust,
) -> Result<()> {
    let bundle = resolve(options, reference)?;
    let gold = file_rows(&bundle, file, read_options)?;
    let mut predictor = bundle.load(trust, options.threads())?;
    let metrics = gold.score(&predict_all(&mut predictor, &gold.texts())?);
    let mut json =
        json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "metrics": metrics});
    json["metrics"]["overlap"] = Value::Null;
    for (column, slices) in &metrics.slices {
        for value in slices.keys() {
            json["metrics"]["slices"][column][value]["overlap"] = Value::Null;
        }
    }
    present(options, &json, || {
        format!("{metrics}\n\n{}", table::render_all(&[metrics.slice_rows(), metrics.per_label_rows()]))
    })
}
