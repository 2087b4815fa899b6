//! Writes a file or a folder, reads it, and spells its rows in short.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use toolkit_data::{ColumnNames, Dataset, ReadOptions, infer_task};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::{Exit, describe};
use toolkit_runtime::row::{Answer, Row};

pub fn classify() -> ReadOptions {
    ReadOptions { kind: Some(Kind::Classify), ..ReadOptions::default() }
}

pub fn extract() -> ReadOptions {
    ReadOptions { kind: Some(Kind::Extract), ..ReadOptions::default() }
}

pub fn names(names: &[&str]) -> Option<ColumnNames> {
    ColumnNames::of(names.iter().map(|name| (*name).to_owned()).collect())
}

pub fn jsonl(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

pub fn folder<C: AsRef<[u8]>>(files: &[(&str, C)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// `text => a`, `text => [a b]`, `text => city@3=Oslo` for a span at a byte, or `text => city=Oslo`.
fn spelled(row: &Row) -> String {
    let answer = match &row.answer {
        Answer::Label(label) => label.clone(),
        Answer::Labels(labels) => format!("[{}]", labels.join(" ")),
        Answer::Fields(_) | Answer::Record { .. } => {
            let item = |(name, value, start): (&str, &str, Option<usize>)| match start {
                Some(start) => format!("{name}@{start}={value}"),
                None if value.is_empty() => name.to_owned(),
                None => format!("{name}={value}"),
            };
            row.answer.items_with_offsets().into_iter().map(item).collect::<Vec<_>>().join(", ")
        }
    };
    format!("{} => {answer}", row.shown_text()).trim_end().into()
}

/// With `aside N` at the end for each row that is set aside.
pub fn lines(dataset: &Dataset, split: usize) -> Vec<String> {
    let split = &dataset.splits[split];
    split
        .rows
        .iter()
        .map(spelled)
        .chain(split.set_aside.iter().map(|row| format!("aside {}", row.line)))
        .collect()
}

/// The settings that `init` would write must give the same rows.
#[track_caller]
pub fn rows_at(path: &Path, options: &ReadOptions) -> Vec<String> {
    let read = |options: &ReadOptions| infer_task(path, options)?.read_file(path);
    let dataset = read(options).unwrap_or_else(|error| panic!("{}", describe(&error)));
    let again =
        read(&dataset.files[0].settings).unwrap_or_else(|error| panic!("as stated: {}", describe(&error)));
    assert_eq!(lines(&again, 0), lines(&dataset, 0), "as stated");
    lines(&dataset, 0)
}

#[track_caller]
pub fn rows(content: impl AsRef<[u8]>, options: &ReadOptions) -> Vec<String> {
    rows_at(&folder(&[("f", content)]).path().join("f"), options)
}

/// With no kind given.
#[track_caller]
pub fn inferred(content: impl AsRef<[u8]>) -> Vec<String> {
    rows(content, &ReadOptions::default())
}

#[track_caller]
pub fn refused_at(path: &Path, options: &ReadOptions, words: &[&str]) {
    let read = infer_task(path, options).and_then(|options| options.read_file(path));
    let error = read.map(|dataset| lines(&dataset, 0)).unwrap_err();
    assert_eq!(Exit::of(&error), Exit::BadInput);
    let message = describe(&error);
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[track_caller]
pub fn refused(content: impl AsRef<[u8]>, options: &ReadOptions, words: &[&str]) {
    refused_at(&folder(&[("f", content)]).path().join("f"), options, words);
}
