//! Rasa's `nlu.yml`. Each example of an intent is a row, and its entities are marked in it. Synonyms, patterns and
//! look-up tables are not rows.

use std::io::Read;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::error::bad_input;

use super::input::{Opened, Text, TextFormat, unreadable};
use crate::cells;
use crate::file_format::FileFormat;
use crate::limits::{ROW_BYTES, long_row};
use crate::options::ReadOptions;
use crate::record::{Position, Record};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Rasa, title: "Rasa's YAML", fits, open };

#[derive(Deserialize)]
struct Document {
    nlu: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    intent: Option<String>,
    /// A block of lines that start with `-`, or a list of tables with a `text`.
    #[serde(default)]
    examples: Value,
}

fn fits(sample: &str, _: &ReadOptions) -> bool {
    let is_its_key =
        |line: &str| ["nlu:", "responses:"].contains(&line.split('#').next().unwrap_or_default().trim_end());
    sample.split(['\r', '\n']).any(is_its_key)
}

fn open(text: Text, _: &ReadOptions) -> Result<Opened> {
    let Text { input, name, .. } = text;
    let mut source = String::new();
    input.take(ROW_BYTES as u64 + 1).read_to_string(&mut source).map_err(|error| unreadable(&name, error))?;
    if source.len() > ROW_BYTES {
        return Err(long_row(&name));
    }
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let document: Document = serde_saphyr::from_str(&source).map_err(|error| {
        bad_input(
            format!("{name} is not Rasa's training data: {error}"),
            "check it with `rasa data validate`",
        )
    })?;

    // YAML's values do not know their lines, so each example is looked for after the last.
    let mut rest = source.as_str();
    let mut line = 1;
    let mut records = Vec::new();
    for Item { intent, examples } in document.nlu {
        let Some(intent) = intent else { continue };
        for example in listed(&examples) {
            if let Some(at) = rest.find(example) {
                line += rest[..at].matches('\n').count();
                rest = &rest[at..];
            }
            let (text, spans) = unmarked(example);
            let cells =
                [("text", text.into()), ("intent", intent.as_str().into()), ("entities", spans.into())];
            records.push(Ok(Record {
                offsets: Some(Offsets::Bytes),
                ..Record::of(Position::Line(line), cells)
            }));
        }
    }
    Ok(Opened::of(records.into_iter()))
}

fn listed(examples: &Value) -> Vec<&str> {
    let all: Vec<&str> = match examples {
        Value::String(block) => {
            block.lines().filter_map(|line| line.trim_start().strip_prefix('-')).collect()
        }
        list => cells::one_or_many(list)
            .iter()
            .filter_map(|example| example["text"].as_str().or(example.as_str()))
            .collect(),
    };
    all.into_iter().map(str::trim).filter(|example| !example.is_empty()).collect()
}

/// The text without its marks, and their spans in bytes.
fn unmarked(example: &str) -> (String, Vec<Value>) {
    let mut text = String::new();
    let mut spans = Vec::new();
    let mut rest = example;
    while let Some((before, open)) = rest.split_once('[') {
        text += before;
        let marked = open.split_once(['[', ']']).filter(|(value, _)| open[value.len()..].starts_with(']'));
        match marked.and_then(|(value, after)| Some((value, entities(after)?))) {
            Some((value, (entities, later))) => {
                spans.extend(
                    entities.iter().map(|entity| json!([text.len(), text.len() + value.len(), entity])),
                );
                text += value;
                rest = later;
            }
            None => {
                text.push('[');
                rest = open;
            }
        }
    }
    (text + rest, spans)
}

/// Reads `(city)`, `(city:Venice)`, `{"entity": "city"}` or a list of such objects, and gives what follows.
fn entities(after: &str) -> Option<(Vec<String>, &str)> {
    if let Some(open) = after.strip_prefix('(') {
        let (entity, later) = open.split_once(')')?;
        return Some((vec![entity.split(':').next()?.to_owned()], later));
    }
    let mut values = serde_json::Deserializer::from_str(after).into_iter::<Value>();
    let value = values.next().filter(|_| after.starts_with(['{', '[']))?.ok()?;
    let names = cells::one_or_many(&value).iter().map(|mark| mark["entity"].as_str().map(str::to_owned));
    Some((names.collect::<Option<_>>()?, &after[values.byte_offset()..]))
}
