//! A challenger against a channel's holder, label by label.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use toolkit_runtime::score::metrics::{LabelScores, Metrics};

use super::comparison::PairedComparison;
use crate::table;

/// Of the labels that got worse, the text lists this many.
const LABELS_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Succession {
    /// Seen from the challenger.
    #[serde(flatten)]
    pub paired: PairedComparison,
    /// Whether both were judged on these rows when they were staged. If not, the holder may have trained on some.
    pub shared: bool,
    /// The main metric of each.
    pub challenger: f64,
    pub holder: f64,
    /// The one that lost most comes first.
    pub worse: Vec<WorseLabel>,
}

#[derive(Serialize)]
pub struct WorseLabel {
    pub label: String,
    /// Its F1 in each.
    pub holder: f64,
    pub challenger: f64,
    pub support: usize,
}

impl Succession {
    /// The metrics are those of the rows that were paired.
    pub fn new(paired: PairedComparison, shared: bool, challenger: &Metrics, holder: &Metrics) -> Self {
        Self {
            paired,
            shared,
            challenger: challenger.main().1,
            holder: holder.main().1,
            worse: worse_labels(&challenger.per_label, &holder.per_label),
        }
    }
}

fn worse_labels(
    challenger: &BTreeMap<String, LabelScores>,
    holder: &BTreeMap<String, LabelScores>,
) -> Vec<WorseLabel> {
    let mut worse = Vec::new();
    for (label, before) in holder {
        let now = challenger.get(label).map_or(0.0, |scores| scores.f1);
        if now < before.f1 {
            worse.push(WorseLabel {
                label: label.clone(),
                holder: before.f1,
                challenger: now,
                support: before.support,
            });
        }
    }
    worse.sort_by(|a, b| (b.holder - b.challenger).total_cmp(&(a.holder - a.challenger)));
    worse
}

impl fmt::Display for Succession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { paired, shared, challenger, holder, worse } = self;
        let rows = if *shared { "the rows that both were judged on" } else { "the recipe's rows" };
        writeln!(f, "{challenger:.4} against the holder's {holder:.4} on {rows}: {paired}")?;
        if worse.is_empty() {
            return writeln!(f, "no label got worse");
        }
        let mut lines = vec![["got worse", "holder's f1", "f1", "support"].map(String::from).to_vec()];
        for WorseLabel { label, holder, challenger, support } in worse.iter().take(LABELS_SHOWN) {
            lines.push(vec![
                label.clone(),
                format!("{holder:.3}"),
                format!("{challenger:.3}"),
                support.to_string(),
            ]);
        }
        write!(f, "{}", table::render(&lines))?;
        match worse.len().saturating_sub(LABELS_SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more, which --json lists"),
        }
    }
}
