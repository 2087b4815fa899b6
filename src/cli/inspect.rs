//! `inspect`: how a file is read, before any recipe or training.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};
use toolkit_data::{Dataset, Labelled, ReadOptions, Summary, infer_task};
use toolkit_runtime::row::{Answer, Row, SetAside};
use toolkit_runtime::schema::Schema;
use toolkit_store::hub::DataFile;
use toolkit_store::log;

use super::args::Options;
use super::output::{present, print};
use crate::table;

const FIRST_ROWS: usize = 5;
const MOST_LABELS: usize = 30;
/// Characters that are shown of a row or a name.
const WIDEST: usize = 200;

pub fn run(options: &Options, file: &Path, every_row: bool, given: &ReadOptions) -> Result<()> {
    let path = DataFile::fetch_if_named(file)?;
    let mut dataset = infer_task(&path, given)?.read_file(&path)?;
    dataset.splits[0].set_aside_empty_texts();
    let split = &dataset.splits[0];
    if split.rows.iter().all(|row| row.answer.items().is_empty()) {
        log::warn(format_args!("{}: no row has a label, a span or a field", file.display()));
    }
    let has_spans = has_spans(&split.rows);
    let mut rows = (0..split.rows.len()).map(|index| row_json(&dataset, index, has_spans));
    if every_row {
        if let Some(aside) = split.describe_set_aside() {
            log::warn(format_args!("{}: {aside}", file.display()));
        }
        for row in rows {
            if !print(&format!("{row}\n"))? {
                break;
            }
        }
        return Ok(());
    }

    let first: Vec<Value> = rows.by_ref().take(FIRST_ROWS).collect();
    let summary = Summary::of(&split.rows, &[]);
    let reading = &dataset.files[0];
    let json = json!({
        "file": file,
        "form": reading.form,
        "kind": dataset.columns.kind,
        "task": task(&split.rows, has_spans),
        "text": reading.text_columns(),
        "answer": reading.answer_columns(),
        "left_out": reading.left_out,
        "settings": reading.settings,
        "rows": summary.rows,
        "labels": summary.labels,
        "characters": summary.characters,
        "duplicates": summary.duplicates,
        "set_aside": split.set_aside,
        "first_rows": first,
    });
    let schema = Schema::learn(&split.rows);
    for warning in summary.warnings(&schema.names(), true, split.noun()) {
        log::warn(format_args!("{}: {warning}", file.display()));
    }
    present(options, &json, || {
        let rows: String = first.iter().map(|row| format!("{}\n", shortened(&row.to_string()))).collect();
        format!(
            "{}\n{}\n{}{rows}",
            overview(&dataset, &summary, has_spans),
            label_counts(&summary),
            set_aside(split)
        )
    })
}

/// Whether the values are marked in the text, rather than only named.
fn has_spans(rows: &[Row]) -> bool {
    let mut fields = rows.iter().filter_map(|row| row.answer.fields()).flatten().peekable();
    fields.peek().is_some() && fields.all(|field| !field.starts.is_empty())
}

fn task(rows: &[Row], has_spans: bool) -> &'static str {
    match rows.first().map(|row| &row.answer) {
        Some(Answer::Labels(_)) => "any number of labels a row",
        Some(Answer::Fields(_)) if has_spans => "spans",
        Some(Answer::Fields(_)) => "fields",
        Some(Answer::Record { .. }) if has_spans => "a label and spans",
        Some(Answer::Record { .. }) => "a label and fields",
        _ => "one label a row",
    }
}

/// As a labelled row is written.
fn row_json(dataset: &Dataset, index: usize, has_spans: bool) -> Value {
    let split = &dataset.splits[0];
    let row = &split.rows[index];
    let mut json = match dataset.columns.texts.as_ref().zip(split.texts.get(index)) {
        Some((names, texts)) if !texts.is_empty() => {
            json!({"texts": names.iter().cloned().zip(texts.iter().map(|text| json!(text))).collect::<Map<_, _>>()})
        }
        _ => json!({"text": row.text}),
    };
    let mut answer = row.answer.to_json(&row.text);
    for key in ["label", "labels", if has_spans { "spans" } else { "fields" }] {
        if let Some(part) = answer.get_mut(key) {
            json[key] = part.take();
        }
    }
    if let Some(spans) = json.get_mut("spans").and_then(Value::as_array_mut) {
        spans.sort_by_key(|span| (span["start"].as_u64(), span["end"].as_u64()));
    }
    json
}

/// On one line, and with no character that a terminal would obey.
fn shortened(text: &str) -> String {
    let kept: String = text.chars().take(WIDEST).collect();
    let ellipsis = if kept.len() < text.len() { "..." } else { "" };
    format!("{}{ellipsis}", kept.replace(char::is_control, " "))
}

fn overview(dataset: &Dataset, summary: &Summary, has_spans: bool) -> String {
    let reading = &dataset.files[0];
    let listed = |names: &[String]| if names.is_empty() { "none".into() } else { names.join(", ") };
    let lengths = &summary.characters;
    let facts = [
        ("form", reading.form.clone()),
        ("task", format!("{}, with {}", dataset.columns.kind, task(&dataset.splits[0].rows, has_spans))),
        ("text", listed(reading.text_columns())),
        ("answer", listed(&reading.answer_columns())),
        ("left out", listed(&reading.left_out)),
        (
            "rows",
            format!(
                "{} used, {} set aside, {} duplicates",
                summary.rows,
                dataset.splits[0].set_aside.len(),
                summary.duplicates
            ),
        ),
        (
            "characters",
            format!(
                "{} to {}; {} at the median, {} at p95",
                lengths.min, lengths.max, lengths.p50, lengths.p95
            ),
        ),
    ];
    table::render(&facts.map(|(name, fact)| vec![name.into(), shortened(&fact)]))
}

/// The commonest first.
fn label_counts(summary: &Summary) -> String {
    let mut counts: Vec<(&String, &usize)> = summary.labels.iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let mut rows = vec![vec!["count".to_owned(), "label or field".to_owned()]];
    rows.extend(
        counts.iter().take(MOST_LABELS).map(|(name, count)| vec![count.to_string(), shortened(name)]),
    );
    if counts.len() > MOST_LABELS {
        rows.push(vec![
            String::new(),
            format!("and {} more, which --json lists", counts.len() - MOST_LABELS),
        ]);
    }
    table::render(&rows)
}

fn set_aside(split: &Labelled) -> String {
    let line = |SetAside { line, reason }: &SetAside| {
        format!("{}\n", shortened(&format!("set aside: {} {line}, because {reason}", split.noun())))
    };
    let lines: String = split.set_aside.iter().take(FIRST_ROWS).map(line).collect();
    if lines.is_empty() { lines } else { lines + "\n" }
}
