//! Which columns hold the text and the answer.

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::{bad_input, suggest};

use crate::options::ReadOptions;

const TEXT: &[&str] = &[
    "text",
    "sentence",
    "utterance",
    "query",
    "input",
    "message",
    "content",
    "body",
    "review",
    "prompt",
    "tokens",
    "words",
];
const LABEL: &[&str] = &[
    "label",
    "labels",
    "category",
    "intent",
    "class",
    "target",
    "sentiment",
    "topic",
    "tags",
    "cats",
    "completion",
];
const EXTRACTED: &[&str] =
    &["fields", "spans", "entities", "slots", "ner_tags", "tags", "label", "labels", "completion"];

/// Case, and spaces against underscores, do not count.
pub fn is_named(column: &str, wanted: &str) -> bool {
    let folded =
        |name: &str| name.trim_start_matches('\u{feff}').trim().to_lowercase().replace([' ', '-'], "_");
    folded(column) == folded(wanted)
}

/// A column's own spelling of a name.
pub fn find<'a>(names: &[&'a str], wanted: &str) -> Option<&'a str> {
    let exact = names.iter().find(|name| **name == wanted);
    exact.or_else(|| names.iter().find(|name| is_named(name, wanted))).copied()
}

pub fn text_among<'a>(names: &[&'a str], options: &ReadOptions) -> Option<&'a str> {
    if let Some(chosen) = &options.text {
        return find(names, chosen);
    }
    let trained = options.trained.as_ref().and_then(|trained| find(names, &trained.text));
    trained.or_else(|| first_of(names, TEXT))
}

pub fn answer_among<'a>(names: &[&'a str], options: &ReadOptions) -> Option<&'a str> {
    if let Some(chosen) = &options.label {
        return find(names, chosen);
    }
    let trained = options.trained.as_ref().and_then(|trained| find(names, trained.label.as_deref()?));
    trained.or_else(|| first_of(names, usual_answers(options)))
}

/// Whether a row of cells names the columns that are needed.
pub fn are_enough(names: &[&str], options: &ReadOptions) -> bool {
    let has_text = text_among(names, options).is_some();
    let has_fields = options.fields.as_ref().is_some_and(|fields| find(names, &fields[0]).is_some());
    let has_answer = options.kind.is_none() || has_fields || answer_among(names, options).is_some();
    (has_text && has_answer) || names.contains(&"messages")
}

pub fn require<'a>(names: &[&'a str], wanted: &str) -> Result<&'a str> {
    find(names, wanted).ok_or_else(|| bad_input(format!("the row has no `{wanted}`"), suggest(wanted, names)))
}

pub fn require_text<'a>(names: &[&'a str], options: &ReadOptions) -> Result<&'a str> {
    match &options.text {
        Some(chosen) => require(names, chosen),
        None => text_among(names, options).ok_or_else(|| none_usual(names, TEXT, "text")),
    }
}

pub fn require_answer<'a>(names: &[&'a str], options: &ReadOptions) -> Result<&'a str> {
    match &options.label {
        Some(chosen) => require(names, chosen),
        None => {
            answer_among(names, options).ok_or_else(|| none_usual(names, usual_answers(options), "label"))
        }
    }
}

fn first_of<'a>(names: &[&'a str], usual: &[&str]) -> Option<&'a str> {
    usual.iter().find_map(|wanted| find(names, wanted))
}

fn usual_answers(options: &ReadOptions) -> &'static [&'static str] {
    if options.kind == Some(Kind::Extract) { EXTRACTED } else { LABEL }
}

fn none_usual(names: &[&str], usual: &[&str], setting: &str) -> anyhow::Error {
    let or_fields = if usual == EXTRACTED { ", or one column a field with `fields = [...]`" } else { "" };
    bad_input(
        format!(
            "the row has no `{}`, nor another usual column ({}); it has: {}",
            usual[0],
            usual[1..].join(", "),
            names.join(", ")
        ),
        format!(
            "name the column in the task with `{setting} = \"...\"`{or_fields}; a table starts with its header"
        ),
    )
}
