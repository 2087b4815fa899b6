//! A few made-up rows with all that the bundle makes of them, by which a port to another runtime can check itself.

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::output::Reads;

use crate::runtime::worker::{Check, Worker};

const TEXTS: [&str; 3] = [
    "Where is the lamp that I ordered on 3 May?",
    "Café in Zürich: 2 × ÄPFEL, 東京 🙂",
    "  Don't\tstop [SEP] </s>\nhere…",
];

pub fn checks(worker: &mut Worker, manifest: &Manifest) -> Result<Vec<Check>> {
    let mut texts = TEXTS.map(String::from).to_vec();
    // It shows how a text is cut. Its logits would be too many for any other head.
    if manifest.head.output().reads == Reads::Pooled {
        let filler = "and so on ".repeat(manifest.head.lengths().max_length.min(512) / 2);
        texts.push(format!("It starts here {filler}until it ends."));
    }
    let columns = manifest.columns.text_rule()?.columns;
    let mut rows = Vec::new();
    for first in 0..texts.len() {
        let cells = texts.iter().cycle().skip(first).map(|text| Value::from(text.as_str()));
        rows.push(Map::from_iter(columns.iter().cloned().zip(cells)));
    }
    worker.check(rows)
}
