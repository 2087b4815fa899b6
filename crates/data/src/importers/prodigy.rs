//! Prodigy's `db-out`, where `answer` is the annotator's decision on the row.

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::columns::Kind;

use super::interface::{Detected, Importer, detected};
use crate::options::ReadOptions;
use crate::record::{Lists, Record};

struct Prodigy {
    /// The label, if every row asks yes or no about the same one. A rejection is then an answer too.
    asked: Option<Value>,
}

fn decision<'a>(record: &'a Record, options: &ReadOptions) -> Option<&'a str> {
    let has_its_columns =
        ["_input_hash", "_task_hash", "accept", "spans", "label"].iter().any(|name| record.has(name));
    if !has_its_columns || options.stated_label() == Some("answer") {
        return None;
    }
    record.cells.get("answer")?.as_str().filter(|answer| matches!(*answer, "accept" | "reject" | "ignore"))
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    let own: Vec<&Record> = sample.iter().filter(|record| decision(record, options).is_some()).collect();
    let asked = own.first().and_then(|first| first.cells.get("label")).filter(|label| {
        let asks = |record: &&Record| record.cells.get("label") == Some(label) && !record.has("accept");
        label.is_string() && options.kind == Some(Kind::Classify) && own.iter().all(asks)
    });
    detected(!own.is_empty(), Prodigy { asked: asked.cloned() })
}

impl Importer for Prodigy {
    fn tool(&self) -> &'static str {
        "Prodigy"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        let Some(decision) = decision(record, options).map(str::to_owned) else { return Ok(()) };
        record.cells.retain(|name, _| {
            !name.starts_with('_') && !["answer", "options", "config"].contains(&name.as_str())
        });
        // Its tokens are objects, and its spans have their own offsets.
        if record.cells.get("tokens").is_some_and(|tokens| tokens[0].is_object()) {
            record.cells.shift_remove("tokens");
        }
        let asked = self.asked.as_ref().filter(|asked| record.cells.get("label") == Some(asked));
        match (decision.as_str(), asked) {
            ("accept" | "reject", Some(asked)) => {
                record.lists = Some(Lists::Written);
                record.set("label", if decision == "accept" { json!([asked]) } else { json!([]) });
            }
            ("accept", None) if options.kind == Some(Kind::Extract) => {
                record.cells.entry("spans").or_insert(json!([]));
            }
            ("accept", None) => {
                if let Some(chosen) = record.cells.get("accept").cloned() {
                    record.set("label", chosen);
                }
            }
            _ => record.skip(format!("the annotator's answer was \"{decision}\"")),
        }
        Ok(())
    }
}
