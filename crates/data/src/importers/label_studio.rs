//! Label Studio's JSON: a task's columns under `data`, and its `annotations`. Its `predictions` are a model's, and
//! are never read.

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::columns::Kind;

use super::interface::{Detected, Importer, choose_question, detected, has_text, put_agreed};
use crate::cells;
use crate::options::ReadOptions;
use crate::record::{Lists, Record};

struct LabelStudio {
    /// The name of the control whose results are read.
    control: Option<String>,
}

fn fits(record: &Record, options: &ReadOptions) -> bool {
    record.cells.get("data").is_some_and(Value::is_object) && !has_text(record, options)
}

fn annotations(record: &Record) -> Option<&[Value]> {
    record.cells.get("annotations").or(record.cells.get("completions"))?.as_array().map(Vec::as_slice)
}

fn results(annotation: &Value) -> &[Value] {
    annotation["result"].as_array().map_or(&[], Vec::as_slice)
}

/// The labels or spans that a result gives a task of this kind.
fn items(result: &Value, kind: Kind) -> Vec<Value> {
    let value = &result["value"];
    match kind {
        Kind::Extract if value["labels"].is_array() => {
            vec![
                json!({"start": value["start"], "end": value["end"], "labels": value["labels"], "text": value["text"]}),
            ]
        }
        Kind::Classify if value["start"].is_null() => {
            let listed = |key: &str| value[key].as_array().into_iter().flatten();
            let path = |steps: &Value| {
                cells::one_or_many(steps).iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" > ")
            };
            let paths = listed("taxonomy").map(|steps| Value::from(path(steps)));
            listed("choices").cloned().chain(paths).chain(value.get("rating").cloned()).collect()
        }
        _ => Vec::new(),
    }
}

pub fn detect(sample: &[Record], options: &ReadOptions) -> Detected {
    let tasks: Vec<&Record> = sample.iter().filter(|record| fits(record, options)).collect();
    let mut control = None;
    if let Some(kind) = options.kind {
        let all = tasks.iter().filter_map(|task| annotations(task)).flatten().flat_map(results);
        let asked = all
            .filter(|result| !items(result, kind).is_empty())
            .filter_map(|result| result["from_name"].as_str());
        // Spans of several controls do not clash, so all are read unless one is named.
        if kind == Kind::Classify || options.named_label().is_some() {
            control = choose_question(asked.map(str::to_owned).collect(), options)?;
        }
    }
    detected(!tasks.is_empty(), LabelStudio { control })
}

impl Importer for LabelStudio {
    fn tool(&self) -> &'static str {
        "Label Studio"
    }

    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        if !fits(record, options) {
            return Ok(());
        }
        let annotations = annotations(record).map(<[Value]>::to_vec);
        let data = record.cells["data"].as_object().cloned().unwrap_or_default();
        record.cells.retain(|name, _| annotations.is_none() && name != "data");
        let strings: Vec<&Value> = data.values().filter(|value| value.is_string()).collect();
        if let [only] = strings[..] {
            record.set("text", only.clone());
        }
        record.cells.extend(data);
        let Some((mut annotations, kind)) = annotations.zip(options.kind) else { return Ok(()) };

        annotations.retain(|annotation| annotation["was_cancelled"] != true && annotation["skipped"] != true);
        if annotations.iter().any(|annotation| annotation["ground_truth"] == true) {
            annotations.retain(|annotation| annotation["ground_truth"] == true);
        }
        let is_read =
            |result: &&Value| self.control.as_ref().is_none_or(|control| result["from_name"] == *control);
        let answer = |annotation| {
            results(annotation).iter().filter(is_read).flat_map(|result| items(result, kind)).collect()
        };
        let usual = if kind == Kind::Classify { "label" } else { "fields" };
        put_agreed(record, options.named_label().unwrap_or(usual), annotations.iter().map(answer).collect());
        record.lists = Some(Lists::Chosen);
        Ok(())
    }
}
