//! What a set of rows holds, and how it stands to the training set.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Row;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub rows: usize,
    /// How often each label or field stands in the answers.
    pub labels: BTreeMap<String, usize>,
    pub characters: Lengths,
    /// Rows whose text, with case and spacing folded, repeats an earlier row's.
    pub duplicates: usize,
    /// The lines of those duplicates whose answer differs from the first's.
    pub conflicting_lines: Vec<usize>,
    /// For each earlier split, the lines of this one whose text it also holds.
    pub overlap_lines: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lengths {
    pub min: usize,
    pub p50: usize,
    pub p95: usize,
    pub max: usize,
}

impl Summary {
    pub fn of(rows: &[Row], earlier: &[(&str, &[Row])]) -> Self {
        let folded: Vec<String> = rows.iter().map(Row::folded).collect();
        let (mut labels, mut first, mut conflicting_lines) = (BTreeMap::new(), HashMap::new(), Vec::new());
        for (row, text) in rows.iter().zip(&folded) {
            let items = row.answer.items();
            for (name, _) in &items {
                *labels.entry((*name).to_owned()).or_default() += 1;
            }
            if first.entry(text).or_insert(row).answer.items() != items {
                conflicting_lines.push(row.line);
            }
        }
        let overlap_lines = earlier.iter().map(|(name, others)| {
            let others: HashSet<String> = others.iter().map(Row::folded).collect();
            let shared = rows.iter().zip(&folded).filter(|(_, text)| others.contains(*text));
            ((*name).to_owned(), shared.map(|(row, _)| row.line).collect())
        });
        let mut lengths: Vec<usize> = rows.iter().map(|row| row.text.chars().count()).collect();
        lengths.sort_unstable();
        let at = |percent: usize| {
            lengths.get((lengths.len() * percent).div_ceil(100).saturating_sub(1)).map_or(0, |n| *n)
        };
        Self {
            rows: rows.len(),
            labels,
            characters: Lengths { min: at(0), p50: at(50), p95: at(95), max: at(100) },
            duplicates: rows.len() - first.len(),
            conflicting_lines,
            overlap_lines: overlap_lines.collect(),
        }
    }

    /// Groups of labels that differ only in case or in spaces around them.
    pub fn lookalike_labels(&self) -> Vec<BTreeSet<&str>> {
        let mut groups: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        for label in self.labels.keys() {
            groups.entry(label.trim().to_lowercase()).or_default().insert(label);
        }
        groups.into_values().filter(|group| group.len() > 1).collect()
    }
}
