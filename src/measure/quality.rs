//! An artifact's scores, and what it lost against the trained model on the same rows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit_runtime::choices::{Decoding, PromptFormat};
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Answer;
use toolkit_runtime::score::metrics::{self, Gold, Metrics};
use toolkit_runtime::score::statistics::paired_p;

use super::drift::Drift;
use crate::recipe::Metric;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    /// These two are a generator's.
    pub format: Option<PromptFormat>,
    pub decoding: Option<Decoding>,
    /// The trained model's main metric less the artifact's.
    pub drop: f64,
    /// How likely so large a difference is by chance.
    pub drop_p: f64,
    /// The share of rows on which the two give the same answer.
    pub agreement: f64,
    /// The mean similarity of their outputs.
    pub similarity: f64,
    /// Rows for which the runtime's own tokenizer, if it has one, gives other ids than the bundle's `tokenizer.json`.
    #[serde(default)]
    pub token_mismatches: usize,
    #[serde(flatten)]
    pub metrics: Metrics,
}

/// The first format with the recipe's decoding, which `predict` uses, and the others by name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quality {
    #[serde(flatten)]
    pub first: Scored,
    pub variants: BTreeMap<String, Scored>,
}

impl Scored {
    pub fn new(
        variant: Option<(PromptFormat, Decoding)>,
        gold: &Gold,
        trained: &[Prediction],
        exported: &[Prediction],
    ) -> Self {
        let before = metrics::counts(&gold.rows, trained);
        let after = metrics::counts(&gold.rows, exported);
        let agreeing = trained.iter().zip(exported).filter(|(a, b)| same_answer(a, b)).count();
        let drop = metrics::main_score(&gold.rows, trained) - metrics::main_score(&gold.rows, exported);
        Self {
            format: variant.map(|(format, _)| format),
            decoding: variant.map(|(_, decoding)| decoding),
            // Rounded, so that one row in a hundred is 0.01, and not a hair above a gate of 0.01.
            drop: (drop * 1e12).round() / 1e12,
            drop_p: paired_p(&before, &after),
            agreement: agreeing as f64 / gold.rows.len() as f64,
            similarity: Drift::new(&gold.rows, trained, exported).similarity,
            token_mismatches: 0,
            metrics: gold.score(exported),
        }
    }

    /// The set's name, and the format and decoding where there are such.
    pub fn title(&self, set: &str) -> String {
        title(set, self.format.zip(self.decoding))
    }

    /// Nothing for a metric that the task lacks, or that is not one of quality.
    pub fn get(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Drop => Some(self.drop),
            Metric::DropP => Some(self.drop_p),
            Metric::Agreement => Some(self.agreement),
            Metric::Similarity => Some(self.similarity),
            Metric::TokenMismatches => Some(self.token_mismatches as f64),
            _ => score(&self.metrics, metric),
        }
    }
}

fn same_answer(a: &Prediction, b: &Prediction) -> bool {
    a.given().map(Answer::items_with_offsets) == b.given().map(Answer::items_with_offsets)
}

/// Nothing for a metric that the task lacks, or that is not a score against the gold answers.
pub fn score(metrics: &Metrics, metric: Metric) -> Option<f64> {
    match metric {
        Metric::Accuracy => metrics.accuracy,
        Metric::MicroF1 => metrics.micro_f1,
        Metric::JointF1 => metrics.joint_f1,
        Metric::MacroF1 => Some(metrics.macro_f1),
        Metric::Precision => Some(metrics.precision),
        Metric::Recall => Some(metrics.recall),
        Metric::ExactMatch => Some(metrics.exact_match),
        Metric::IntervalLow => Some(metrics.interval_low),
        Metric::IntervalHigh => Some(metrics.interval_high),
        Metric::StandardError => Some(metrics.standard_error),
        Metric::Majority => Some(metrics.majority),
        Metric::Baseline => metrics.baseline,
        Metric::Ece => metrics.ece,
        Metric::Coverage => Some(metrics.coverage),
        Metric::CoveredAccuracy => metrics.covered_accuracy,
        Metric::Unreadable => Some(metrics.unreadable as f64),
        Metric::Malformed => Some(metrics.malformed as f64),
        Metric::Rows => Some(metrics.rows as f64),
        Metric::Overlap => Some(metrics.overlap as f64),
        _ => None,
    }
}

pub fn title(set: &str, variant: Option<(PromptFormat, Decoding)>) -> String {
    variant.map_or(set.into(), |(format, decoding)| format!("{set}, {format}, {decoding}"))
}

impl Quality {
    /// A variant is named by its format, and by its decoding too if that is not the first's.
    pub fn of(variants: Vec<Scored>) -> Option<Self> {
        let mut variants = variants.into_iter();
        let first = variants.next()?;
        let mut named = BTreeMap::new();
        for scored in variants {
            let Some((format, decoding)) = scored.format.zip(scored.decoding) else { continue };
            let name = if first.decoding == Some(decoding) {
                format.to_string()
            } else {
                format!("{format}-{decoding}")
            };
            named.insert(name, scored);
        }
        Some(Self { first, variants: named })
    }

    pub fn all(&self) -> impl Iterator<Item = &Scored> {
        [&self.first].into_iter().chain(self.variants.values())
    }

    /// Those that gates judge: every format, with the recipe's decoding.
    pub fn gated(&self) -> impl Iterator<Item = &Scored> {
        self.all().filter(|scored| scored.decoding == self.first.decoding)
    }
}
