//! `prepare`: a task's files to typed rows in three splits, and a report of what they hold.

mod advice;
mod labels;
mod splits;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_data::{Summary, limits};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::head::interface::Reading;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::row::{Answer, Row, SetAside};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::{Gold, main_score};
use toolkit_store::{atomic, log};
use toolkit_train::baseline;
use toolkit_train::few_shot::names::Descriptions;
use toolkit_train::training::ENOUGH_VALIDATION;

use self::advice::PlannedModel;
pub use self::splits::{HeldOut, SETS, TEST, TRAIN, TaskFiles, TaskRows, VALIDATION, set_file};
use self::splits::{ModelLabelled, Part, Splits};
use crate::pipeline::{Context, Inputs, Job, Phase, Step, StepId};
use crate::recipe::Recipe;

const VERSION: u32 = 7;
/// Of one column.
const MOST_SLICES: usize = 200;
pub const THRESHOLD: &str = "threshold.json";
pub const REPORT: &str = "report.json";

#[derive(Serialize)]
pub struct Prepare {
    #[serde(flatten)]
    files: TaskFiles,
    slices: Option<Vec<String>>,
    /// Only for a message.
    #[serde(skip)]
    slices_place: String,
    /// Only for a warning: the models that may cut a text, and their `max_length`.
    #[serde(skip)]
    max_lengths: Vec<(String, usize)>,
    /// Only for advice.
    #[serde(skip)]
    models: Vec<PlannedModel>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub columns: Columns,
    pub one_label: bool,
    /// Whether the rows that gates are judged on say where their values stand.
    pub offsets: bool,
    /// Whether the validation rows are training rows that no gate reads, and too few to choose an epoch by.
    pub spare_validation: bool,
    /// Whether the labels' names stand in for validation rows, since there are none.
    pub validates_on_names: bool,
    /// The validation rows that are kept apart for `abstain.accuracy`.
    pub threshold_rows: usize,
    pub descriptions: Descriptions,
    pub model_labelled: ModelLabelled,
    pub files: BTreeMap<String, Digest>,
    /// Rows in all the files: those of the splits, and those set aside.
    pub rows_read: usize,
    /// By split. A held-out row is set aside only if it has no answer.
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    pub splits: BTreeMap<String, Summary>,
}

impl Report {
    /// The step's files of held-out rows, but for [`THRESHOLD`].
    pub fn held_out_files(&self) -> Vec<String> {
        let file = |split: &String| match split.as_str() {
            "train" => None,
            "validation" => Some(VALIDATION.into()),
            "test" => Some(TEST.into()),
            set => Some(set_file(set)),
        };
        self.splits.keys().filter_map(file).collect()
    }
}

impl Prepare {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let mut max_lengths = Vec::new();
        for (model_name, model) in recipe.models.iter().filter(|(_, model)| model.task == name) {
            // Tags are read in windows, which cover the whole text.
            let is_joint = recipe.tasks[name].kind == Kind::Joint;
            if !is_joint && model.head.is_none_or(|head| head.reads() != Reads::EachToken) {
                max_lengths.push((model_name.clone(), model.max_length.unwrap_or(Reading::USUAL_LENGTH)));
            }
        }
        Self {
            files: TaskFiles::new(recipe, name),
            slices: recipe.tasks[name].slices.clone(),
            slices_place: recipe.source.place(&["tasks", name, "slices"]),
            max_lengths,
            models: PlannedModel::all_of(recipe, name),
        }
    }

    /// With the number of validation rows. Nothing is written.
    pub fn training_rows(&self, context: &Context) -> Result<(Vec<Row>, usize)> {
        let TaskRows { train, held_out, .. } = self.files.split(context)?.rows;
        Ok((train.rows, held_out[0].rows.len()))
    }

    /// A further set that lacks the columns has no slices.
    fn slice_columns(&self, split: &Part, is_judged: bool) -> Result<&[String]> {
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

    fn advise(&self, context: &Context, train: &[Row], schema: &Schema, columns: &Columns) {
        let id = self.id();
        for rule in schema.rules().iter().filter(|rule| rule.is_chosen()) {
            let count = rule.choices.len();
            log::info(format_args!(
                "{id}: `{}` is not copied, but chosen from its {count} values",
                rule.name
            ));
        }
        let missing_types = advice::on_missing_types(train, schema, &columns.types);
        for warning in missing_types.into_iter().chain(advice::on_unreadable_values(train, &columns.types)) {
            self.files.warn("train", warning);
        }
        if let Some(advice) = advice::on_generating(context, &self.models, train, schema) {
            log::info(format_args!("{id}: advice: {advice}"));
        }
    }

    /// `known` are the labels or fields of training.
    fn describe(&self, split: &str, summary: &Summary, known: &[&str], noun: &str) {
        log::info(format_args!("prepare {}: {split} has {summary}", self.files.name));
        for warning in summary.warnings(known, split == "train", noun) {
            self.files.warn(split, warning);
        }
        // The count of tokens is not known yet, but a word takes at least one.
        let words = summary.most_words;
        for (model, tokens) in self.max_lengths.iter().filter(|(_, tokens)| words > *tokens) {
            let reads = format!("`{model}` reads {tokens} tokens at a time");
            self.files
                .warn(split, format!("the longest text has {words} words; {reads}, so texts may be cut"));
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
        let help = "add rows, list the task's `labels`, name a `validation` file, or check that `label` is the right column";
        return Err(bad_input(message, help));
    }
    Ok(())
}

/// Whether every value that is copied says where it stands in its text.
fn has_offsets(rows: &[Row], schema: &Schema) -> bool {
    let mut fields = rows.iter().filter_map(|row| row.answer.fields()).flatten();
    schema.kind() != Kind::Classify
        && fields.all(|field| !field.starts.is_empty() || schema.is_chosen(&field.name))
}

fn write_compact(path: &Path, value: &impl Serialize) -> Result<()> {
    atomic::write_with(path, |file| Ok(serde_json::to_writer(file, value)?))
}

impl Step for Prepare {
    fn id(&self) -> StepId {
        Phase::Prepare.of(&self.files.name)
    }

    fn needs(&self) -> Vec<StepId> {
        Vec::new()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let mut inputs = Inputs::new(VERSION, self);
        for (split, digest) in self.files.digests(context)? {
            inputs = inputs.with(&format!("the {split} file"), digest);
        }
        Ok(inputs)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let Splits { rows, threshold, validates_on_names } = self.files.split(context)?;
        let TaskRows { train, held_out, columns, source, rows_read, set_aside, model_labelled } = rows;
        let Part { rows: train, noun, .. } = train;
        let validation = &held_out[0].rows;
        let schema = Schema::learn_typed(&train, &columns.types.fields);
        let known = schema.names();
        let one_label = train.iter().all(|row| matches!(row.answer, Answer::Label(_)));
        check_learnable(&source, &known, one_label, validation)?;
        self.advise(context, &train, &schema, &columns);

        let judged = held_out.iter().find(|split| split.output == TEST).unwrap_or(&held_out[0]);
        let spare_validation = self.files.seed.is_some()
            && judged.output == TEST
            && validation.len() < ENOUGH_VALIDATION
            && !validates_on_names;
        // A model goes on to train on spare rows, so the baseline and the overlap count them too.
        let all_rows = if spare_validation { [train.as_slice(), validation].concat() } else { Vec::new() };
        let mut splits = BTreeMap::from([("train".to_owned(), Summary::of(&train, &[]))]);
        if !validates_on_names {
            self.describe("train", &splits["train"], &known, noun);
        }
        let sets: Vec<&[Row]> = held_out.iter().map(|split| split.rows.as_slice()).collect();
        let mut baselines = baseline::predict(&train, if spare_validation { &sets[..1] } else { &sets });
        if spare_validation {
            baselines.extend(baseline::predict(&all_rows, &sets[1..]));
        }
        for (split, baseline) in held_out.iter().zip(baselines) {
            let Part { name, output, noun, rows } = split;
            let is_names = validates_on_names && output == VALIDATION;
            let trained = if spare_validation && *output != VALIDATION { &all_rows } else { &train };
            let mut earlier = vec![("train", trained.as_slice())];
            if *output == TEST && !spare_validation {
                earlier.push(("validation", validation));
            }
            let summary = Summary::of(rows, &earlier);
            let overlap = &summary.overlap_lines["train"];
            let mut gold = Gold::new(rows.clone(), trained, overlap.len());
            if !is_names {
                self.describe(name, &summary, &known, noun);
                let score = *gold.baseline.insert(main_score(rows, &baseline));
                log::info(format_args!("{}: {name}: a linear model on n-grams scores {score:.4}", self.id()));
            }
            let is_judged = *output == judged.output;
            if is_judged || *output != VALIDATION {
                gold.slice(self.slice_columns(split, is_judged)?, trained, Some(&baseline), overlap);
            }
            write_compact(&job.folder.join(output), &gold)?;
            splits.insert(name.clone(), summary);
        }
        write_compact(&job.folder.join(TRAIN), &train)?;
        if !threshold.is_empty() {
            let count = threshold.len();
            log::info(format_args!(
                "{}: {count} more validation rows are kept for `abstain.accuracy` alone",
                self.id()
            ));
            write_compact(&job.folder.join(THRESHOLD), &threshold)?;
        }
        let report = Report {
            columns,
            one_label,
            offsets: has_offsets(&judged.rows, &schema),
            spare_validation,
            validates_on_names,
            threshold_rows: threshold.len(),
            descriptions: self
                .files
                .labels
                .as_ref()
                .map(|labels| labels.descriptions.clone())
                .unwrap_or_default(),
            model_labelled,
            files: self.files.digests(context)?,
            rows_read,
            set_aside,
            splits,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
