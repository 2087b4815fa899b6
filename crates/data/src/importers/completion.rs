//! `prompt` and `completion`. OpenAI's older files end every prompt with one separator, and every completion with one
//! stop sequence. Neither is part of the text or the answer.

use anyhow::Result;
use serde_json::Value;

use super::interface::{Detected, Importer, detected, has_other_answer, put_completion};
use crate::options::ReadOptions;
use crate::record::Record;

const STOPS: [&str; 7] = [" END", " STOP", "###", "<|endoftext|>", "<|end|>", "<|im_end|>", "</s>"];

struct Completion {
    separator: String,
    stop: &'static str,
}

fn strings<'a>(sample: &'a [Record], column: &str) -> Vec<&'a str> {
    sample.iter().filter_map(|record| record.cells.get(column)?.as_str()).collect()
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    let prompts = strings(sample, "prompt");
    let completions = strings(sample, "completion");
    let ends_all = |stop: &&str| completions.iter().all(|completion| completion.trim_end().ends_with(stop));
    let importer = Completion {
        separator: separator(&prompts).into(),
        stop: STOPS.into_iter().find(ends_all).unwrap_or(""),
    };
    let is_there = !completions.is_empty() || (options.kind.is_none() && !importer.separator.is_empty());
    detected(!prompts.is_empty() && is_there, importer)
}

/// The end that all prompts share, from where it starts a line or a run of signs such as `->`. One prompt alone can
/// show only such signs.
fn separator<'a>(prompts: &[&'a str]) -> &'a str {
    let Some(first) = prompts.first() else { return "" };
    let is_signs = |end: &str| {
        let signs = end.trim();
        signs.len() > 1 && signs.chars().all(|one| "#-=>|".contains(one) || one.is_whitespace())
    };
    let are_distinct = prompts.iter().any(|prompt| prompt != first);
    let starts = first.char_indices().filter(|(at, one)| {
        (one.is_whitespace() || "#-=".contains(*one)) && *at > 0 && first.len() - at <= 200
    });
    let is_separator = |end: &&str| {
        (is_signs(end) || (are_distinct && end.starts_with(['\n', '\r'])))
            && prompts.iter().all(|prompt| prompt.ends_with(end))
    };
    starts.map(|(at, _)| &first[at..]).find(is_separator).unwrap_or("")
}

impl Importer for Completion {
    fn tool(&self) -> &'static str {
        "prompts and completions"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        let Some(Value::String(prompt)) = record.cells.get_mut("prompt") else { return Ok(()) };
        if let Some(text) = prompt.strip_suffix(&self.separator) {
            prompt.truncate(text.len());
        }
        if has_other_answer(record, "completion", options) {
            return Ok(());
        }
        let Some(Value::String(completion)) = record.cells.get("completion").cloned() else { return Ok(()) };
        record.cells.shift_remove("completion");
        let completion = completion.trim_end();
        put_completion(record, completion.strip_suffix(self.stop).unwrap_or(completion), options)
    }
}
