//! `predict`: each row is answered as soon as it is read, so a pipe can be kept open.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value};

use super::args::Options;
use crate::data::{self, Record, Records};
use crate::error::{Exit, describe};
use crate::export::Manifest;
use crate::log;
use crate::registry::Bundle;
use crate::runtime::Predictor;
use crate::store::Digest;

pub fn run(options: &Options, reference: &str, file: Option<&Path>) -> Result<Exit> {
    let Bundle { path, manifest, .. } = super::staged::resolve(options, reference)?;
    manifest.verify(&path, Digest::of_file)?;
    let (records, source) = match file.filter(|file| *file != Path::new("-")) {
        Some(file) => (Records::open(file)?, file.display().to_string()),
        None => (Records::jsonl(std::io::stdin().lock(), "stdin".into()), "stdin".into()),
    };
    let mut predictor = Predictor::load(&path, &manifest, options.threads())?;
    let mut exit = Exit::Done;
    for record in records {
        let mut line = Map::new();
        let answered = record.and_then(|record| {
            line.extend(record.cells.get("id").map(|id| ("id".to_owned(), id.clone())));
            answer(&mut predictor, &manifest, &record)
                .map_err(|error| error.context(format!("{source}:{}", record.line)))
        });
        match answered {
            Ok(answer) => line.extend(answer.as_object().cloned().unwrap_or_default()),
            Err(error) => {
                line.insert("error".into(), format!("{error:#}").into());
                if exit == Exit::Done {
                    log::error(describe(&error));
                }
                exit = exit.max(Exit::of(&error));
            }
        }
        if !super::print(&format!("{}\n", Value::Object(line)))? {
            break;
        }
    }
    Ok(exit)
}

fn answer(predictor: &mut Predictor, manifest: &Manifest, record: &Record) -> Result<Value> {
    let text = data::text_of(record, &manifest.text_column)?;
    let too_long = |error: anyhow::Error| {
        crate::error::bad_input(error.to_string(), "shorten the text, or train with a larger `max_length`")
    };
    predictor.task.readable(text).map_err(too_long)?;
    let reply = predictor.answer(text, manifest.spec.ways(manifest.decoding)[0])?;
    anyhow::ensure!(reply.answer.is_some(), reply.error.unwrap_or_default());
    Ok(reply.to_json(text))
}
