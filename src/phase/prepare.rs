//! `prepare`: a task's files to typed rows in three splits, and a report of what they hold.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Job, Phase, Step, StepId};
use crate::data::{self, Answer, Row, SetAside, Summary};
use crate::error::bad_input;
use crate::log;
use crate::recipe::TaskSettings;
use crate::store::{Digest, atomic};
use crate::task::Schema;
use crate::task::metrics::Gold;

pub const TRAIN: &str = "train.json";
pub const VALIDATION: &str = "validation.json";
pub const TEST: &str = "test.json";
pub const REPORT: &str = "report.json";

pub struct Prepare<'a> {
    pub name: &'a str,
    pub settings: &'a TaskSettings,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub text_column: String,
    pub one_label: bool,
    /// Whether the rows that gates are judged on say where their values stand.
    pub offsets: bool,
    pub files: BTreeMap<String, Digest>,
    /// Rows in all the files: those of the splits, and those set aside.
    pub rows_read: usize,
    /// Rows of the training file. No validation or test row is ever set aside.
    pub set_aside: Vec<SetAside>,
    pub splits: BTreeMap<String, Summary>,
}

/// The set that gates are judged on: its name, and its file.
pub fn judged_set(task: &TaskSettings) -> (&'static str, &'static str) {
    if task.test.is_some() { ("test", TEST) } else { ("validation", VALIDATION) }
}

impl Prepare<'_> {
    fn files(&self, context: &Context) -> Vec<(&'static str, PathBuf)> {
        let TaskSettings { train, validation, test, .. } = self.settings;
        let given = [("train", Some(train)), ("validation", validation.as_ref()), ("test", test.as_ref())];
        given.into_iter().filter_map(|(split, path)| Some((split, context.recipe.resolve(path?)))).collect()
    }

    fn digests(&self, context: &Context) -> Result<BTreeMap<String, Digest>> {
        let digest = |(split, path): (&str, PathBuf)| {
            let help = "name a jsonl or CSV file; paths are taken from the recipe's own folder";
            let unreadable =
                |error| context.recipe.source.error(&["tasks", self.name, split], format!("{error:#}"), help);
            Ok((split.to_owned(), context.digests.of_file(&path).map_err(unreadable)?))
        };
        self.files(context).into_iter().map(digest).collect()
    }

    fn announce(&self, split: &str, summary: &Summary, known: &[&str]) {
        let (name, Summary { rows, labels, characters, duplicates, .. }) = (self.name, summary);
        let (fewest, most) = (labels.values().min().unwrap_or(&0), labels.values().max().unwrap_or(&0));
        log::info(format_args!(
            "prepare {name}: {split} has {rows} rows, {} labels or fields ({fewest} to {most} of each), {} characters at the median ({} at most), {duplicates} duplicates",
            labels.len(),
            characters.p50,
            characters.max,
        ));
        let warn = |what: String| log::warn(format_args!("prepare {name}: {split}: {what}"));
        if !summary.conflicting_lines.is_empty() {
            warn(format!("a text repeats with another answer on {}", lines(&summary.conflicting_lines)));
        }
        for (other, shared) in summary.overlap_lines.iter().filter(|(_, shared)| !shared.is_empty()) {
            warn(format!("{} rows also stand in {other}, on {}", shared.len(), lines(shared)));
        }
        for group in summary.lookalike_labels() {
            warn(format!("{group:?} differ only in case or spaces, and are kept apart"));
        }
        let unseen: Vec<&String> = labels.keys().filter(|label| !known.contains(&label.as_str())).collect();
        if !unseen.is_empty() {
            warn(format!("training lacks {unseen:?}, which will count as missed"));
        }
    }
}

/// The first few of some line numbers.
pub fn lines(numbers: &[usize]) -> String {
    let shown: Vec<String> = numbers.iter().take(5).map(usize::to_string).collect();
    format!(
        "line{} {}{}",
        if numbers.len() > 1 { "s" } else { "" },
        shown.join(", "),
        if numbers.len() > 5 { ", ..." } else { "" }
    )
}

impl Step for Prepare<'_> {
    fn id(&self) -> StepId {
        Phase::Prepare.of(self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        Vec::new()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let TaskSettings { kind, text, label, fields, seed, validation, .. } = self.settings;
        let inputs =
            Inputs::new(1).with("kind", kind).with("text", text).with("label", label).with("fields", fields);
        let inputs = inputs.with("seed", validation.is_none().then_some(seed));
        Ok(self
            .digests(context)?
            .iter()
            .fold(inputs, |inputs, (split, digest)| inputs.with(&format!("the {split} file"), digest)))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let files = self.files(context);
        let train_file = files[0].1.display();
        let (train, columns) = data::read(&files[0].1, self.settings)?;
        let mut given: BTreeMap<&str, Vec<Row>> = BTreeMap::new();
        for (split, path) in &files[1..] {
            let (rows, _) = data::read(path, self.settings)?;
            if std::mem::discriminant(&rows[0].answer) != std::mem::discriminant(&train[0].answer) {
                let message = format!(
                    "{}:{}: one of this file and {train_file} has lists of labels",
                    path.display(),
                    rows[0].line
                );
                return Err(bad_input(message, "give a list in every row of every file, or in none"));
            }
            given.insert(split, rows);
        }
        let rows_read = train.len() + given.values().map(Vec::len).sum::<usize>();

        let (blank, train): (Vec<Row>, Vec<Row>) =
            train.into_iter().partition(|row| row.text.trim().is_empty());
        let set_aside: Vec<SetAside> =
            blank.iter().map(|row| SetAside { line: row.line, reason: "the text is empty".into() }).collect();
        if !blank.is_empty() {
            let numbers: Vec<usize> = blank.iter().map(|row| row.line).collect();
            log::warn(format_args!(
                "prepare {}: {train_file}: {} rows set aside for an empty text, on {}",
                self.name,
                blank.len(),
                lines(&numbers)
            ));
        }
        let (train, validation) = match given.remove("validation") {
            Some(validation) => (train, validation),
            None => data::split(train, self.settings.seed),
        };
        let schema = Schema::learn(&train);
        let (known, one_label) =
            (schema.names(), train.iter().all(|row| matches!(row.answer, Answer::Label(_))));
        if known.len() <= usize::from(one_label) {
            let message = format!("{train_file} has nothing to learn: its labels or fields are {known:?}");
            return Err(bad_input(message, "give rows of two or more labels, or rows that have fields"));
        } else if validation.is_empty() {
            let message = format!("{train_file} has too few rows of each label to spare any for validation");
            return Err(bad_input(
                message,
                "add rows, name a `validation` file, or check that `label` is the right column",
            ));
        }

        let mut splits = BTreeMap::from([("train".to_owned(), Summary::of(&train, &[]))]);
        self.announce("train", &splits["train"], &known);
        let earlier = [("train", &train[..]), ("validation", &validation[..])];
        let held_out =
            [("validation", VALIDATION, Some(validation.clone())), ("test", TEST, given.remove("test"))];
        let mut offsets = false;
        for (before, (split, file, rows)) in (1..).zip(held_out) {
            let Some(rows) = rows else { continue };
            let summary = Summary::of(&rows, &earlier[..before]);
            self.announce(split, &summary, &known);
            offsets =
                rows.iter().flat_map(|row| row.answer.placed_items()).all(|(_, _, start)| start.is_some());
            let gold = Gold::new(rows, &train, summary.overlap_lines["train"].len());
            atomic::write(&job.folder.join(file), serde_json::to_vec(&gold)?)?;
            splits.insert(split.into(), summary);
        }
        atomic::write(&job.folder.join(TRAIN), serde_json::to_vec(&train)?)?;
        let report = Report {
            text_column: columns.text,
            one_label,
            offsets,
            files: self.digests(context)?,
            rows_read,
            set_aside,
            splits,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
