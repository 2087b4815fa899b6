//! fastText's files: a line is a text, and its words that start with `__label__` are its labels.

use anyhow::Result;
use serde_json::json;

use super::input::{Opened, Text, TextFormat};
use super::lines::Lines;
use crate::file_format::FileFormat;
use crate::options::ReadOptions;
use crate::record::{Lists, Position, Record};

pub const FORMAT: TextFormat = TextFormat { name: FileFormat::Fasttext, title: "fastText", fits, open };

const PREFIX: &str = "__label__";

fn fits(sample: &str, _: &ReadOptions) -> bool {
    let is_labelled = |line: &&str| {
        line.split_whitespace()
            .any(|word| word.starts_with(PREFIX) && !word.trim_end_matches(',').contains([',', ';', '|']))
    };
    let lines: Vec<&str> = sample.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).collect();
    // A table of such labels has a header without one.
    lines.first().is_some_and(is_labelled)
        && 2 * lines.iter().copied().filter(is_labelled).count() > lines.len()
}

fn open(text: Text, _: &ReadOptions) -> Result<Opened> {
    let lines = Lines::new(text.input, text.name).filled();
    Ok(Opened::of(lines.map(|line| line.map(|(number, line)| record(number, &line)))))
}

fn record(number: usize, line: &str) -> Record {
    let mut labels = Vec::new();
    let mut text = String::new();
    for word in line.split_inclusive(char::is_whitespace) {
        match word.strip_prefix(PREFIX) {
            Some(label) => labels.push(label.trim_end()),
            None => text += word,
        }
    }
    let mut record =
        Record::of(Position::Line(number), [("text", text.trim().into()), ("label", json!(labels))]);
    record.lists = Some(Lists::Chosen);
    if labels.is_empty() {
        record.skip(format!("it has no word that starts with {PREFIX}"));
    }
    record
}
