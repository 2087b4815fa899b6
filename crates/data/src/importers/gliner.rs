//! GLiNER's training rows, whose spans count tokens and include their last one.

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::error::bad_input;

use super::interface::{Detected, Importer, detected};
use crate::options::ReadOptions;
use crate::record::Record;
use crate::{cells, tokens};

struct Gliner;

fn tokens_of(record: &Record) -> Option<Vec<String>> {
    let has_triples = record
        .cells
        .get("ner")
        .is_some_and(|ner| ner.as_array().is_some_and(|spans| spans.iter().all(|span| span[0].is_u64())));
    let tokens = record
        .cells
        .get("tokenized_text")
        .or(record.cells.get("tokens").filter(|_| has_triples && !record.has("text")))?;
    serde_json::from_value(cells::structured(tokens).into_owned()).ok()
}

pub fn detect(sample: &[Record], _: &ReadOptions) -> Detected {
    detected(sample.iter().any(|record| tokens_of(record).is_some()), Gliner)
}

impl Importer for Gliner {
    fn tool(&self) -> &'static str {
        "GLiNER"
    }

    fn convert(&self, record: &mut Record, _: &ReadOptions) -> Result<()> {
        let Some(tokens) = tokens_of(record) else { return Ok(()) };
        let text = tokens::join(&tokens);
        let offsets = tokens::offsets(&tokens, &text).unwrap_or_default();
        if let Some(marked) =
            record.cells.shift_remove("ner").or_else(|| record.cells.shift_remove("entities"))
        {
            let span = |span: &Value| {
                let token = |at: usize| offsets.get(span[at].as_u64()? as usize);
                let Some((first, last)) = token(0).zip(token(1)) else {
                    let message = format!("{span} is no span of the row's {} tokens", tokens.len());
                    return Err(bad_input(
                        message,
                        "give its first and last token, counted from 0, and its label",
                    ));
                };
                Ok(json!([first.start, last.end, span[2]]))
            };
            let spans: Vec<Value> =
                cells::one_or_many(&cells::structured(&marked)).iter().map(span).collect::<Result<_>>()?;
            record.set("spans", spans);
            record.offsets = Some(Offsets::Bytes);
        }
        // Its other columns list the labels to ask about.
        record
            .cells
            .retain(|name, _| !["tokenized_text", "tokens", "label", "negatives"].contains(&name.as_str()));
        record.set("text", text);
        Ok(())
    }
}
