//! A seeded, stratified tenth of the training rows, for tasks that bring no validation set.

use std::collections::{BTreeMap, BTreeSet};

use super::Row;
use crate::store::Digest;

/// Returns (train, validation), each in the file's order. Rows with the same text stay on one side, so that
/// validation is not flattered by copies, and no label's last text leaves training.
pub fn split(rows: Vec<Row>, seed: u64) -> (Vec<Row>, Vec<Row>) {
    // Ordering by a hash of the text, rather than shuffling, keeps most of the split when a row is added.
    let ranks: Vec<Digest> = rows.iter().map(|row| Digest::of(format!("{seed} {}", row.folded()))).collect();
    let mut frequency: BTreeMap<&str, usize> = BTreeMap::new();
    for (name, _) in rows.iter().flat_map(|row| row.answer.items()) {
        *frequency.entry(name).or_default() += 1;
    }
    let mut seen = BTreeSet::new();
    let mut strata: BTreeMap<Option<&str>, BTreeSet<&Digest>> = BTreeMap::new();
    for (row, rank) in rows.iter().zip(&ranks).filter(|(_, rank)| seen.insert(*rank)) {
        let rarest = row.answer.items().into_iter().map(|(name, _)| name).min_by_key(|name| frequency[name]);
        strata.entry(rarest).or_default().insert(rank);
    }
    // Each text's labels, and how many texts of each label are left in training.
    let (mut labels, mut left) = (BTreeMap::<&Digest, BTreeSet<&str>>::new(), BTreeMap::<&str, usize>::new());
    for (row, rank) in rows.iter().zip(&ranks) {
        labels.entry(rank).or_default().extend(row.answer.items().into_iter().map(|(name, _)| name));
    }
    labels.values().flatten().for_each(|label| *left.entry(label).or_default() += 1);
    // What a stratum's rounding leaves over passes to the next, so that many small ones still give a tenth.
    let (mut held, mut passed) = (BTreeSet::<&Digest>::new(), 0);
    for texts in strata.values() {
        passed += texts.len();
        let owed = ((passed + 5) / 10).max(1) - held.len();
        let spared = |text: &&&Digest| {
            let spared = labels[**text].iter().all(|label| left[label] > 1);
            labels[**text].iter().filter(|_| spared).for_each(|label| *left.entry(label).or_default() -= 1);
            spared
        };
        held.extend(texts.iter().filter(spared).take(owed.min(texts.len() - 1)));
    }
    let mut sides = ranks.iter().map(|rank| !held.contains(rank));
    rows.into_iter().partition(|_| sides.next() == Some(true))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Answer;

    #[test]
    fn the_split_is_a_stratified_tenth_that_keeps_copies_together() {
        let row = |label: &str, text: String| Row {
            line: crate::data::Line::Number(0),
            text,
            answer: Answer::Label(label.into()),
        };
        let mut rows: Vec<Row> = (0..100).map(|n| row("a", format!("a {n}"))).collect();
        rows.extend(
            (0..100).map(|n| row("b", if n < 50 { format!("b {n}") } else { format!("B  {}", n - 50) })),
        );
        rows.push(row("rare", "only".into()));
        let (train, validation) = split(rows.clone(), 0);
        let count =
            |label: &str| validation.iter().filter(|row| row.answer == Answer::Label(label.into())).count();
        assert_eq!((train.len(), count("a"), count("b"), count("rare")), (181, 10, 10, 0));
        assert!(validation.iter().all(|held| train.iter().all(|row| row.folded() != held.folded())));
        assert_eq!(split(rows.clone(), 0).1, validation);
        assert_ne!(split(rows, 1).1, validation);
    }

    #[test]
    fn a_label_whose_texts_lie_in_several_strata_keeps_one_in_training() {
        let row = |(number, labels): (usize, &str)| Row {
            line: crate::data::Line::Number(number),
            text: number.to_string(),
            answer: Answer::Labels(labels.chars().map(String::from).collect()),
        };
        let labels = ["ax", "a"].into_iter().chain(["b"; 12]).chain(["cx", "c"]);
        let rows: Vec<Row> = labels.enumerate().map(row).collect();
        for seed in 0..40 {
            assert!(split(rows.clone(), seed).0.iter().any(|row| row.answer.items().len() == 2), "{seed}");
        }
    }
}
