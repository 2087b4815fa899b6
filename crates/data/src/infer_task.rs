//! What task a file holds, for `init --data` and `inspect`.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;

use crate::answer_columns::AnswerColumns;
use crate::options::ReadOptions;
use crate::profile::profiles;
use crate::reading::{Dataset, SAMPLE_ROWS};
use crate::record::Record;
use crate::{columns, formats, importers, notice};

/// How plainly a file holds answers of one kind. Spans and fields are unmistakable, while any word can pass for a
/// label, and any column that quotes the text for a field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    FieldColumns,
    LikelyLabels,
    LikelySpans,
    NamedLabels,
    NamedSpans,
}

/// `given`, with its kind filled in.
pub fn infer_task(path: &Path, given: &ReadOptions) -> Result<ReadOptions> {
    if given.kind.is_some() {
        return Ok(given.clone());
    }
    let names_fields = given.fields.is_some() || !given.types.is_empty();
    if given.spans.is_some()
        || (given.label.is_some() && (given.fields.is_some() || (names_fields && !names_spans(path, given))))
    {
        return Ok(given.for_kind(Kind::Joint));
    }
    if names_fields {
        return Ok(given.for_kind(Kind::Extract));
    }
    let attempt =
        |kind: Kind| notice::quietly(|| given.for_kind(kind).read_some(&[vec![path.into()]], SAMPLE_ROWS));
    let extracted = attempt(Kind::Extract);
    let classified = attempt(Kind::Classify);
    let of_spans = extracted.as_ref().ok().and_then(evidence);
    let of_labels = classified.as_ref().ok().and_then(evidence);
    // Spans that cannot be read are a fault to tell of, and no reason to look for labels.
    let has_broken_spans =
        extracted.is_err() && of_labels < Some(Evidence::NamedLabels) && names_spans(path, given);
    let (kind, other) = match (of_spans, of_labels) {
        _ if has_broken_spans => return extracted.map(|_| given.clone()),
        (None, None) => {
            classified?;
            let message = format!("{}: no row has a label or a field", path.display());
            return Err(bad_input(message, "name the columns with --text, and --label or --fields"));
        }
        _ if of_spans > of_labels => (Kind::Extract, classified.ok().filter(|_| of_labels.is_some())),
        _ => (Kind::Classify, extracted.ok().filter(|_| of_spans.is_some())),
    };
    if let Some(other) = other {
        notice::warn(format!(
            "{} is read with --kind {kind}; with --kind {}, it would give the answers in {}, and with --kind joint both",
            path.display(),
            other.columns.kind,
            notice::quoted(other.files[0].layout.answer.names())
        ));
    }
    Ok(given.for_kind(kind))
}

fn evidence(dataset: &Dataset) -> Option<Evidence> {
    let layout = &dataset.files[0].layout;
    let has_answers = dataset.splits[0].rows.iter().any(|row| !row.answer.items().is_empty());
    has_answers.then_some(match (dataset.columns.kind, &layout.answer, layout.answer_is_inferred) {
        (_, AnswerColumns::Fields(_), _) => Evidence::FieldColumns,
        (Kind::Classify | Kind::Joint, _, true) => Evidence::LikelyLabels,
        (Kind::Extract, _, true) => Evidence::LikelySpans,
        (Kind::Classify | Kind::Joint, _, false) => Evidence::NamedLabels,
        (Kind::Extract, _, false) => Evidence::NamedSpans,
    })
}

/// Whether a column that is named or usual plainly holds an extractor's answers.
fn names_spans(path: &Path, given: &ReadOptions) -> bool {
    let options = given.for_kind(Kind::Extract);
    let Ok(source) = notice::quietly(|| formats::open(path, &options)) else { return false };
    let mut sample: Vec<Record> = source.records.take(SAMPLE_ROWS).flatten().collect();
    if let Ok(importers) = importers::detect(&sample, &options) {
        sample.retain_mut(|record| importers.convert(record, &options).is_ok());
    }
    let all = profiles(&sample.iter().collect::<Vec<_>>());
    let names: Vec<&str> = all.iter().map(|column| column.name).collect();
    let answer = columns::answer_among(&names, &options);
    all.iter().any(|column| Some(column.name) == answer && column.holds_spans())
}
