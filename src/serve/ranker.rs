//! A classifier on pairs, which scores a generator's answer to a text.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;

use super::error::HttpError;
use super::served::Current;

/// What the label of a good answer is usually called.
const GOOD: [&str; 12] = [
    "1",
    "true",
    "yes",
    "good",
    "right",
    "correct",
    "positive",
    "relevant",
    "chosen",
    "accept",
    "helpful",
    "entailment",
];

pub struct Ranker {
    pub current: Arc<Current>,
    /// Its score is the answer's.
    pub label: String,
    /// For a request that does not say.
    pub best_of: u32,
}

/// The label of a good answer, which `named` may give. Fails for a model that cannot rank.
pub fn good_label(ranker: &Manifest, named: Option<&str>) -> Result<String> {
    let schema = ranker.head.schema();
    if !schema.rules().is_empty() || ranker.columns.text_rule()?.columns.len() != 2 {
        let help = "train it on two text columns: the request's text, and then an answer";
        return Err(bad_input(format!("{} is no classifier on pairs", ranker.name), help));
    }
    let labels = schema.names();
    let fits =
        |label: &&&str| named.map_or(GOOD.contains(&label.to_lowercase().as_str()), |named| named == **label);
    match (labels.iter().filter(fits).collect::<Vec<_>>().as_slice(), named) {
        ([label], _) => Ok((**label).to_owned()),
        (_, Some(named)) => {
            Err(bad_input(format!("{} has no label `{named}`", ranker.name), suggest(named, &labels)))
        }
        (_, None) => Err(bad_input(
            format!("it is not clear which label of {} marks a good answer", ranker.name),
            format!("name one with --ranker-label: {}", labels.join(", ")),
        )),
    }
}

impl Ranker {
    /// Waits for the ranker's own workers.
    pub fn scores(&self, text: &str, answers: Vec<String>) -> Result<Vec<f64>, HttpError> {
        let (sender, receiver) = mpsc::channel::<Result<Vec<f64>>>();
        let text = text.to_owned();
        let label = self.label.clone();
        self.current.get().submit(move |predictor| {
            let scores = answers.into_iter().map(|answer| score(predictor, &[text.clone(), answer], &label));
            let _ = sender.send(scores.collect());
        })?;
        Ok(receiver.recv().map_err(|_| HttpError::crashed())??)
    }
}

fn score(predictor: &mut Predictor, pair: &[String], label: &str) -> Result<f64> {
    // Its channel may have moved since the server started.
    anyhow::ensure!(
        predictor.task.head.schema().names().contains(&label),
        "the ranker has no label `{label}` any more"
    );
    let text = predictor.text_of(pair)?;
    let prediction = predictor.answered(&text)?;
    let scores = predictor.task.ranked_labels(predictor.engine.as_mut(), &text, &prediction)?;
    Ok(scores.into_iter().find(|(name, _)| *name == label).map_or(0.0, |(_, score)| score))
}
