//! The recipe's keys, their types and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::data::Kind;
use crate::data::{Form, Offsets, Reading, words};

words!(Head { Generate = "generate", Label = "label", Spans = "spans" });
words!(
    /// Whether drift from the trained model gates an export, or only advises.
    Lane { Quality = "quality", Performance = "performance" }
);
words!(Auto { Auto = "auto" });
words!(Balanced { Balanced = "balanced" });
words!(Precision { Auto = "auto", F32 = "f32", Bf16 = "bf16", F16 = "f16" });
words!(
    /// How a text is put to the model.
    Format { Raw = "raw", Chat = "chat" }
);
words!(Vocabulary { Trim = "trim", Full = "full" });
words!(Decoding { Constrained = "constrained", Free = "free" });
words!(DeviceChoice { Auto = "auto", Cpu = "cpu", Gpu = "gpu" });
words!(Export {
    OnnxInt8 = "onnx-int8",
    OnnxF32 = "onnx-f32",
    GgufQ8 = "gguf-q8_0",
    GgufF16 = "gguf-f16",
    GgufBf16 = "gguf-bf16",
    GgufQ4 = "gguf-q4_k_m",
    Safetensors = "safetensors"
});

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
    pub train: Files,
    /// Makes every choice. By default a stratified tenth of `train`.
    pub validation: Option<Files>,
    /// Gates are judged on it.
    pub test: Option<Files>,
    /// The column that holds the text.
    pub text: Option<String>,
    /// The column that holds the answer.
    pub label: Option<String>,
    /// Columns that each hold one field, as in a spreadsheet.
    pub fields: Option<Vec<String>>,
    /// What parts several labels in one cell.
    pub label_separator: Option<String>,
    /// The names of tags that are given as numbers.
    pub tags: Option<Vec<String>>,
    /// What spans' offsets count.
    pub offsets: Option<Offsets>,
    /// The files' form, where their content misleads.
    pub form: Option<Form>,
    pub encoding: Option<String>,
    /// What parts a table's cells.
    pub separator: Option<char>,
    /// Whether a table's cells can be quoted.
    pub quotes: Option<bool>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// Seeds the validation split.
    #[serde(default)]
    pub seed: u64,
    #[serde(default)]
    pub gates: Gates,
    /// Further sets that each artifact is scored on, such as a safety or regression suite.
    #[serde(default)]
    pub sets: BTreeMap<String, SetSettings>,
    /// Keeps texts and answers out of the evidence.
    #[serde(default)]
    pub private: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetSettings {
    pub file: Files,
    #[serde(default)]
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

impl TaskSettings {
    pub fn reading(&self) -> Reading {
        let Self {
            kind,
            text,
            label,
            fields,
            label_separator,
            tags,
            offsets,
            form,
            encoding,
            separator,
            quotes,
            sheet,
            ..
        } = self.clone();
        Reading {
            kind: Some(kind),
            text,
            label,
            fields,
            label_separator,
            tags,
            offsets,
            form,
            encoding,
            separator,
            quotes,
            sheet,
            trained: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelSettings {
    pub task: String,
    pub base: String,
    pub layers: Option<Layers>,
    /// Validation score that `layers = "auto"` may give up.
    pub tolerance: Option<f64>,
    pub head: Option<Head>,
    #[serde(default = "both_formats")]
    pub formats: Vec<Format>,
    pub vocabulary: Option<Vocabulary>,
    /// Common tokens kept beside those that the training rows use.
    pub vocabulary_budget: Option<usize>,
    /// Tokens of a text that the model reads.
    #[serde(default = "number::<512>")]
    pub max_length: usize,
    #[serde(default = "constrained")]
    pub decoding: Decoding,
    /// The score below which no label is given.
    pub abstain: Option<f64>,
    /// New names for a trained checkpoint's labels.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Another model of the recipe, to learn from.
    pub teacher: Option<String>,
    /// Texts for the teacher to answer.
    pub unlabelled: Option<PathBuf>,
    /// In a search, the model whose trained weights stand in for the base.
    #[serde(skip)]
    pub parent: Option<String>,
    /// In a search, whether half of the parent's MLP neurons are left out.
    #[serde(skip)]
    pub halved: bool,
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
    #[serde(default)]
    pub gates: Gates,
}

fn both_formats() -> Vec<Format> {
    vec![Format::Raw, Format::Chat]
}

fn usual_exports() -> Vec<Export> {
    vec![Export::OnnxInt8, Export::GgufQ8]
}

fn constrained() -> Decoding {
    Decoding::Constrained
}

fn number<const N: usize>() -> usize {
    N
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a count of layers, a list such as [0, 16, 17], or \"auto\"")]
pub enum Layers {
    Count(usize),
    Chosen(Vec<usize>),
    Search(Auto),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"balanced\", or a table of labels and weights")]
pub enum ClassWeights {
    Balanced(Balanced),
    Given(BTreeMap<String, f64>),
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
    pub lane: Option<Lane>,
    pub gates: Gates,
}

/// What is absent follows from the data and the model; see `train::Settings`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSettings {
    pub epochs: Option<usize>,
    pub learning_rate: Option<f64>,
    /// The token table's learning rate, as a share of `learning_rate`.
    pub embedding_rate: Option<f64>,
    pub batch_size: Option<usize>,
    /// Tokens in one forward and backward pass. A larger batch takes several, with the same result.
    pub micro_batch: Option<usize>,
    pub weight_decay: f64,
    /// Share of the steps over which the learning rate rises.
    pub warmup: f64,
    /// Largest norm of all gradients together.
    pub clip: f64,
    pub dropout: Option<f64>,
    pub label_smoothing: Option<f64>,
    pub class_weights: Option<ClassWeights>,
    /// Chance that a copied value is exchanged for another in a training row.
    pub swap_values: Option<f64>,
    /// How many of the first layers are left as they are.
    pub freeze: usize,
    /// The rank of the adapters that are trained in place of the layers.
    pub lora: Option<usize>,
    pub seed: u64,
    pub device: DeviceChoice,
    /// The type that a GPU multiplies in.
    pub precision: Precision,
    /// Left out of keys and evidence: it changes no result.
    #[serde(skip_serializing)]
    pub checkpoint_seconds: f64,
}

impl Default for TrainSettings {
    fn default() -> Self {
        Self {
            epochs: None,
            learning_rate: None,
            embedding_rate: None,
            batch_size: None,
            micro_batch: None,
            weight_decay: 0.01,
            warmup: 0.06,
            clip: 1.0,
            dropout: None,
            label_smoothing: None,
            class_weights: None,
            swap_values: None,
            freeze: 0,
            lora: None,
            seed: 0,
            device: DeviceChoice::Auto,
            precision: Precision::Auto,
            checkpoint_seconds: 120.0,
        }
    }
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

impl Default for MeasureSettings {
    fn default() -> Self {
        Self { requests: 200, warmup: 5, timeout_seconds: 120.0, concurrency: None, latency_budget_ms: 50.0 }
    }
}

words!(SlurmScope {
    All = "all", Train = "train", Evaluate = "evaluate", Export = "export", Validate = "validate", Calibrate = "calibrate", Stage = "stage"
});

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

pub type Gates = BTreeMap<String, Limit>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a limit such as { min = 0.9 } or { max = 50 }")]
pub struct Limit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}
