//! `prepare`: a task's files to typed rows in three splits, and a report of what they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_data::{Dataset, ReadOptions, Summary, limits};
use toolkit_runtime::columns::Columns;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::head::interface::Reading;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::row::{Answer, Row, SetAside};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::{Gold, main_score};
use toolkit_store::{atomic, log};
use toolkit_train::baseline;
use toolkit_train::training::ENOUGH_VALIDATION;

use super::pins::DataName;
use crate::pipeline::{Context, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Files, Recipe, TaskSettings};

const VERSION: u32 = 5;
/// Of one column.
const MOST_SLICES: usize = 200;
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
    reading: ReadOptions,
    slices: Option<Vec<String>>,
    /// Only for a message.
    #[serde(skip)]
    slices_place: String,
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
    files: Vec<DataName>,
    /// Where its rows are written.
    output: String,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub columns: Columns,
    pub one_label: bool,
    /// Whether the rows that gates are judged on say where their values stand.
    pub offsets: bool,
    /// Whether the validation rows are training rows that no gate reads, and too few to choose an epoch by.
    pub spare_validation: bool,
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
    /// What its rows' numbers count.
    noun: &'static str,
    rows: Vec<Row>,
}

impl Prepare {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let task = &recipe.tasks[name];
        let split = |split: &str, keys: &[&str], files: &Files, output: &str| {
            let keys = [&["tasks", name], keys].concat();
            let files = files.paths().iter().map(|path| DataName::new(recipe, path, &keys)).collect();
            SplitFiles { name: split.into(), files, output: output.into() }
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
                max_lengths.push((model_name.clone(), model.max_length.unwrap_or(Reading::USUAL_LENGTH)));
            }
        }
        let seed = if task.validation.is_none() { Some(task.seed) } else { None };
        Self {
            name: name.into(),
            reading: task.read_options(),
            slices: task.slices.clone(),
            slices_place: recipe.source.place(&["tasks", name, "slices"]),
            seed,
            splits,
            max_lengths,
        }
    }

    /// With the number of validation rows. Nothing is written.
    pub fn training_rows(&self, context: &Context) -> Result<(Vec<Row>, usize)> {
        let mut splits = self.read(context)?.splits;
        let rows = splits.remove(0).rows;
        let Some(seed) = self.seed else { return Ok((rows, splits[0].rows.len())) };
        let (train, validation) = toolkit_data::split(rows, seed);
        Ok((train, validation.len()))
    }

    /// A further set that lacks the columns has no slices.
    fn slice_columns(&self, split: &HeldOutRows, is_judged: bool) -> Result<&[String]> {
        let columns = self.slices.as_deref().unwrap_or_default();
        let fault = |message: String, help| bad_input(format!("{}: {message}", self.slices_place), help);
        if split.rows.iter().any(|row| row.slices.len() < columns.len()) {
            let message = format!("the {} rows do not have all of the columns {columns:?}", split.name);
            let help = "`toolkit inspect FILE` lists a file's columns, under `left out`";
            return if is_judged { Err(fault(message, help)) } else { Ok(&[]) };
        }
        for (number, column) in columns.iter().enumerate() {
            let values = split.rows.iter().map(|row| &row.slices[number]).collect::<BTreeSet<_>>().len();
            if values > MOST_SLICES {
                let message = format!(
                    "`{column}` has {values} values in {}, and the limit is {MOST_SLICES}",
                    split.name
                );
                return Err(fault(
                    message,
                    "name a column that groups the rows, such as a source or a language",
                ));
            }
        }
        Ok(columns)
    }

    fn digests(&self, context: &Context) -> Result<BTreeMap<String, Digest>> {
        let mut digests = BTreeMap::new();
        for SplitFiles { name, files, .. } in &self.splits {
            for (number, file) in (1..).zip(files) {
                let name = if files.len() == 1 { name.clone() } else { format!("{name} {number}") };
                digests.extend(file.digest(context)?.map(|digest| (name, digest)));
            }
        }
        Ok(digests)
    }

    /// With a split for each of `self.splits`.
    fn read(&self, context: &Context) -> Result<Dataset> {
        let paths = |split: &SplitFiles| split.files.iter().map(|file| file.path(context)).collect();
        let mut dataset = self.reading.read(&self.splits.iter().map(paths).collect::<Result<Vec<_>>>()?)?;
        dataset.splits[0].set_aside_empty_texts();
        for (split, labelled) in self.splits.iter().zip(&dataset.splits) {
            if let Some(set_aside) = labelled.describe_set_aside() {
                self.warn(&split.name, set_aside);
            }
        }
        Ok(dataset)
    }

    fn warn(&self, split: &str, what: String) {
        log::warn(format_args!("prepare {}: {split}: {what}", self.name));
    }

    /// `known` are the labels or fields of training, in order.
    fn describe(&self, split: &str, summary: &Summary, known: &[&str], noun: &str) {
        log::info(format_args!("prepare {}: {split} has {summary}", self.name));
        for warning in summary.warnings(known, split == "train", noun) {
            self.warn(split, warning);
        }
        // The count of tokens is not known yet, but a word takes at least one.
        let words = summary.most_words;
        for (model, tokens) in self.max_lengths.iter().filter(|(_, tokens)| words > *tokens) {
            let reads = format!("`{model}` reads {tokens} tokens at a time");
            self.warn(split, format!("the longest text has {words} words; {reads}, so texts may be cut"));
        }
    }
}

/// `file` is the training file's name.
fn check_learnable(file: &str, known: &[&str], one_label: bool, validation: &[Row]) -> Result<()> {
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
        let Dataset { splits: mut read, columns, files } = self.read(context)?;
        let rows_read = read.iter().map(|split| split.rows.len() + split.set_aside.len()).sum();
        let mut set_aside = BTreeMap::new();
        for (split, labelled) in self.splits.iter().zip(&mut read) {
            set_aside.insert(split.name.clone(), std::mem::take(&mut labelled.set_aside));
        }
        let noun = read[0].noun();
        let mut train = read.remove(0).rows;
        // Validation comes first.
        let mut held_out = Vec::new();
        if let Some(seed) = self.seed {
            let (kept, rows) = toolkit_data::split(train, seed);
            train = kept;
            held_out.push(HeldOutRows { name: HeldOut::Validation.name(), output: VALIDATION, noun, rows });
        }
        for (split, labelled) in self.splits[1..].iter().zip(read) {
            held_out.push(HeldOutRows {
                name: &split.name,
                output: &split.output,
                noun: labelled.noun(),
                rows: labelled.rows,
            });
        }
        let validation = &held_out[0].rows;
        let schema = Schema::learn(&train);
        let known = schema.names();
        let one_label = train.iter().all(|row| matches!(row.answer, Answer::Label(_)));
        check_learnable(&files[0].name, &known, one_label, validation)?;

        let mut splits = BTreeMap::from([("train".to_owned(), Summary::of(&train, &[]))]);
        self.describe("train", &splits["train"], &known, noun);
        let judged = held_out.iter().find(|split| split.output == TEST).unwrap_or(&held_out[0]);
        let spare_validation =
            self.seed.is_some() && judged.output == TEST && validation.len() < ENOUGH_VALIDATION;
        // A model goes on to train on spare rows, so the baseline and the overlap count them too.
        let all_rows = if spare_validation { [train.as_slice(), validation].concat() } else { Vec::new() };
        let sets: Vec<&[Row]> = held_out.iter().map(|split| split.rows.as_slice()).collect();
        let mut baselines = baseline::predict(&train, if spare_validation { &sets[..1] } else { &sets });
        if spare_validation {
            baselines.extend(baseline::predict(&all_rows, &sets[1..]));
        }
        for (split, baseline) in held_out.iter().zip(baselines) {
            let HeldOutRows { name, output, noun, rows } = split;
            let trained = if spare_validation && *output != VALIDATION { &all_rows } else { &train };
            let mut earlier = vec![("train", trained.as_slice())];
            if *output == TEST && !spare_validation {
                earlier.push(("validation", validation));
            }
            let summary = Summary::of(rows, &earlier);
            self.describe(name, &summary, &known, noun);
            let overlap = &summary.overlap_lines["train"];
            let mut gold = Gold::new(rows.clone(), trained, overlap.len());
            let score = *gold.baseline.insert(main_score(rows, &baseline));
            log::info(format_args!(
                "prepare {}: {name}: a linear model on n-grams scores {score:.4}",
                self.name
            ));
            let is_judged = *output == judged.output;
            if is_judged || *output != VALIDATION {
                gold.slice(self.slice_columns(split, is_judged)?, trained, Some(&baseline), overlap);
            }
            write_compact(&job.folder.join(output), &gold)?;
            splits.insert((*name).into(), summary);
        }
        write_compact(&job.folder.join(TRAIN), &train)?;
        let report = Report {
            columns,
            one_label,
            offsets: has_offsets(&judged.rows),
            spare_validation,
            files: self.digests(context)?,
            rows_read,
            set_aside,
            splits,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
