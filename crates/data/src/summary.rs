//! What a set of rows holds, and how it stands to the training set.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use toolkit_runtime::row::{Line, Row, numbered};

/// A label with fewer training rows is pointed out.
const RARE: usize = 5;
/// The most labels that one warning names.
const MOST_LISTED: usize = 20;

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

impl Lengths {
    fn of(rows: &[Row]) -> Self {
        let mut lengths: Vec<usize> = rows.iter().map(|row| row.shown_text().chars().count()).collect();
        lengths.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (lengths.len() * percent).div_ceil(100);
            lengths.get(rank.saturating_sub(1)).copied().unwrap_or(0)
        };
        Self { min: percentile(0), p50: percentile(50), p95: percentile(95), max: percentile(100) }
    }
}

/// Hashes of a text's bag of words: whole and, if it has ten or more, without each one. Near texts share one.
fn fingerprints(text: &str) -> Vec<u64> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let hashes: Vec<u64> =
        words.map(|word| BuildHasherDefault::<DefaultHasher>::new().hash_one(word)).collect();
    let Some(whole) = hashes.iter().copied().reduce(u64::wrapping_add) else { return Vec::new() };
    let mut fingerprints = vec![whole];
    if hashes.len() >= 10 {
        fingerprints.extend(hashes.iter().map(|word| whole.wrapping_sub(*word)));
    }
    fingerprints
}

/// The lines of one split whose texts another split holds too.
#[derive(Default)]
struct Overlap {
    same: Vec<Line>,
    near: Vec<Line>,
}

impl Overlap {
    /// `folded` has the folded text of each of the `rows`. Only they are indexed, since `others` are more.
    fn of(rows: &[Row], folded: &[String], others: &[Row]) -> Self {
        let mut unseen_texts: HashSet<&str> = folded.iter().map(String::as_str).collect();
        let mut unseen_fingerprints: HashSet<u64> =
            folded.iter().flat_map(|text| fingerprints(text)).collect();
        for other in others.iter().map(Row::folded) {
            unseen_texts.remove(other.as_str());
            for fingerprint in fingerprints(&other) {
                unseen_fingerprints.remove(&fingerprint);
            }
        }
        let mut overlap = Self::default();
        for (row, text) in rows.iter().zip(folded) {
            if !unseen_texts.contains(text.as_str()) {
                overlap.same.push(row.line.clone());
            } else if fingerprints(text).iter().any(|fingerprint| !unseen_fingerprints.contains(fingerprint))
            {
                overlap.near.push(row.line.clone());
            }
        }
        overlap
    }
}

impl Summary {
    pub fn of(rows: &[Row], earlier: &[(&str, &[Row])]) -> Self {
        let folded: Vec<String> = rows.iter().map(Row::folded).collect();
        let mut labels = BTreeMap::new();
        let mut first_with_text = HashMap::new();
        let mut conflicting_lines = Vec::new();
        for (row, text) in rows.iter().zip(&folded) {
            let items = row.answer.items();
            for (name, _) in &items {
                *labels.entry((*name).to_owned()).or_default() += 1;
            }
            let first = first_with_text.entry(text).or_insert(row);
            if first.answer.items() != items {
                conflicting_lines.push(row.line.clone());
            }
        }
        let mut overlap_lines = BTreeMap::new();
        let mut near_lines = BTreeMap::new();
        for &(name, others) in earlier {
            let overlap = Overlap::of(rows, &folded, others);
            overlap_lines.insert(name.to_owned(), overlap.same);
            near_lines.insert(name.to_owned(), overlap.near);
        }
        Self {
            rows: rows.len(),
            labels,
            characters: Lengths::of(rows),
            most_words: rows.iter().map(|row| row.shown_text().split_whitespace().count()).max().unwrap_or(0),
            duplicates: rows.len() - first_with_text.len(),
            conflicting_lines,
            overlap_lines,
            near_lines,
        }
    }

    /// Groups of labels that differ only in case or in spaces around them.
    fn lookalike_labels(&self) -> Vec<BTreeSet<&str>> {
        let mut groups: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        for label in self.labels.keys() {
            groups.entry(label.trim().to_lowercase()).or_default().insert(label);
        }
        groups.into_values().filter(|group| group.len() > 1).collect()
    }
}

impl Summary {
    /// What a user should look at before training. `known` are the labels or fields of training.
    /// `noun` is what a row's number counts.
    pub fn warnings(&self, known: &[&str], is_training: bool, noun: &str) -> Vec<String> {
        let lines = |lines: &[Line]| numbered(noun, lines);
        let mut warnings = Vec::new();
        if !self.conflicting_lines.is_empty() {
            warnings
                .push(format!("a text repeats with another answer on {}", lines(&self.conflicting_lines)));
        }
        for (how, by_split) in
            [("also stand", &self.overlap_lines), ("have a near-duplicate", &self.near_lines)]
        {
            for (other, shared) in by_split.iter().filter(|(_, shared)| !shared.is_empty()) {
                warnings.push(format!("{} rows {how} in {other}, on {}", shared.len(), lines(shared)));
            }
        }
        for group in self.lookalike_labels().into_iter().take(MOST_LISTED) {
            warnings.push(format!("{group:?} differ only in case or spaces, and are kept apart"));
        }
        let known: HashSet<&str> = known.iter().copied().collect();
        let unseen: Vec<&String> =
            self.labels.keys().filter(|label| !known.contains(label.as_str())).collect();
        if !unseen.is_empty() {
            warnings.push(format!(
                "training lacks {}, which count as missed unless the base knows them",
                listed(&unseen)
            ));
        }
        let rare: Vec<&String> = self.labels.keys().filter(|label| self.labels[*label] < RARE).collect();
        if is_training && !rare.is_empty() {
            let rare = listed(&rare);
            warnings.push(format!(
                "{rare} are rare, with fewer than {RARE} rows each, and will be learned poorly"
            ));
        }
        warnings
    }
}

fn listed(labels: &[&String]) -> String {
    if labels.len() > MOST_LISTED {
        format!("{:?} and more", &labels[..MOST_LISTED])
    } else {
        format!("{labels:?}")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, labels, characters, duplicates, .. } = self;
        let fewest = labels.values().min().unwrap_or(&0);
        let most = labels.values().max().unwrap_or(&0);
        write!(f, "{rows} rows, {} labels or fields ({fewest} to {most} of each), ", labels.len())?;
        write!(
            f,
            "{} characters at the median ({} at most), {duplicates} duplicates",
            characters.p50, characters.max
        )
    }
}
