//! A seeded, stratified tenth of the training rows, for tasks that bring no validation set.

use std::collections::{BTreeMap, BTreeSet};

use toolkit_runtime::digest::Digest;
use toolkit_runtime::row::Row;

/// Returns (train, validation), each in the file's order. Rows with the same text stay on one side, so that
/// validation is not flattered by copies, and no label's last text leaves training.
pub fn split(rows: Vec<Row>, seed: u64) -> (Vec<Row>, Vec<Row>) {
    // Ordering by a hash of the text, rather than shuffling, keeps most of the split when a row is added.
    let ranks: Vec<Digest> = rows.iter().map(|row| Digest::of(format!("{seed} {}", row.folded()))).collect();
    let held = held_out(&rows, &ranks);
    let mut train = Vec::new();
    let mut validation = Vec::new();
    for (row, rank) in rows.into_iter().zip(&ranks) {
        if held.contains(rank) {
            validation.push(row);
        } else {
            train.push(row);
        }
    }
    (train, validation)
}

fn labels_of(row: &Row) -> Vec<&str> {
    row.answer.items().into_iter().map(|(name, _)| name).collect()
}

/// The distinct texts, by their ranks, grouped by the rarest label of their first row.
fn strata<'a>(rows: &[Row], ranks: &'a [Digest]) -> Vec<BTreeSet<&'a Digest>> {
    let mut frequency: BTreeMap<&str, usize> = BTreeMap::new();
    for label in rows.iter().flat_map(labels_of) {
        *frequency.entry(label).or_default() += 1;
    }
    let mut seen = BTreeSet::new();
    let mut strata: BTreeMap<Option<&str>, BTreeSet<&Digest>> = BTreeMap::new();
    for (row, rank) in rows.iter().zip(ranks) {
        if seen.insert(rank) {
            let rarest = labels_of(row).into_iter().min_by_key(|label| frequency[label]);
            strata.entry(rarest).or_default().insert(rank);
        }
    }
    strata.into_values().collect()
}

/// The ranks of the texts that go to validation.
fn held_out<'a>(rows: &[Row], ranks: &'a [Digest]) -> BTreeSet<&'a Digest> {
    let mut labels_by_text: BTreeMap<&Digest, BTreeSet<&str>> = BTreeMap::new();
    for (row, rank) in rows.iter().zip(ranks) {
        labels_by_text.entry(rank).or_default().extend(labels_of(row));
    }
    let mut texts_in_training: BTreeMap<&str, usize> = BTreeMap::new();
    for &label in labels_by_text.values().flatten() {
        *texts_in_training.entry(label).or_default() += 1;
    }
    let mut held = BTreeSet::new();
    let mut texts_passed: usize = 0;
    for texts in strata(rows, ranks) {
        // What a stratum's rounding leaves over passes to the next, so that many small ones still give a tenth.
        texts_passed += texts.len();
        let tenth = ((texts_passed + 5) / 10).max(1);
        let target = tenth.min(held.len() + texts.len() - 1);
        for text in texts {
            if held.len() >= target {
                break;
            }
            let labels = &labels_by_text[text];
            if labels.iter().all(|label| texts_in_training[label] > 1) {
                for &label in labels {
                    *texts_in_training.entry(label).or_default() -= 1;
                }
                held.insert(text);
            }
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::row::{Answer, Line};

    use super::*;

    #[test]
    fn the_split_is_a_stratified_tenth_that_keeps_copies_together() {
        let row = |label: &str, text: String| Row {
            line: Line::Number(0),
            text,
            answer: Answer::Label(label.into()),
            slices: Vec::new(),
        };
        let mut rows: Vec<Row> = (0..100).map(|n| row("a", format!("a {n}"))).collect();
        rows.extend((0..50).map(|n| row("b", format!("b {n}"))));
        rows.extend((0..50).map(|n| row("b", format!("B  {n}"))));
        rows.push(row("rare", "only".into()));
        let (train, validation) = split(rows.clone(), 0);
        let count =
            |label: &str| validation.iter().filter(|row| row.answer == Answer::Label(label.into())).count();
        assert_eq!(train.len(), 181);
        assert_eq!(count("a"), 10);
        assert_eq!(count("b"), 10);
        assert_eq!(count("rare"), 0);
        assert!(validation.iter().all(|held| train.iter().all(|row| row.folded() != held.folded())));
        assert_eq!(split(rows.clone(), 0).1, validation);
        assert_ne!(split(rows, 1).1, validation);
    }

    #[test]
    fn a_label_whose_texts_lie_in_several_strata_keeps_one_in_training() {
        let row = |(number, labels): (usize, &str)| Row {
            line: Line::Number(number),
            text: number.to_string(),
            answer: Answer::Labels(labels.chars().map(String::from).collect()),
            slices: Vec::new(),
        };
        let labels = ["ax", "a"].into_iter().chain(["b"; 12]).chain(["cx", "c"]);
        let rows: Vec<Row> = labels.enumerate().map(row).collect();
        for seed in 0..40 {
            let (train, _) = split(rows.clone(), seed);
            assert!(train.iter().any(|row| row.answer.items().len() == 2), "{seed}");
        }
    }
}
