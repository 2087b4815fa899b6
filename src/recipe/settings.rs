//! The recipe's keys, their types and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use strum::Display;
use toolkit_data::{ColumnNames, FileFormat, ReadOptions};
use toolkit_runtime::choices::{Decoding, Export, LongTexts, PromptChoice};
use toolkit_runtime::columns::{Kind, Offsets};
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::head::HeadKind;
use toolkit_runtime::head::interface::Reading;
use toolkit_runtime::text::clean::Clean;
use toolkit_runtime::typed::FieldType;
use toolkit_train::few_shot::names::Descriptions;
use toolkit_train::options::{PoolingChoice, TrainSettings, Vocabulary};

use super::abstain::Abstain;
use super::gates::{Gates, WrittenGates, known_gates, known_gates_by_name};

/// Tasks (data and gates) and models (a base, how to train it, and its exports).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub version: Option<i64>,
    #[serde(default)]
    pub tasks: BTreeMap<String, TaskSettings>,
    #[serde(default)]
    pub models: BTreeMap<String, ModelSettings>,
    #[serde(default)]
    pub measure: MeasureSettings,
    /// What each phase's jobs ask Slurm for, with `all` for every phase.
    #[serde(default)]
    pub slurm: BTreeMap<SlurmScope, Resources>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskSettings {
    pub kind: Kind,
    /// Labelled rows. With `labels`, it may be left out.
    pub train: Option<Files>,
    /// The labels, or an extractor's fields: a list of names, or a table of names and descriptions.
    pub labels: Option<Names>,
    /// Texts without answers, which are used where they help.
    pub unlabelled: Option<Files>,
    /// Makes every choice. By default a stratified tenth of `train`.
    pub validation: Option<Files>,
    /// Gates are judged on it.
    pub test: Option<Files>,
    /// The column that holds the text, or several. A classifier reads two as a pair.
    pub text: Option<ColumnNames>,
    /// How the text is made of columns, each named in braces.
    pub template: Option<String>,
    /// The column that holds the answer, or several that each say whether one label applies.
    pub label: Option<ColumnNames>,
    /// Columns that each hold one field, as in a spreadsheet.
    pub fields: Option<Names>,
    /// In a joint task, the column of the spans.
    pub spans: Option<String>,
    /// What each field is: a type, whose values are given in standard form, or a list of choices.
    #[serde(default)]
    pub types: BTreeMap<String, FieldType>,
    /// How the texts write numbers and dates, such as "en-GB".
    pub locale: Option<String>,
    /// What parts several labels in one cell, or `none`.
    pub label_separator: Option<String>,
    /// The names of tags that are given as numbers, or of the places in a list of 0 and 1.
    pub tags: Option<Vec<String>>,
    /// What spans' offsets count.
    pub offsets: Option<Offsets>,
    /// The files' form, where their content misleads.
    pub form: Option<FileFormat>,
    pub encoding: Option<String>,
    /// What parts a table's cells.
    pub separator: Option<char>,
    /// Whether a table's cells can be quoted.
    pub quotes: Option<bool>,
    /// Whether a table starts with its columns' names. Without, they are 1, 2 and so on.
    pub header: Option<bool>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// Seeds the validation split.
    #[serde(default)]
    pub seed: u64,
    #[serde(default, deserialize_with = "known_gates")]
    #[schemars(with = "WrittenGates")]
    pub gates: Gates,
    /// Further sets that each artifact is scored on, such as a safety or regression suite.
    #[serde(default)]
    pub sets: BTreeMap<String, SetSettings>,
    /// Columns for each of whose values every score is given apart.
    pub slices: Option<Vec<String>>,
    /// By a column of `slices`, for each of its values, or by `COLUMN=VALUE`.
    #[serde(default, deserialize_with = "known_gates_by_name")]
    #[schemars(with = "BTreeMap<String, WrittenGates>")]
    pub slice_gates: BTreeMap<String, Gates>,
    /// Keeps texts and answers out of the evidence.
    #[serde(default)]
    pub private: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSettings {
    pub file: Files,
    #[serde(default, deserialize_with = "known_gates")]
    #[schemars(with = "WrittenGates")]
    pub gates: Gates,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path, or a list of paths")]
pub enum Files {
    One(PathBuf),
    Several(Vec<PathBuf>),
}

impl Files {
    pub fn paths(&self) -> &[PathBuf] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of names in quotes, or a table of names and descriptions")]
pub enum Names {
    Listed(Vec<String>),
    Described(BTreeMap<String, String>),
}

impl Names {
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Listed(names) => names.clone(),
            Self::Described(descriptions) => descriptions.keys().cloned().collect(),
        }
    }
}

impl TaskSettings {
    /// Of each of `labels`, or of `fields` where that is a table. A joint task may have both.
    pub fn descriptions(&self) -> Option<Descriptions> {
        let mut all = match &self.labels {
            Some(Names::Listed(names)) => {
                Some(names.iter().map(|name| (name.clone(), String::new())).collect())
            }
            Some(Names::Described(descriptions)) => Some(descriptions.clone()),
            None => None,
        };
        if let Some(Names::Described(fields)) = &self.fields
            && (all.is_none() || self.kind == Kind::Joint)
        {
            all.get_or_insert_default().extend(fields.clone());
        }
        all
    }

    pub fn read_options(&self) -> ReadOptions {
        ReadOptions {
            kind: Some(self.kind),
            text: self.text.clone(),
            template: self.template.clone(),
            label: self.label.clone(),
            fields: self.fields.as_ref().map(Names::names),
            spans: self.spans.clone(),
            types: self.types.clone(),
            locale: self.locale.clone(),
            label_separator: self.label_separator.clone(),
            tags: self.tags.clone(),
            offsets: self.offsets,
            form: self.form,
            encoding: self.encoding.clone(),
            separator: self.separator,
            quotes: self.quotes,
            header: self.header,
            sheet: self.sheet.clone(),
            slices: self.slices.clone().unwrap_or_default(),
            ..ReadOptions::default()
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub task: String,
    pub base: String,
    pub layers: Option<Layers>,
    /// Validation score that `layers = "auto"` may give up. Without it, a size gate asks for the most accurate that fits.
    pub tolerance: Option<f64>,
    pub head: Option<HeadKind>,
    /// What a new label head on an encoder reads. By default, what the base was pretrained to give.
    pub pooling: Option<PoolingChoice>,
    #[serde(default = "both_formats")]
    pub formats: Vec<PromptChoice>,
    pub vocabulary: Option<Vocabulary>,
    /// Common tokens kept beside those that the training rows use.
    pub vocabulary_budget: Option<usize>,
    /// ISO 639-1 codes of languages whose tokens are kept, beside those of the training rows' own.
    pub languages: Option<Vec<String>>,
    /// Tokens of a text that the model reads.
    #[serde(serialize_with = "or_usual_length")]
    pub max_length: Option<usize>,
    /// What a classifier reads of a longer text.
    pub long_texts: Option<LongTexts>,
    /// What a classifier takes out of each text.
    pub clean: Option<Vec<Clean>>,
    #[serde(default = "constrained")]
    pub decoding: Decoding,
    /// When no label or value is given.
    pub abstain: Option<Abstain>,
    /// New names for a trained checkpoint's labels.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Another model of the recipe, to learn from.
    pub teacher: Option<String>,
    /// Texts for the teacher to answer.
    pub unlabelled: Option<PathBuf>,
    /// Values to try. Each combination becomes a model of its own.
    #[serde(default, skip_serializing)]
    #[expect(dead_code, reason = "it is expanded before the keys are read, and stands here for the schema")]
    pub matrix: BTreeMap<String, Vec<serde_json::Value>>,
    /// In a sweep, the name without the seed.
    #[serde(skip)]
    pub seed_group: Option<String>,
    #[serde(default = "usual_exports")]
    pub exports: Vec<Export>,
    #[serde(default)]
    pub export: BTreeMap<Export, ExportSettings>,
    #[serde(default)]
    pub train: TrainSettings,
    #[serde(default, deserialize_with = "known_gates")]
    #[schemars(with = "WrittenGates")]
    pub gates: Gates,
}

fn both_formats() -> Vec<PromptChoice> {
    vec![PromptChoice::Raw, PromptChoice::Chat]
}

fn usual_exports() -> Vec<Export> {
    vec![Export::OnnxInt8, Export::GgufQ8]
}

fn constrained() -> Decoding {
    Decoding::Constrained
}

/// Stored digests of settings hold this number for a length that is not given.
fn or_usual_length<S: Serializer>(length: &Option<usize>, serializer: S) -> Result<S::Ok, S::Error> {
    length.unwrap_or(Reading::USUAL_LENGTH).serialize(serializer)
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a count of layers, a list such as [0, 16, 17], or \"auto\"")]
pub enum Layers {
    Count(usize),
    Chosen(Vec<usize>),
    Search(Auto),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Auto {
    Auto,
}

impl ModelSettings {
    pub fn searches(&self) -> bool {
        matches!(self.layers, Some(Layers::Search(_)))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExportSettings {
    pub reduce_range: Option<bool>,
    /// What `validate` and `calibrate` judge it in, and `predict` and `serve` run it in.
    pub runtime: Option<Runtime>,
    pub lane: Option<Lane>,
    #[serde(deserialize_with = "known_gates")]
    #[schemars(with = "WrittenGates")]
    pub gates: Gates,
}

/// Whether drift from the trained model gates an export, or only advises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Lane {
    Quality,
    Performance,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MeasureSettings {
    pub requests: usize,
    pub warmup: usize,
    /// The longest that a worker may take over one request.
    pub timeout_seconds: f64,
    /// Numbers of clients to measure load at. By default load is measured only if a gate reads it.
    pub concurrency: Option<Vec<usize>>,
    /// The latency p95 within which `throughput_in_budget` is measured.
    pub latency_budget_ms: f64,
}

impl MeasureSettings {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout_seconds)
    }
}

impl Default for MeasureSettings {
    fn default() -> Self {
        Self { requests: 200, warmup: 5, timeout_seconds: 120.0, concurrency: None, latency_budget_ms: 50.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SlurmScope {
    All,
    Train,
    Evaluate,
    Export,
    Validate,
    Calibrate,
    Stage,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resources {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    /// Features that the node must have, which name its kind.
    pub constraint: Option<String>,
    pub cpus: Option<u16>,
    pub gpus: Option<u16>,
    /// As Slurm spells them, such as "16G" and "2:00:00".
    pub memory: Option<String>,
    pub time: Option<String>,
}
