//! `prepare`: a task's files to typed rows in three splits, and a report of what they hold.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_data::{Labelled, ReadOptions, Summary, limits};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::row::{Answer, Row, SetAside, lines};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::{atomic, log};

use crate::pipeline::{Context, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Files, Recipe, TaskSettings};

const VERSION: u32 = 3;
pub const TRAIN: &str = "train.json";
pub const VALIDATION: &str = "validation.json";
pub const TEST: &str = "test.json";
pub const REPORT: &str = "report.json";
/// The folder of the further sets' rows.
pub const SETS: &str = "sets/";

#[derive(Serialize)]
pub struct Prepare {
    /// Names the step's folder.
    #[serde(skip)]
    name: String,
    /// Hashed within `reading`.
    #[serde(skip)]
    kind: Kind,
    reading: ReadOptions,
    /// Seeds the validation split, where no file gives one.
    seed: Option<u64>,
    /// Hashed by their content. Training comes first.
    #[serde(skip)]
    splits: Vec<SplitFiles>,
    /// Only for a warning: the models that may cut a text, and their `max_length`.
    #[serde(skip)]
    max_lengths: Vec<(String, usize)>,
}

struct SplitFiles {
    name: String,
    paths: Vec<PathBuf>,
    /// The recipe's file, line and key.
    place: String,
    /// Where its rows are written.
    output: String,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub columns: Columns,
    pub one_label: bool,
    /// Whether the rows that gates are judged on say where their values stand.
    pub offsets: bool,
    pub files: BTreeMap<String, Digest>,
    /// Rows in all the files: those of the splits, and those set aside.
    pub rows_read: usize,
    /// By split. A held-out row is set aside only if it has no answer.
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    pub splits: BTreeMap<String, Summary>,
}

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

/// A split that is not trained on.
struct HeldOutRows<'a> {
    name: &'a str,
    output: &'a str,
    rows: Vec<Row>,
}

impl Prepare {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let task = &recipe.tasks[name];
        let split = |split: &str, keys: &[&str], files: &Files, output: &str| SplitFiles {
            name: split.into(),
            paths: files.paths().iter().map(|path| recipe.resolve(path)).collect(),
            place: recipe.source.place(&[&["tasks", name], keys].concat()),
            output: output.into(),
        };
        let mut splits = vec![split("train", &["train"], &task.train, TRAIN)];
        for (set, files) in [(HeldOut::Validation, &task.validation), (HeldOut::Test, &task.test)] {
            splits.extend(files.iter().map(|files| split(set.name(), &[set.name()], files, set.file())));
        }
        for (set, settings) in &task.sets {
            splits.push(split(set, &["sets", set, "file"], &settings.file, &set_file(set)));
        }
        let mut max_lengths = Vec::new();
        for (model_name, model) in recipe.models.iter().filter(|(_, model)| model.task == name) {
            // Tags are read in windows, which cover the whole text.
            if model.head.is_none_or(|head| head.reads() != Reads::EachToken) {
                max_lengths.push((model_name.clone(), model.max_length));
            }
        }
        let seed = if task.validation.is_none() { Some(task.seed) } else { None };
        Self { name: name.into(), kind: task.kind, reading: task.read_options(), seed, splits, max_lengths }
    }

    fn digests(&self, context: &Context) -> Result<BTreeMap<String, Digest>> {
        let mut digests = BTreeMap::new();
        for SplitFiles { name, paths, place, .. } in &self.splits {
            for (number, path) in (1..).zip(paths) {
                let digest = context.digests.of_file(path).map_err(|error| {
                    bad_input(format!("{place}: {error:#}"), "paths are taken from the recipe's own folder")
                })?;
                let name = if paths.len() == 1 { name.clone() } else { format!("{name} {number}") };
                digests.insert(name, digest);
            }
        }
        Ok(digests)
    }

    /// One for each of `self.splits`.
    fn read(&self) -> Result<Vec<Labelled>> {
        let mut read: Vec<Labelled> =
            self.splits.iter().map(|split| self.reading.labelled(&split.paths)).collect::<Result<_>>()?;
        if read.iter().all(Labelled::lists_at_most_one) {
            for split in read.iter_mut().filter(|split| split.always_lists) {
                split.take_single_labels();
            }
        }
        self.check_answers(&read)?;
        let Labelled { rows, set_aside, .. } = &mut read[0];
        let blank = rows.extract_if(.., |row| row.text.trim().is_empty());
        set_aside.extend(blank.map(|row| SetAside { line: row.line, reason: "the text is empty".into() }));
        for (split, Labelled { set_aside, .. }) in self.splits.iter().zip(&read) {
            if let Some(first) = set_aside.first() {
                let count = set_aside.len();
                let lines = lines(set_aside.iter().map(|row| &row.line));
                self.warn(
                    &split.name,
                    format!("{count} rows set aside, on {lines}; the first because {}", first.reason),
                );
            }
        }
        Ok(read)
    }

    /// Every split has answers, of the same form as training's.
    fn check_answers(&self, read: &[Labelled]) -> Result<()> {
        let form = |split: &Labelled| split.rows.first().map(|row| std::mem::discriminant(&row.answer));
        for (split, labelled) in self.splits.iter().zip(read) {
            let file = split.paths[0].display();
            if labelled.rows.is_empty() {
                return Err(bad_input(format!("{file} has no row with a label"), "label some rows"));
            }
            if form(labelled) != form(&read[0]) {
                let message =
                    format!("only one of {file} and {} has lists of labels", self.train_file().display());
                return Err(bad_input(message, "give a list in every row of every file, or in none"));
            }
        }
        Ok(())
    }

    fn train_file(&self) -> &Path {
        &self.splits[0].paths[0]
    }

    fn check_learnable(&self, known: &[&str], one_label: bool, validation: &[Row]) -> Result<()> {
        let file = self.train_file().display();
        if known.len() <= usize::from(one_label) {
            let message = format!("{file} has nothing to learn: its labels or fields are {known:?}");
            return Err(bad_input(message, "give rows of two or more labels, or rows that have fields"));
        }
        if known.len() > limits::LABELS {
            let message =
                format!("{file} has {} labels or fields, and the limit is {}", known.len(), limits::LABELS);
            return Err(bad_input(message, "check that `label` is the right column"));
        }
        if validation.is_empty() {
            let message = format!("{file} has too few rows of each label to spare any for validation");
            let help = "add rows, name a `validation` file, or check that `label` is the right column";
            return Err(bad_input(message, help));
        }
        Ok(())
    }

    fn warn(&self, split: &str, what: String) {
        log::warn(format_args!("prepare {}: {split}: {what}", self.name));
    }

    /// `known` are the labels or fields of training, in order.
    fn describe(&self, split: &str, summary: &Summary, known: &[&str]) {
        log::info(format_args!("prepare {}: {split} has {summary}", self.name));
        for warning in summary.warnings(known, split == "train") {
            self.warn(split, warning);
        }
        // The count of tokens is not known yet, but a word takes at least one.
        let words = summary.most_words;
        for (model, tokens) in self.max_lengths.iter().filter(|(_, tokens)| words > *tokens) {
            let reads = format!("`{model}` reads {tokens} tokens at a time");
            self.warn(split, format!("the longest text has {words} words; {reads}, so texts may be cut"));
        }
    }

    fn columns(&self, text: String) -> Columns {
        let ReadOptions { label, fields, label_separator, tags, offsets, .. } = self.reading.clone();
        Columns { kind: self.kind, text, label, fields, label_separator, tags, offsets }
    }
}

/// Whether every value says where it stands in its text.
fn has_offsets(rows: &[Row]) -> bool {
    rows.iter().flat_map(|row| row.answer.items_with_offsets()).all(|(_, _, start)| start.is_some())
}

fn write_compact(path: &Path, value: &impl Serialize) -> Result<()> {
    atomic::write_with(path, |file| Ok(serde_json::to_writer(file, value)?))
}

impl Step for Prepare {
    fn id(&self) -> StepId {
        Phase::Prepare.of(&self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        Vec::new()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let mut inputs = Inputs::new(VERSION, self);
        for (split, digest) in self.digests(context)? {
            inputs = inputs.with(&format!("the {split} file"), digest);
        }
        Ok(inputs)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let mut read = self.read()?;
        let rows_read = read.iter().map(|split| split.rows.len() + split.set_aside.len()).sum();
        let mut set_aside = BTreeMap::new();
        for (split, labelled) in self.splits.iter().zip(&mut read) {
            set_aside.insert(split.name.clone(), std::mem::take(&mut labelled.set_aside));
        }
        let Labelled { rows: mut train, text_column, .. } = read.remove(0);
        // Validation comes first.
        let mut held_out = Vec::new();
        if let Some(seed) = self.seed {
            let (kept, rows) = toolkit_data::split(train, seed);
            train = kept;
            held_out.push(HeldOutRows { name: HeldOut::Validation.name(), output: VALIDATION, rows });
        }
        for (split, labelled) in self.splits[1..].iter().zip(read) {
            held_out.push(HeldOutRows { name: &split.name, output: &split.output, rows: labelled.rows });
        }
        let validation = &held_out[0].rows;
        let schema = Schema::learn(&train);
        let known = schema.names();
        let one_label = train.iter().all(|row| matches!(row.answer, Answer::Label(_)));
        self.check_learnable(&known, one_label, validation)?;

        let mut splits = BTreeMap::from([("train".to_owned(), Summary::of(&train, &[]))]);
        self.describe("train", &splits["train"], &known);
        for HeldOutRows { name, output, rows } in &held_out {
            let mut earlier = vec![("train", train.as_slice())];
            if *output == TEST {
                earlier.push(("validation", validation));
            }
            let summary = Summary::of(rows, &earlier);
            self.describe(name, &summary, &known);
            let gold = Gold::new(rows.clone(), &train, summary.overlap_lines["train"].len());
            write_compact(&job.folder.join(output), &gold)?;
            splits.insert((*name).into(), summary);
        }
        write_compact(&job.folder.join(TRAIN), &train)?;
        let judged = held_out.iter().find(|split| split.output == TEST).unwrap_or(&held_out[0]);
        let report = Report {
            columns: self.columns(text_column),
            one_label,
            offsets: has_offsets(&judged.rows),
            files: self.digests(context)?,
            rows_read,
            set_aside,
            splits,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
