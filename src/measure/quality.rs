//! An artifact's scores, and what it lost against the trained model on the same rows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Drift;
use crate::data::Answer;
use crate::recipe::{Decoding, Format};
use crate::task::Reply;
use crate::task::metrics::{self, Gold, Metrics};
use crate::task::statistics::paired_p;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    /// These two are a generator's.
    pub format: Option<Format>,
    pub decoding: Option<Decoding>,
    /// The trained model's main metric less the artifact's.
    pub drop: f64,
    /// How likely so large a difference is by chance.
    pub drop_p: f64,
    /// The share of rows on which the two give the same answer.
    pub agreement: f64,
    /// The mean similarity of their outputs.
    pub similarity: f64,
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
        manner: Option<(Format, Decoding)>,
        gold: &Gold,
        trained: &[Reply],
        exported: &[Reply],
    ) -> Self {
        let (before, after) = (metrics::counts(&gold.rows, trained), metrics::counts(&gold.rows, exported));
        let same = trained
            .iter()
            .zip(exported)
            .filter(|(a, b)| a.given().map(Answer::placed_items) == b.given().map(Answer::placed_items));
        let drop = metrics::main_score(&gold.rows, trained) - metrics::main_score(&gold.rows, exported);
        Self {
            format: manner.map(|(format, _)| format),
            decoding: manner.map(|(_, decoding)| decoding),
            // Rounded, so that one row in a hundred is 0.01, and not a hair above a gate of 0.01.
            drop: (drop * 1e12).round() / 1e12,
            drop_p: paired_p(&before, &after),
            agreement: same.count() as f64 / gold.rows.len() as f64,
            similarity: Drift::new(&gold.rows, trained, exported).similarity,
            metrics: gold.score(exported),
        }
    }

    /// The set's name, and the format and decoding where there are such.
    pub fn title(&self, set: &str) -> String {
        title(set, self.format.zip(self.decoding))
    }
}

pub fn title(set: &str, manner: Option<(Format, Decoding)>) -> String {
    manner.map_or(set.into(), |(format, decoding)| format!("{set}, {format}, {decoding}"))
}

impl Quality {
    /// A variant is named by its format, and by its decoding too if that is not the first's.
    pub fn of(ways: Vec<Scored>) -> Option<Self> {
        let mut ways = ways.into_iter();
        let first = ways.next()?;
        let named = |scored: Scored| {
            let (format, decoding) = scored.format.zip(scored.decoding)?;
            Some((
                if first.decoding == Some(decoding) {
                    format.to_string()
                } else {
                    format!("{format}-{decoding}")
                },
                scored,
            ))
        };
        Some(Self { variants: ways.filter_map(named).collect(), first })
    }

    pub fn all(&self) -> impl Iterator<Item = &Scored> {
        [&self.first].into_iter().chain(self.variants.values())
    }

    /// Those that gates judge: every format, with the recipe's decoding.
    pub fn gated(&self) -> impl Iterator<Item = &Scored> {
        self.all().filter(|scored| scored.decoding == self.first.decoding)
    }
}
