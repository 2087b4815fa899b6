//! Scores. Every gold row counts, and a reply without an answer is wrong even where the right answer is empty.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reply, statistics};
use crate::data::{Answer, Row};

/// Labels, or (field, value) pairs: given and right, given and wrong, and not given.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub hits: usize,
    pub extra: usize,
    pub missed: usize,
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            extra: self.extra + other.extra,
            missed: self.missed + other.missed,
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |total, one| total + one)
    }
}

fn share(part: usize, whole: usize) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

impl Counts {
    /// With one label a row, each row is a hit, or an extra and a miss, so that this is also the accuracy.
    pub fn f1(self) -> f64 {
        share(2 * self.hits, 2 * self.hits + self.extra + self.missed)
    }

    fn scores(self) -> LabelScores {
        let (precision, recall) =
            (share(self.hits, self.hits + self.extra), share(self.hits, self.hits + self.missed));
        LabelScores { precision, recall, f1: self.f1(), support: self.hits + self.missed }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Metrics {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_f1: Option<f64>,
    pub macro_f1: f64,
    pub precision: f64,
    pub recall: f64,
    /// The share of rows that are wholly right.
    pub exact_match: f64,
    /// The 95% interval of the main metric.
    pub interval_low: f64,
    pub interval_high: f64,
    pub standard_error: f64,
    /// The main metric of always giving the training set's commonest answer.
    pub majority: f64,
    /// Expected calibration error: the mean gap between labels' scores and how often they are right, in 15 bins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ece: Option<f64>,
    /// The share of rows on which the model did not abstain, and the main metric on those.
    pub coverage: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_accuracy: Option<f64>,
    pub malformed: usize,
    pub rows: usize,
    /// Rows whose text also stands in the training set.
    pub overlap: usize,
    pub per_label: BTreeMap<String, LabelScores>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LabelScores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    pub support: usize,
}

/// A set of labelled rows, with what the training set says about them.
#[derive(Serialize, Deserialize)]
pub struct Gold {
    pub majority: f64,
    pub overlap: usize,
    pub rows: Vec<Row>,
}

/// One row's counts, by label or field. Where both answers have offsets, those must be right too.
fn tally<'a>(gold: &'a Answer, given: Option<&'a Answer>) -> Vec<(&'a str, Counts)> {
    let mut unmatched = gold.placed_items();
    let mut counts = Vec::new();
    for item in given.map(Answer::placed_items).unwrap_or_default() {
        let fits = |wanted: &(_, _, Option<usize>)| {
            (wanted.0, wanted.1, wanted.2.or(item.2)) == (item.0, item.1, item.2.or(wanted.2))
        };
        let hit = unmatched.iter().position(fits).map(|at| unmatched.swap_remove(at)).is_some();
        counts.push((item.0, Counts { hits: hit.into(), extra: (!hit).into(), missed: 0 }));
    }
    counts.extend(unmatched.into_iter().map(|(name, ..)| (name, Counts { missed: 1, ..Counts::default() })));
    counts
}

/// Each gold row's counts. Where `given` has no answer, or has run out, the row also earns one wrong item.
pub fn counts(rows: &[Row], given: &[Reply]) -> Vec<Counts> {
    let count = |(index, row): (usize, &Row)| {
        let given = given.get(index).and_then(Reply::given);
        let penalty = Counts { extra: given.is_none().into(), ..Counts::default() };
        tally(&row.answer, given).into_iter().map(|(_, counts)| counts).sum::<Counts>() + penalty
    };
    rows.iter().enumerate().map(count).collect()
}

pub fn main_score(rows: &[Row], given: &[Reply]) -> f64 {
    counts(rows, given).into_iter().sum::<Counts>().f1()
}

fn calibration_error(rows: &[Row], given: &[Reply]) -> Option<f64> {
    let (mut gaps, mut count) = ([0.0; 15], 0);
    for (row, reply) in rows.iter().zip(given) {
        for (label, score) in &reply.scores {
            let right = row.answer.items().iter().any(|(name, _)| name == label);
            gaps[((score * 15.0) as usize).min(14)] += score - f64::from(right);
            count += 1;
        }
    }
    (count > 0).then(|| gaps.map(f64::abs).iter().sum::<f64>() / f64::from(count))
}

impl Gold {
    pub fn new(rows: Vec<Row>, train: &[Row], overlap: usize) -> Self {
        let mut tallies: BTreeMap<_, (usize, &Answer)> = BTreeMap::new();
        for row in train {
            tallies.entry(row.answer.items()).or_insert((0, &row.answer)).0 += 1;
        }
        let commonest =
            tallies.into_values().max_by_key(|(count, _)| *count).map(|(_, answer)| answer.clone());
        let always = Reply { answer: commonest, ..Reply::default() };
        Self { majority: main_score(&rows, &vec![always; rows.len()]), overlap, rows }
    }

    pub fn texts(&self) -> Vec<&str> {
        self.rows.iter().map(|row| row.text.as_str()).collect()
    }

    pub fn score(&self, given: &[Reply]) -> Metrics {
        let mut per_label: BTreeMap<&str, Counts> = BTreeMap::new();
        for (index, row) in self.rows.iter().enumerate() {
            for (name, counts) in tally(&row.answer, given.get(index).and_then(Reply::given)) {
                let total = per_label.entry(name).or_default();
                *total = *total + counts;
            }
        }
        let (each, rows) = (counts(&self.rows, given), self.rows.len());
        let total = each.iter().copied().sum::<Counts>().scores();
        let one_label = self.rows.iter().all(|row| matches!(row.answer, Answer::Label(_)));
        let (interval_low, interval_high, standard_error) =
            if one_label { statistics::wilson(total.f1, rows) } else { statistics::bootstrap(&each) };
        let covered = rows - given.iter().take(rows).filter(|reply| reply.abstained).count();
        let right = each.iter().filter(|counts| counts.extra + counts.missed == 0).count();
        Metrics {
            accuracy: one_label.then_some(total.f1),
            micro_f1: (!one_label).then_some(total.f1),
            macro_f1: per_label.values().map(|counts| counts.f1()).sum::<f64>()
                / per_label.len().max(1) as f64,
            precision: total.precision,
            recall: total.recall,
            exact_match: share(right, rows),
            interval_low,
            interval_high,
            standard_error,
            majority: self.majority,
            ece: calibration_error(&self.rows, given),
            coverage: share(covered, rows),
            covered_accuracy: (one_label && covered > 0).then(|| share(right, covered)),
            malformed: rows - given.iter().take(rows).filter(|reply| reply.answer.is_some()).count(),
            rows,
            overlap: self.overlap,
            per_label: per_label
                .into_iter()
                .map(|(name, counts)| (name.to_owned(), counts.scores()))
                .collect(),
        }
    }
}

impl Metrics {
    /// The main metric's name and value.
    pub fn main(&self) -> (&'static str, f64) {
        self.accuracy
            .map_or(("micro_f1", self.micro_f1.unwrap_or(f64::NAN)), |accuracy| ("accuracy", accuracy))
    }

    /// A heading, then a row for each label or field.
    pub fn per_label_rows(&self) -> Vec<Vec<String>> {
        let rows = self.per_label.iter().map(|(name, LabelScores { precision, recall, f1, support })| {
            vec![
                name.clone(),
                format!("{precision:.3}"),
                format!("{recall:.3}"),
                format!("{f1:.3}"),
                support.to_string(),
            ]
        });
        [["label", "precision", "recall", "f1", "support"].map(String::from).into()]
            .into_iter()
            .chain(rows)
            .collect()
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((name, value), Self { interval_low, interval_high, majority, macro_f1, malformed, rows, .. }) =
            (self.main(), self);
        write!(
            f,
            "{name} {value:.4} (95%: {interval_low:.3} to {interval_high:.3}; majority {majority:.3}), "
        )?;
        write!(f, "macro_f1 {macro_f1:.4}, {malformed} malformed of {rows} rows")?;
        if let Some(ece) = self.ece {
            write!(f, ", ece {ece:.3}")?;
        }
        if let (true, Some(accuracy)) = (self.coverage < 1.0, self.covered_accuracy) {
            write!(f, ", coverage {:.3} with accuracy {accuracy:.4}", self.coverage)?;
        }
        if self.overlap > 0 {
            write!(f, ", {} also in training", self.overlap)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Field;

    fn gold(answers: Vec<Answer>) -> Gold {
        let rows: Vec<Row> = answers
            .into_iter()
            .map(|answer| Row { line: crate::data::Line::Number(1), text: String::new(), answer })
            .collect();
        Gold::new(rows.clone(), &rows, 0)
    }

    #[test]
    fn rule_3_failed_and_missing_replies_are_wrong() {
        let label = |name: &str| Answer::Label(name.into());
        let gold = gold(["a", "a", "a", "b", "c"].map(label).into());
        let metrics =
            gold.score(&[Some(label("a")), None, Some(label("b")), Some(label("b"))].map(Reply::from));
        assert_eq!(
            (metrics.accuracy, metrics.malformed, metrics.rows, metrics.majority),
            (Some(0.4), 2, 5, 0.6)
        );
        assert!((metrics.macro_f1 - (0.5 + 2.0 / 3.0 + 0.0) / 3.0).abs() < 1e-12);
    }

    #[test]
    fn rule_3_pairs_count_as_a_multiset_and_a_malformed_reply_is_not_an_empty_answer() {
        let items = |values: &[&str]| {
            Answer::Fields(vec![Field {
                name: "item".into(),
                values: values.iter().map(|v| v.to_string()).collect(),
                ..Field::default()
            }])
        };
        let gold = gold(vec![items(&["x", "x", "y"]), Answer::Fields(Vec::new())]);
        let given = |second| [Some(items(&["y", "y", "x"])), second].map(Reply::from);
        assert_eq!(gold.score(&given(Some(Answer::Fields(Vec::new())))).micro_f1, Some(4.0 / 6.0));
        assert_eq!(gold.score(&given(None)).micro_f1, Some(4.0 / 7.0));
    }
}
