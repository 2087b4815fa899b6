//! One row's way through a bundle: its ids, its logits and its answer.

use std::sync::mpsc::{self, Sender};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkit_runtime::engine::Engine;
use toolkit_runtime::predictor::Predictor;

/// Of more logits than this, only the highest are kept.
const MOST_LOGITS: usize = 2048;
const HIGHEST: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub row: Map<String, Value>,
    /// One for each window of the text, or for each choice of a generator.
    pub passes: Vec<Pass>,
    /// As `predict` prints it.
    pub answer: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pass {
    /// All that the model has read.
    pub ids: Vec<u32>,
    /// For a `spans` head, one token's after another's.
    pub logits: Vec<f64>,
    /// Where only the highest logits are given, the place of each among all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub places: Option<Vec<usize>>,
}

impl Pass {
    fn new(ids: &[u32], all: &[f32], most: usize) -> Self {
        let mut places: Vec<usize> = (0..all.len()).collect();
        if all.len() > most {
            places.sort_by(|a, b| all[*b].total_cmp(&all[*a]));
            places.truncate(HIGHEST);
        }
        // JSON has no NaN.
        let rounded =
            |logit: f32| if logit.is_finite() { (f64::from(logit) * 1e3).round() / 1e3 } else { 0.0 };
        let logits = places.iter().map(|place| rounded(all[*place])).collect();
        Self { ids: ids.to_vec(), logits, places: (all.len() > most).then_some(places) }
    }
}

/// Tells of each pass.
struct Recorder {
    inner: Box<dyn Engine>,
    read: Vec<u32>,
    passes: Sender<Pass>,
}

impl Engine for Recorder {
    fn begin(&mut self, start: &[u32]) -> Result<()> {
        self.read = start.to_vec();
        self.inner.begin(start)
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let logits = self.inner.forward(feeds)?;
        self.read.extend(feeds.concat());
        self.passes.send(Pass::new(&self.read, &logits.concat(), HIGHEST))?;
        Ok(logits)
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let scores = self.inner.score(windows)?;
        for (ids, logits) in windows.iter().zip(&scores) {
            self.passes.send(Pass::new(ids, logits, MOST_LOGITS))?;
        }
        Ok(scores)
    }
}

/// Each of `rows` has the model's text columns, in order.
pub fn check(mut predictor: Predictor, rows: Vec<Map<String, Value>>) -> Result<Vec<Check>> {
    const MOST_PASSES: usize = 8;
    let (sender, passes) = mpsc::channel();
    predictor.engine = Box::new(Recorder { inner: predictor.engine, read: Vec::new(), passes: sender });
    let mut checks = Vec::new();
    for row in rows {
        let cells: Vec<String> = row.values().filter_map(Value::as_str).map(String::from).collect();
        let text = predictor.text_of(&cells)?;
        let answer =
            predictor.predict_json(&text, 0).unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        let mut passes: Vec<Pass> = passes.try_iter().collect();
        passes.truncate(MOST_PASSES);
        checks.push(Check { row, passes, answer });
    }
    Ok(checks)
}
