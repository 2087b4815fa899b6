//! Metrics. Every gold row counts, and a prediction without an answer is wrong even where the right answer is empty.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counts::{Counts, share};
use super::outcomes::{Outcome, outcomes};
use super::statistics::{bootstrap, wilson};
use crate::prediction::{Extracted, Prediction};
use crate::row::{Answer, Line, Row};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Metrics {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_f1: Option<f64>,
    /// In a joint task: the F1 over labels and values together. `accuracy` is then the labels', and `micro_f1`,
    /// `precision` and `recall` are the values'.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joint_f1: Option<f64>,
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
    /// The main metric of a linear model on n-grams, fitted to the same training rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<f64>,
    /// Expected calibration error: the mean gap between labels' or values' scores and how often they are right, in 15 bins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ece: Option<f64>,
    /// The share of rows on which the model did not abstain, and the accuracy on those. A spans head's are of its
    /// labels and values.
    pub coverage: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_accuracy: Option<f64>,
    pub malformed: usize,
    /// The typed values that were given as null, since their text has no standard form. They are scored by that text.
    #[serde(default)]
    pub unreadable: usize,
    pub rows: usize,
    /// Rows whose text also stands in the training set.
    pub overlap: usize,
    pub per_label: BTreeMap<String, LabelScores>,
    /// A joint task's fields, which may have the names of labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub per_field: BTreeMap<String, LabelScores>,
    /// For each of the task's `slices`, the same figures on the rows of each value, without `per_label`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: Slices<Metrics>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LabelScores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    pub support: usize,
}

impl LabelScores {
    fn new(counts: Counts) -> Self {
        Self {
            precision: counts.precision(),
            recall: counts.recall(),
            f1: counts.f1(),
            support: counts.tp + counts.fn_,
        }
    }
}

/// By column, and then by value.
pub type Slices<T> = BTreeMap<String, BTreeMap<String, T>>;

/// A set of labelled rows, with what the training set says about them.
#[derive(Serialize, Deserialize)]
pub struct Gold {
    pub majority: f64,
    pub baseline: Option<f64>,
    pub overlap: usize,
    pub rows: Vec<Row>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub slices: Slices<Slice>,
}

/// Those of a set's rows that have one value in a column.
#[derive(Serialize, Deserialize)]
pub struct Slice {
    /// Their places among the set's rows.
    rows: Vec<usize>,
    majority: f64,
    baseline: Option<f64>,
    overlap: usize,
}

fn select<T: Clone + Default>(all: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|place| all.get(*place).cloned().unwrap_or_default()).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Name<'a> {
    Label(&'a str),
    Field(&'a str),
}

impl<'a> Name<'a> {
    /// Of one of an answer's items.
    fn of(name: &'a str, value: &str) -> Self {
        if value.is_empty() { Self::Label(name) } else { Self::Field(name) }
    }
}

/// One row's counts, by label or field. Where both answers have offsets, those must be right too.
fn tally<'a>(gold: &'a Answer, given: Option<&'a Answer>) -> Vec<(Name<'a>, Counts)> {
    // For each (name, value), where the gold answer has it.
    let mut unmatched: BTreeMap<(&str, &str), BTreeMap<Option<usize>, usize>> = BTreeMap::new();
    for (name, value, start) in gold.items_with_offsets() {
        *unmatched.entry((name, value)).or_default().entry(start).or_default() += 1;
    }
    let mut counts = Vec::new();
    for (name, value, start) in given.map(Answer::items_with_offsets).unwrap_or_default() {
        let is_right = unmatched.get_mut(&(name, value)).is_some_and(|starts| take_match(starts, start));
        counts.push((Name::of(name, value), Counts { tp: is_right.into(), fp: (!is_right).into(), fn_: 0 }));
    }
    for ((name, value), starts) in unmatched.into_iter().filter(|(_, starts)| !starts.is_empty()) {
        counts.push((Name::of(name, value), Counts { fn_: starts.values().sum(), ..Counts::default() }));
    }
    counts
}

/// Takes out one of the gold `starts` that agrees with `given`, and returns whether there was one.
fn take_match(starts: &mut BTreeMap<Option<usize>, usize>, given: Option<usize>) -> bool {
    let first = starts.keys().next().copied().filter(|first| first.is_none() || given.is_none());
    let start = if starts.contains_key(&given) { given } else { first.unwrap_or(given) };
    let Entry::Occupied(mut found) = starts.entry(start) else { return false };
    *found.get_mut() -= 1;
    if *found.get() == 0 {
        found.remove();
    }
    true
}

/// Each gold row's counts. Where a prediction has no answer, or is missing, the row also earns a false positive.
pub fn counts(rows: &[Row], predictions: &[Prediction]) -> Vec<Counts> {
    let mut per_row = Vec::with_capacity(rows.len());
    for (index, row) in rows.iter().enumerate() {
        let given = predictions.get(index).and_then(Prediction::given);
        let mut total: Counts = tally(&row.answer, given).into_iter().map(|(_, counts)| counts).sum();
        if given.is_none() {
            total.fp += 1;
        }
        per_row.push(total);
    }
    per_row
}

fn counts_per_label<'a>(rows: &'a [Row], predictions: &'a [Prediction]) -> BTreeMap<Name<'a>, Counts> {
    let mut per_label: BTreeMap<Name, Counts> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        let given = predictions.get(index).and_then(Prediction::given);
        for (name, counts) in tally(&row.answer, given) {
            *per_label.entry(name).or_default() += counts;
        }
    }
    per_label
}

/// The accuracy where each row has one label, and otherwise the F1 over all labels and values.
pub fn main_score(rows: &[Row], predictions: &[Prediction]) -> f64 {
    counts(rows, predictions).into_iter().sum::<Counts>().f1()
}

fn calibration_error(outcomes: &[Outcome]) -> Option<f64> {
    const BINS: usize = 15;
    let mut gaps = [0.0_f64; BINS];
    for Outcome { score, is_right, .. } in outcomes {
        let bin = ((score * BINS as f64) as usize).min(BINS - 1);
        gaps[bin] += score - f64::from(*is_right);
    }
    let total_gap: f64 = gaps.iter().map(|gap| gap.abs()).sum();
    (!outcomes.is_empty()).then(|| total_gap / outcomes.len() as f64)
}

fn commonest_answer(rows: &[Row]) -> Option<&Answer> {
    let mut tallies: BTreeMap<_, (usize, &Answer)> = BTreeMap::new();
    for row in rows {
        let (count, _) = tallies.entry(row.answer.items()).or_insert((0, &row.answer));
        *count += 1;
    }
    tallies.into_values().max_by_key(|(count, _)| *count).map(|(_, answer)| answer)
}

impl Gold {
    pub fn new(rows: Vec<Row>, train: &[Row], overlap: usize) -> Self {
        let majority = main_score(&rows, &vec![commonest_answer(train).cloned().into(); rows.len()]);
        Self { majority, baseline: None, overlap, rows, slices: Slices::new() }
    }

    /// Groups the rows by their value in each of `columns`. `baseline` has a prediction for each row, if there is one.
    pub fn slice(
        &mut self,
        columns: &[String],
        train: &[Row],
        baseline: Option<&[Prediction]>,
        overlap: &[Line],
    ) {
        let commonest = Prediction::from(commonest_answer(train).cloned());
        let overlap: HashSet<String> = overlap.iter().map(Line::to_string).collect();
        for (number, column) in columns.iter().enumerate() {
            let mut groups: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
            for (place, row) in self.rows.iter().enumerate() {
                groups.entry(&row.slices[number]).or_default().push(place);
            }
            let mut slices = BTreeMap::new();
            for (value, places) in groups {
                let rows = self.rows_at(&places);
                let slice = Slice {
                    majority: main_score(&rows, &vec![commonest.clone(); rows.len()]),
                    baseline: baseline.map(|predictions| main_score(&rows, &select(predictions, &places))),
                    overlap: rows.iter().filter(|row| overlap.contains(&row.line.to_string())).count(),
                    rows: places,
                };
                slices.insert(value.to_owned(), slice);
            }
            self.slices.insert(column.clone(), slices);
        }
    }

    fn rows_at(&self, places: &[usize]) -> Vec<Row> {
        places.iter().map(|place| self.rows[*place].clone()).collect()
    }

    fn score_slices(&self, predictions: &[Prediction]) -> Slices<Metrics> {
        let score = |(value, slice): (&String, &Slice)| {
            let Slice { majority, baseline, overlap, .. } = *slice;
            let gold =
                Self { majority, baseline, overlap, rows: self.rows_at(&slice.rows), slices: Slices::new() };
            let metrics = gold.score(&select(predictions, &slice.rows));
            (value.clone(), Metrics { per_label: BTreeMap::new(), per_field: BTreeMap::new(), ..metrics })
        };
        self.slices
            .iter()
            .map(|(column, slices)| (column.clone(), slices.iter().map(score).collect()))
            .collect()
    }

    pub fn texts(&self) -> Vec<&str> {
        self.rows.iter().map(|row| row.text.as_str()).collect()
    }

    pub fn score(&self, predictions: &[Prediction]) -> Metrics {
        let rows = self.rows.len();
        let per_row = counts(&self.rows, predictions);
        let by_name = counts_per_label(&self.rows, predictions);
        let total: Counts = per_row.iter().copied().sum();
        let f1 = total.f1();
        let right = per_row.iter().filter(|counts| counts.fp + counts.fn_ == 0).count();
        let one_label = self.rows.iter().all(|row| matches!(row.answer, Answer::Label(_)));
        let is_joint = self.rows.iter().any(|row| matches!(row.answer, Answer::Record { .. }));
        let interval = if one_label { wilson(f1, rows) } else { bootstrap(&per_row) };
        let abstained = predictions.iter().take(rows).filter(|prediction| prediction.abstained).count();
        let answered = predictions.iter().take(rows).filter(|prediction| prediction.answer.is_some()).count();
        let covered = rows - abstained;
        let outcomes = outcomes(&self.rows, predictions);
        let is_unreadable = |value: &&Extracted| !value.withheld && matches!(value.standard, Some(Err(_)));
        let mut metrics = Metrics {
            accuracy: one_label.then_some(f1),
            micro_f1: (!one_label).then_some(f1),
            joint_f1: is_joint.then_some(f1),
            macro_f1: by_name.values().map(|counts| counts.f1()).sum::<f64>() / by_name.len().max(1) as f64,
            precision: total.precision(),
            recall: total.recall(),
            exact_match: share(right, rows),
            interval_low: interval.low,
            interval_high: interval.high,
            standard_error: interval.standard_error,
            majority: self.majority,
            baseline: self.baseline,
            ece: calibration_error(&outcomes),
            coverage: share(covered, rows),
            covered_accuracy: (one_label && covered > 0).then(|| share(right, covered)),
            malformed: rows - answered,
            unreadable: predictions
                .iter()
                .flat_map(|prediction| &prediction.values)
                .filter(is_unreadable)
                .count(),
            rows,
            overlap: self.overlap,
            per_label: BTreeMap::new(),
            per_field: BTreeMap::new(),
            slices: self.score_slices(predictions),
        };
        metrics.add_names(by_name);
        if self.rows.iter().any(|row| row.answer.fields().is_some()) && !outcomes.is_empty() {
            let given: Vec<&Outcome> = outcomes.iter().filter(|outcome| outcome.is_given).collect();
            let right = given.iter().filter(|outcome| outcome.is_right).count();
            metrics.coverage = share(given.len(), outcomes.len());
            metrics.covered_accuracy = (!given.is_empty()).then(|| share(right, given.len()));
        }
        metrics
    }
}

impl Metrics {
    /// Each label's and field's scores and, in a joint task, those of all labels and of all fields.
    fn add_names(&mut self, by_name: BTreeMap<Name, Counts>) {
        let is_joint = self.joint_f1.is_some();
        let mut labels = Counts::default();
        let mut fields = Counts::default();
        for (name, counts) in by_name {
            let (name, scores, total) = match name {
                Name::Field(name) if is_joint => (name, &mut self.per_field, &mut fields),
                Name::Label(name) | Name::Field(name) => (name, &mut self.per_label, &mut labels),
            };
            scores.insert(name.to_owned(), LabelScores::new(counts));
            *total += counts;
        }
        if is_joint {
            self.accuracy = Some(labels.recall());
            self.micro_f1 = Some(fields.f1());
            self.precision = fields.precision();
            self.recall = fields.recall();
        }
    }

    /// The main metric's name and value.
    pub fn main(&self) -> (&'static str, f64) {
        match (self.joint_f1, self.accuracy) {
            (Some(joint_f1), _) => ("joint_f1", joint_f1),
            (None, Some(accuracy)) => ("accuracy", accuracy),
            (None, None) => ("micro_f1", self.micro_f1.unwrap_or(f64::NAN)),
        }
    }

    /// Whether there is a baseline, and the model is no better. A perfect score needs no more.
    pub fn trails_baseline(&self) -> bool {
        let (_, score) = self.main();
        score < 1.0 && self.baseline.is_some_and(|baseline| score <= baseline)
    }

    /// A heading, then a row for each slice. Empty if there are none.
    pub fn slice_rows(&self) -> Vec<Vec<String>> {
        let mut rows = Vec::new();
        for (column, slices) in &self.slices {
            for (value, slice) in slices {
                rows.push(vec![
                    format!("{column}={value}"),
                    format!("{:.4}", slice.main().1),
                    format!("{:.3} to {:.3}", slice.interval_low, slice.interval_high),
                    slice.baseline.map_or("-".into(), |baseline| format!("{baseline:.4}")),
                    format!("{:.4}", slice.macro_f1),
                    slice.rows.to_string(),
                ]);
            }
        }
        if !rows.is_empty() {
            rows.insert(
                0,
                ["slice", self.main().0, "95%", "baseline", "macro_f1", "rows"].map(String::from).into(),
            );
        }
        rows
    }

    /// A heading, then a row for each label or field.
    pub fn per_label_rows(&self) -> Vec<Vec<String>> {
        let heading = ["label", "precision", "recall", "f1", "support"].map(String::from);
        let mut rows = vec![Vec::from(heading)];
        let labels = self.per_label.iter().map(|(name, scores)| (name.clone(), scores));
        let fields = self.per_field.iter().map(|(name, scores)| (format!("fields.{name}"), scores));
        for (name, LabelScores { precision, recall, f1, support }) in labels.chain(fields) {
            rows.push(vec![
                name,
                format!("{precision:.3}"),
                format!("{recall:.3}"),
                format!("{f1:.3}"),
                support.to_string(),
            ]);
        }
        rows
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = self.main();
        let Self { interval_low, interval_high, majority, macro_f1, malformed, rows, .. } = self;
        write!(f, "{name} {value:.4} (95%: {interval_low:.3} to {interval_high:.3}; ")?;
        if let Some(baseline) = self.baseline {
            write!(f, "baseline {baseline:.4}, ")?;
        }
        write!(f, "majority {majority:.3}), ")?;
        if let (Some(accuracy), Some(micro_f1)) = (self.accuracy, self.micro_f1) {
            write!(
                f,
                "accuracy {accuracy:.4}, micro_f1 {micro_f1:.4}, exact_match {:.4}, ",
                self.exact_match
            )?;
        }
        write!(f, "macro_f1 {macro_f1:.4}, {malformed} malformed of {rows} rows")?;
        if let Some(ece) = self.ece {
            write!(f, ", ece {ece:.3}")?;
        }
        if self.coverage < 1.0
            && let Some(accuracy) = self.covered_accuracy
        {
            write!(f, ", coverage {:.3} with accuracy {accuracy:.4}", self.coverage)?;
        }
        if self.unreadable > 0 {
            write!(f, ", {} values with no standard form", self.unreadable)?;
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
    use crate::row::Field;

    fn gold(answers: Vec<Answer>) -> Gold {
        let row = |answer| Row::new(Line::Number(1), String::new(), answer);
        let rows: Vec<Row> = answers.into_iter().map(row).collect();
        Gold::new(rows.clone(), &rows, 0)
    }

    #[test]
    fn rule_3_failed_and_missing_predictions_are_wrong() {
        let label = |name: &str| Answer::Label(name.into());
        let gold = gold(["a", "a", "a", "b", "c"].map(label).into());
        let predictions = [Some(label("a")), None, Some(label("b")), Some(label("b"))].map(Prediction::from);
        let metrics = gold.score(&predictions);
        assert_eq!(metrics.accuracy, Some(0.4));
        assert_eq!(metrics.malformed, 2);
        assert_eq!(metrics.rows, 5);
        assert_eq!(metrics.majority, 0.6);
        assert!((metrics.macro_f1 - (0.5 + 2.0 / 3.0 + 0.0) / 3.0).abs() < 1e-12);
    }

    #[test]
    fn rule_3_pairs_count_as_a_multiset_and_a_malformed_prediction_is_not_an_empty_answer() {
        let items = |values: &[&str]| {
            let values = values.iter().map(|value| value.to_string()).collect();
            Answer::Fields(vec![Field { name: "item".into(), values, ..Field::default() }])
        };
        let gold = gold(vec![items(&["x", "x", "y"]), Answer::Fields(Vec::new())]);
        let micro_f1 = |second: Option<Answer>| {
            let predictions = [Some(items(&["y", "y", "x"])), second].map(Prediction::from);
            gold.score(&predictions).micro_f1
        };
        assert_eq!(micro_f1(Some(Answer::Fields(Vec::new()))), Some(4.0 / 6.0));
        assert_eq!(micro_f1(None), Some(4.0 / 7.0));
    }
}
