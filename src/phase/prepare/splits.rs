//! A task's files, read and parted into the rows that are trained on and those that are held out.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use toolkit_data::{Labelled, ReadOptions};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Row, SetAside};
use toolkit_store::log;

use super::labels::ListedLabels;
use crate::phase::pins::DataName;
use crate::pipeline::Context;
use crate::recipe::{Abstain, Files, Recipe, TaskSettings};

pub const TRAIN: &str = "train.json";
pub const VALIDATION: &str = "validation.json";
pub const TEST: &str = "test.json";
/// The folder of the further sets' rows.
pub const SETS: &str = "sets/";

/// By split, and then by model: how many rows it labelled.
pub type ModelLabelled = BTreeMap<String, BTreeMap<String, usize>>;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HeldOut {
    Validation,
    Test,
}

impl HeldOut {
    /// The set that gates are judged on.
    pub fn judged(task: &TaskSettings) -> Self {
        if task.test.is_some() { Self::Test } else { Self::Validation }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Validation => "validation",
            Self::Test => "test",
        }
    }

    pub fn file(self) -> &'static str {
        match self {
            Self::Validation => VALIDATION,
            Self::Test => TEST,
        }
    }
}

/// Where a further set's rows are kept.
pub fn set_file(set: &str) -> String {
    format!("{SETS}{set}.json")
}

#[derive(Serialize)]
pub struct TaskFiles {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: String,
    reading: ReadOptions,
    /// Seeds the validation split, where no file gives one.
    pub seed: Option<u64>,
    pub labels: Option<ListedLabels>,
    /// Whether a model abstains at an accuracy, and so needs rows that make no other choice.
    keeps_threshold_rows: bool,
    /// Hashed by their content. Training comes first.
    #[serde(skip)]
    splits: Vec<SplitFiles>,
    /// Only for a message.
    #[serde(skip)]
    place: String,
}

struct SplitFiles {
    name: String,
    files: Vec<DataName>,
    /// Where its rows are written.
    output: String,
}

/// One split's rows.
pub struct Part {
    pub name: String,
    pub output: String,
    /// What its rows' numbers count.
    pub noun: &'static str,
    pub rows: Vec<Row>,
}

/// What a task's files hold.
pub struct TaskRows {
    /// Without rows where the task has only `labels`.
    pub train: Part,
    pub held_out: Vec<Part>,
    pub columns: Columns,
    /// What messages call the training rows.
    pub source: String,
    pub rows_read: usize,
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    pub model_labelled: ModelLabelled,
}

impl TaskRows {
    /// Those of training or, where there are none, of the first split that has any.
    pub fn first_rows(&self) -> &[Row] {
        let first = std::iter::once(&self.train).chain(&self.held_out).find(|part| !part.rows.is_empty());
        first.map_or(&[], |part| &part.rows)
    }
}

/// With validation first among the held-out parts, and a row for each listed label.
pub struct Splits {
    pub rows: TaskRows,
    /// For the threshold of `abstain.accuracy`, and nothing else.
    pub threshold: Vec<Row>,
    /// Whether no labelled row could be held out, so that the labels' names stand in.
    pub validates_on_names: bool,
}

impl TaskFiles {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let task = &recipe.tasks[name];
        let split = |split: &str, keys: &[&str], files: &Files, output: &str| {
            let keys = [&["tasks", name], keys].concat();
            let files = files.paths().iter().map(|path| DataName::new(recipe, path, &keys)).collect();
            SplitFiles { name: split.into(), files, output: output.into() }
        };
        let mut splits: Vec<_> =
            task.train.iter().map(|files| split("train", &["train"], files, TRAIN)).collect();
        for (set, files) in [(HeldOut::Validation, &task.validation), (HeldOut::Test, &task.test)] {
            splits.extend(files.iter().map(|files| split(set.name(), &[set.name()], files, set.file())));
        }
        for (set, settings) in &task.sets {
            splits.push(split(set, &["sets", set, "file"], &settings.file, &set_file(set)));
        }
        let place = recipe.source.place(&["tasks", name, "labels"]);
        let mut models = recipe.models.values().filter(|model| model.task == name);
        Self {
            name: name.into(),
            reading: task.read_options(),
            seed: if task.validation.is_none() { Some(task.seed) } else { None },
            labels: task.descriptions().map(|descriptions| ListedLabels { descriptions, place }),
            keeps_threshold_rows: models.any(|model| model.abstain.and_then(Abstain::promise).is_some()),
            splits,
            place: recipe.source.place(&["tasks", name]),
        }
    }

    pub fn digests(&self, context: &Context) -> Result<BTreeMap<String, Digest>> {
        let mut digests = BTreeMap::new();
        for SplitFiles { name, files, .. } in &self.splits {
            for (number, file) in (1..).zip(files) {
                let name = if files.len() == 1 { name.clone() } else { format!("{name} {number}") };
                digests.extend(file.digest(context)?.map(|digest| (name, digest)));
            }
        }
        Ok(digests)
    }

    pub fn warn(&self, split: &str, what: String) {
        log::warn(format_args!("prepare {}: {split}: {what}", self.name));
    }

    /// Leaves out the training files that are missing or empty, since `annotate` may be about to write one.
    pub fn leave_out_unwritten(&mut self, context: &Context) {
        let is_written = |file: &DataName| {
            file.path(context)
                .is_ok_and(|path| path.is_dir() || path.metadata().is_ok_and(|file| file.len() > 0))
        };
        for split in self.splits.iter_mut().filter(|split| split.output == TRAIN) {
            split.files.retain(is_written);
        }
        self.splits.retain(|split| !split.files.is_empty());
    }

    /// As the files have them.
    pub fn read(&self, context: &Context) -> Result<TaskRows> {
        let mut read = TaskRows {
            train: Part { name: "train".into(), output: TRAIN.into(), noun: "line", rows: Vec::new() },
            held_out: Vec::new(),
            columns: self.reading.stated_columns()?,
            source: self.place.clone(),
            rows_read: 0,
            set_aside: BTreeMap::new(),
            model_labelled: BTreeMap::new(),
        };
        if self.splits.is_empty() {
            return Ok(read);
        }
        let paths = |split: &SplitFiles| split.files.iter().map(|file| file.path(context)).collect();
        let dataset = self.reading.read(&self.splits.iter().map(paths).collect::<Result<Vec<_>>>()?)?;
        read.columns = dataset.columns;
        for (split, mut labelled) in self.splits.iter().zip(dataset.splits) {
            if split.output == TRAIN {
                labelled.set_aside_empty_texts();
                read.source.clone_from(&dataset.files[0].name);
            }
            if let Some(set_aside) = labelled.describe_set_aside() {
                self.warn(&split.name, set_aside);
            }
            let noun = labelled.noun();
            let Labelled { rows, set_aside, model_labelled, .. } = labelled;
            read.rows_read += rows.len() + set_aside.len();
            read.set_aside.insert(split.name.clone(), set_aside);
            if !model_labelled.is_empty() {
                read.model_labelled.insert(split.name.clone(), model_labelled);
            }
            let part = Part { name: split.name.clone(), output: split.output.clone(), noun, rows };
            if split.output == TRAIN {
                read.train = part;
            } else {
                read.held_out.push(part);
            }
        }
        if let Some(labels) = &self.labels {
            labels.check_spelling(read.first_rows())?;
        }
        Ok(read)
    }

    pub fn split(&self, context: &Context) -> Result<Splits> {
        let mut rows = self.read(context)?;
        let several = matches!(rows.first_rows().first(), Some(Row { answer: Answer::Labels(_), .. }));
        if rows.train.rows.is_empty() && rows.columns.kind != Kind::Classify {
            let message = format!("{}: an extractor cannot learn from its fields' names alone", self.place);
            return Err(bad_input(
                message,
                "have `toolkit annotate` label some texts, and name them as `train`",
            ));
        }
        if let Some(seed) = self.seed {
            let mut validation = Vec::new();
            for _ in 0..1 + usize::from(self.keeps_threshold_rows) {
                let (kept, tenth) = toolkit_data::split(std::mem::take(&mut rows.train.rows), seed);
                rows.train.rows = kept;
                validation.extend(tenth);
            }
            let name = HeldOut::Validation.name().into();
            rows.held_out
                .insert(0, Part { name, output: VALIDATION.into(), noun: rows.train.noun, rows: validation });
        }
        let validation = &mut rows.held_out[0].rows;
        let mut threshold = Vec::new();
        if self.keeps_threshold_rows {
            threshold = take_threshold_rows(validation);
        }
        let mut validates_on_names = false;
        if let Some(labels) = self.labels.as_ref().filter(|_| rows.columns.kind == Kind::Classify) {
            let missing = labels.missing_rows(&rows.train.rows, several)?;
            rows.train.rows.extend(missing);
            validates_on_names = validation.is_empty();
            if validates_on_names {
                *validation = labels.all_rows(several);
            }
        }
        Ok(Splits { rows, threshold, validates_on_names })
    }
}

/// Three of each four texts, in an order that owes nothing to the file's.
fn take_threshold_rows(validation: &mut Vec<Row>) -> Vec<Row> {
    validation.sort_by_cached_key(|row| Digest::of(format!("threshold {}", row.folded())));
    let all = std::mem::take(validation);
    let mut threshold = Vec::new();
    for (number, copies) in all.chunk_by(|a, b| a.folded() == b.folded()).enumerate() {
        if number % 4 == 0 {
            validation.extend_from_slice(copies);
        } else {
            threshold.extend_from_slice(copies);
        }
    }
    threshold
}
