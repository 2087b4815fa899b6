//! What trimming the vocabulary costs, on texts that had no part in choosing it.

use std::fmt;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::counts;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_train::base::Base;
use toolkit_train::device::TrainDevice;
use toolkit_train::restore::restore_tokens;

use super::comparison::PairedComparison;

/// Past this many tokens to be read again, a sample of the rows is measured.
const MOST_TOKENS: usize = 60_000;

/// The trained model, against itself with every token of the base given back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Trimming {
    /// The judged rows, or a sample of them.
    pub rows: usize,
    /// The share of those that are cut into other tokens than the base would cut them into.
    pub changed: f64,
    /// What the main metric would gain, and a paired test of that.
    pub cost: f64,
    pub p: f64,
}

impl Trimming {
    /// `predictions` are those of `model` and `task` for `rows`, asked for with `options`.
    pub fn measure(
        (mut model, task): (Model, &Task),
        pretrained: &Base,
        (rows, predictions): (&[Row], &[Prediction]),
        options: DecodeOptions,
        device: &TrainDevice,
    ) -> Result<Self> {
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        restore_tokens(&mut model, pretrained, &texts)?;
        let mut whole = Task::new(task.head.clone(), Tokenizer::new(&model.vocab)?)?;
        whole.novelty.clone_from(&task.novelty);
        whole.most_novelty = task.most_novelty;
        let ids =
            |task: &Task, text: &str| task.readable(text).and_then(|read| task.tokenizer.encode(&read)).ok();
        let mut changed: Vec<usize> =
            (0..rows.len()).filter(|row| ids(task, texts[*row]) != ids(&whole, texts[*row])).collect();
        let tokens: usize = changed.iter().map(|row| predictions[*row].prompt_tokens).sum();
        let stride = tokens.div_ceil(MOST_TOKENS).max(1);
        changed.retain(|row| row % stride == 0);

        let mut engine = device.load(&model.architecture, model.weights).engine();
        let changed_texts: Vec<&str> = changed.iter().map(|row| texts[*row]).collect();
        let mut with_all = predictions.to_vec();
        for (row, prediction) in
            changed.iter().zip(whole.predict(engine.as_mut(), &changed_texts, options)?)
        {
            with_all[*row] = prediction;
        }
        let sampled = |predictions: &[Prediction]| -> Vec<_> {
            counts(rows, predictions).into_iter().step_by(stride).collect()
        };
        let PairedComparison { rows, difference, p, .. } =
            PairedComparison::new(&sampled(&with_all), &sampled(predictions));
        Ok(Self { rows, changed: changed.len() as f64 / rows as f64, cost: difference, p })
    }

    /// As the default `drop` gate judges a loss.
    pub fn is_costly(&self) -> bool {
        self.cost > 0.01 && self.p < super::gates::SIGNIFICANCE
    }
}

impl fmt::Display for Trimming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, changed, cost, p } = self;
        write!(
            f,
            "the trimmed vocabulary changes the tokens of {:.0}% of {rows} rows, and costs {cost:.4} (p = {p:.3})",
            100.0 * changed
        )
    }
}
