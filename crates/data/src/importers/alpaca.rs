//! Alpaca's `instruction`, `input` and `output`. An instruction that never changes is no part of the text.

use anyhow::Result;
use serde_json::Value;

use super::interface::{Detected, Importer, detected, has_other_answer, put_completion};

use crate::options::ReadOptions;
use crate::record::Record;
use crate::{cells, columns};

struct Alpaca {
    /// The column that says nothing about a row, and what it holds.
    idle: Option<(&'static str, Value)>,
}

fn fits(record: &Record) -> bool {
    // Without an instruction, `output` may be a mere reply beside the row's label.
    let is_labelled = columns::first_of(&record.names(), columns::usual_answers(None)).is_some();
    record.has("output") && (record.has("instruction") || (record.has("input") && !is_labelled))
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    let constant = |column: &'static str| {
        let first = sample.first()?.cells.get(column)?;
        sample.iter().all(|record| record.cells.get(column) == Some(first)).then(|| (column, first.clone()))
    };
    let idle = constant("input").filter(|(_, cell)| cells::is_blank(cell)).or(constant("instruction"));
    let is_open = options.kind.is_some() && options.text.is_none() && options.template.is_none();
    detected(
        sample.iter().any(fits),
        Alpaca { idle: idle.filter(|_| is_open && sample.iter().all(|record| record.has("input"))) },
    )
}

impl Importer for Alpaca {
    fn tool(&self) -> &'static str {
        "Alpaca"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        if !fits(record) {
            return Ok(());
        }
        let has_instruction = record.has("instruction");
        if let Some((column, usual)) = &self.idle
            && record.cells.shift_remove(*column).is_some_and(|cell| cell != *usual)
        {
            let message = format!(
                "this row's `{column}` differs from that of the first rows, so it cannot be left out"
            );
            return Err(toolkit_runtime::error::bad_input(
                message,
                "set text = [\"instruction\", \"input\"]",
            ));
        }
        // Its `text` is the whole prompt, which gives the answer away.
        let holds = |text: &str| {
            record.cells["output"].as_str().is_some_and(|output| text.trim_end().ends_with(output.trim()))
        };
        if options.text.is_none()
            && has_instruction
            && record.cells.get("text").and_then(Value::as_str).is_some_and(holds)
        {
            record.cells.shift_remove("text");
        }
        if has_other_answer(record, "output", options) {
            return Ok(());
        }
        match record.cells.shift_remove("output").unwrap_or_default() {
            Value::String(output) => put_completion(record, &output, options),
            Value::Null => Ok(()),
            output => put_completion(record, &output.to_string(), options),
        }
    }
}
