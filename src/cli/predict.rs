//! `predict`: each row is answered as soon as it is read, so a pipe can be kept open.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::args::Options;
use crate::data::{self, Answer, Field, Record, Records};
use crate::error::{Exit, describe};
use crate::export::Manifest;
use crate::log;
use crate::registry::Bundle;
use crate::runtime::Predictor;
use crate::store::Digest;
use crate::task::schema::occurrences;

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
            Ok(Value::Object(answer)) => line.extend(answer),
            Ok(_) => {}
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
    let reply = predictor.answer(text, 0, manifest.decoding)?;
    let mut json = match &reply.answer {
        None => anyhow::bail!(reply.error.unwrap_or_default()),
        Some(Answer::Label(label)) => json!({"label": label, "score": reply.scores.get(label)}),
        Some(Answer::Labels(labels)) => json!({"labels": labels, "scores": reply.scores}),
        Some(Answer::Fields(fields)) => {
            let value = |field: &Field| if field.list { json!(field.values) } else { json!(field.values[0]) };
            let mut json = json!({"fields": fields.iter().map(|field| (field.name.clone(), value(field))).collect::<Map<_, _>>()});
            if let Some(spans) = spans(text, fields) {
                json["spans"] = spans.into();
            }
            json
        }
    };
    if reply.truncated {
        json["truncated"] = true.into();
    }
    Ok(json)
}

/// A generated value has no place of its own, so offsets are known only if each stands once in the text.
fn spans(text: &str, fields: &[Field]) -> Option<Vec<Value>> {
    let mut spans = Vec::new();
    for (name, value) in fields.iter().flat_map(|field| field.values.iter().map(|value| (&field.name, value)))
    {
        let [place] = &occurrences(text, value)[..] else { return None };
        let start = text[..place.start].chars().count();
        spans.push((start, start + value.chars().count(), name));
    }
    spans.sort();
    Some(
        spans
            .into_iter()
            .map(|(start, end, label)| json!({"start": start, "end": end, "label": label}))
            .collect(),
    )
}
