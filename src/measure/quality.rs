//! An artifact's scores, and what it lost against the trained model on the same rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::data::Answer;
use crate::recipe::Format;
use crate::task::metrics::{self, Gold, Metrics};
use crate::task::statistics::paired_p;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scored {
    pub format: Format,
    /// The trained model's main metric less the artifact's.
    pub drop: f64,
    /// How likely so large a difference is by chance.
    pub drop_p: f64,
    /// The share of rows on which the two give the same answer.
    pub agreement: f64,
    #[serde(flatten)]
    pub metrics: Metrics,
}

/// The first format, which `predict` uses, and the others by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quality {
    #[serde(flatten)]
    pub first: Scored,
    pub variants: BTreeMap<String, Scored>,
}

impl Scored {
    pub fn new(format: Format, gold: &Gold, trained: &[Option<Answer>], exported: &[Option<Answer>]) -> Self {
        let (before, after) = (metrics::counts(&gold.rows, trained), metrics::counts(&gold.rows, exported));
        let same = trained
            .iter()
            .zip(exported)
            .filter(|(a, b)| a.as_ref().map(Answer::items) == b.as_ref().map(Answer::items));
        let drop = metrics::main_score(&gold.rows, trained) - metrics::main_score(&gold.rows, exported);
        Self {
            format,
            // Rounded, so that one row in a hundred is 0.01, and not a hair above a gate of 0.01.
            drop: (drop * 1e12).round() / 1e12,
            drop_p: paired_p(&before, &after),
            agreement: same.count() as f64 / gold.rows.len() as f64,
            metrics: gold.score(exported),
        }
    }
}

impl Quality {
    pub fn of(formats: Vec<Scored>) -> Option<Self> {
        let mut formats = formats.into_iter();
        Some(Self {
            first: formats.next()?,
            variants: formats.map(|scored| (scored.format.to_string(), scored)).collect(),
        })
    }

    pub fn formats(&self) -> impl Iterator<Item = &Scored> {
        [&self.first].into_iter().chain(self.variants.values())
    }
}
