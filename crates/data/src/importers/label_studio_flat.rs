//! Label Studio's JSON-MIN, CSV and TSV: a row for each annotation, with a column named after each control.

use anyhow::Result;
use serde_json::Value;

use super::interface::{Detected, Importer, detected};
use crate::cells;
use crate::options::ReadOptions;
use crate::record::{Lists, Record};

const OWN_COLUMNS: [&str; 7] =
    ["id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"];

struct Flat {
    /// The columns that can be controls.
    controls: Vec<String>,
}

fn fits(record: &Record) -> bool {
    record.has("annotation_id") && record.has("annotator")
}

fn is_filled(record: &Record, column: &str) -> bool {
    record.cells.get(column).is_some_and(|cell| !cells::is_blank(cell))
}

/// JSON has the controls between `id` and `annotator`. In a table, they are blank wherever there is no annotation.
fn controls(sample: &[Record]) -> Vec<String> {
    let (annotated, open): (Vec<&Record>, Vec<&Record>) =
        sample.iter().partition(|record| is_filled(record, "annotation_id"));
    let mut controls: Vec<&str> = Vec::new();
    for record in annotated {
        let names = record.names();
        let place = |column: &str| names.iter().position(|name| *name == column);
        let between =
            place("id").zip(place("annotator")).and_then(|(id, annotator)| names.get(id + 1..annotator));
        match between {
            Some(between) => controls.extend(between),
            None => controls
                .extend(names.iter().filter(|name| !open.iter().any(|record| is_filled(record, name)))),
        }
    }
    controls.retain(|name| !OWN_COLUMNS.contains(name));
    controls.sort();
    controls.dedup();
    controls.into_iter().map(str::to_owned).collect()
}

pub fn detect(sample: &[Record], _: &ReadOptions) -> Detected {
    let is_there = sample.iter().any(fits);
    detected(is_there, Flat { controls: if is_there { controls(sample) } else { Vec::new() } })
}

impl Importer for Flat {
    fn tool(&self) -> &'static str {
        "Label Studio"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        if options.kind.is_none() {
            return Ok(());
        }
        if !is_filled(record, "annotation_id") {
            record.skip("it was never annotated");
        }
        record.is_annotated = true;
        record.lists = Some(Lists::Chosen);
        record.task = record.cells.get("id").map(Value::to_string);
        record
            .cells
            .retain(|name, _| !OWN_COLUMNS.contains(&name.as_str()) || options.stated_label() == Some(name));
        // One choice is a string, and several are an object.
        for cell in record.cells.values_mut() {
            if let Some(choices) = cells::structured(cell).get("choices").cloned() {
                *cell = choices;
            }
        }
        Ok(())
    }

    fn likely_answers(&self) -> Vec<String> {
        self.controls.clone()
    }
}
