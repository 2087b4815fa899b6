//! What a set of rows holds, and how it stands to the training set.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::{Line, Row};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub rows: usize,
    /// How often each label or field stands in the answers.
    pub labels: BTreeMap<String, usize>,
    pub characters: Lengths,
    pub most_words: usize,
    /// Rows whose text, with case and spacing folded, repeats an earlier row's.
    pub duplicates: usize,
    /// The lines of those duplicates whose answer differs from the first's.
    pub conflicting_lines: Vec<Line>,
    /// For each earlier split, the lines of this one whose text it also holds.
    pub overlap_lines: BTreeMap<String, Vec<Line>>,
    /// The same for texts that differ only in punctuation, in the order of their words, or in one word of many.
    pub near_lines: BTreeMap<String, Vec<Line>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lengths {
    pub min: usize,
    pub p50: usize,
    pub p95: usize,
    pub max: usize,
}

/// Hashes of a text's bag of words: whole and, if it has ten or more, without each one. Near texts share one.
fn likenesses(text: &str) -> Vec<u64> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let hashes: Vec<u64> =
        words.map(|word| BuildHasherDefault::<DefaultHasher>::new().hash_one(word)).collect();
    let Some(whole) = hashes.iter().copied().reduce(u64::wrapping_add) else { return Vec::new() };
    hashes
        .iter()
        .filter(|_| hashes.len() >= 10)
        .map(|word| whole.wrapping_sub(*word))
        .chain([whole])
        .collect()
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
                conflicting_lines.push(row.line.clone());
            }
        }
        let (mut overlap_lines, mut near_lines) = (BTreeMap::new(), BTreeMap::new());
        for (name, others) in earlier {
            // Only this split is indexed, since it is the smaller.
            let mut unseen: HashSet<&str> = folded.iter().map(String::as_str).collect();
            let mut unlike: HashSet<u64> = folded.iter().flat_map(|text| likenesses(text)).collect();
            for other in others.iter().map(Row::folded) {
                unseen.remove(other.as_str());
                likenesses(&other).iter().for_each(|likeness| _ = unlike.remove(likeness));
            }
            let lines = |has: &dyn Fn(&str) -> bool| {
                rows.iter()
                    .zip(&folded)
                    .filter(|(_, text)| has(text))
                    .map(|(row, _)| row.line.clone())
                    .collect()
            };
            overlap_lines.insert((*name).to_owned(), lines(&|text| !unseen.contains(text)));
            near_lines.insert(
                (*name).to_owned(),
                lines(&|text| {
                    unseen.contains(text) && likenesses(text).iter().any(|one| !unlike.contains(one))
                }),
            );
        }
        let mut lengths: Vec<usize> = rows.iter().map(|row| row.text.chars().count()).collect();
        lengths.sort_unstable();
        let at = |percent: usize| {
            lengths.get((lengths.len() * percent).div_ceil(100).saturating_sub(1)).map_or(0, |n| *n)
        };
        Self {
            rows: rows.len(),
            labels,
            characters: Lengths { min: at(0), p50: at(50), p95: at(95), max: at(100) },
            most_words: rows.iter().map(|row| row.text.split_whitespace().count()).max().unwrap_or(0),
            duplicates: rows.len() - first.len(),
            conflicting_lines,
            overlap_lines,
            near_lines,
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
