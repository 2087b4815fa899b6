//! What a recipe says of a model and its training, and the error for a setting that cannot be used.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;
use toolkit_runtime::choices::PromptChoice;
use toolkit_runtime::head::HeadKind;
use toolkit_runtime::head::interface::Reading;
use toolkit_runtime::typed::FieldType;

use crate::student::shape::Shape;

/// The keys of a model's table that decide what is trained. What is absent follows from the base.
#[derive(Clone, Default, Serialize)]
pub struct ModelOptions {
    pub head: Option<HeadKind>,
    pub pooling: Option<PoolingChoice>,
    /// Whether the result must give the same logits in Transformers' own classifier, as a `safetensors` export must.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub for_transformers: bool,
    /// New names for a trained checkpoint's labels.
    pub labels: BTreeMap<String, String>,
    /// The task's, which say what is copied and what is chosen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, FieldType>,
    pub formats: Vec<PromptChoice>,
    pub vocabulary: Option<Vocabulary>,
    pub vocabulary_budget: Option<usize>,
    pub languages: Option<Vec<String>>,
    #[serde(flatten)]
    pub reading: Reading,
    /// In a search, the size that the vocabulary is cut to, even if the rows' rarest tokens have to go.
    pub most_tokens: Option<usize>,
    /// In a search, what the base is made into.
    pub student: Option<Shape>,
    pub train: TrainSettings,
}

impl ModelOptions {
    pub fn trains(&self) -> bool {
        self.train.epochs != Some(0)
    }
}

/// A setting that does not fit the base or the rows. Whoever read the recipe adds its file and line.
#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", keys.join("."))]
pub struct BadSetting {
    /// Its path within the model's table.
    pub keys: Vec<String>,
    pub message: String,
    pub help: String,
}

pub fn bad_setting(keys: &[&str], message: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    let keys = keys.iter().map(|key| (*key).to_owned()).collect();
    BadSetting { keys, message: message.into(), help: help.into() }.into()
}

/// What is absent follows from the data and the model; see `train::Settings`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TrainSettings {
    pub epochs: Option<usize>,
    /// The most steps, which may end training within an epoch.
    pub steps: Option<usize>,
    /// A time budget. The length, the depth and the epochs are chosen to fit it.
    pub minutes: Option<f64>,
    /// Training stops early after this many epochs in which validation has not improved. At 0 it never does.
    pub patience: Option<usize>,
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
    /// Chance that a row's rare words are cut into the fragments that unseen words take in a trimmed vocabulary.
    pub fragments: Option<f64>,
    /// Share of a spans head's rows that are joined end to end, as they would stand in a longer text.
    pub join_rows: Option<f64>,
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
            steps: None,
            minutes: None,
            patience: None,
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
            fragments: None,
            join_rows: None,
            freeze: 0,
            lora: None,
            seed: 0,
            device: DeviceChoice::Auto,
            precision: Precision::Auto,
            checkpoint_seconds: 120.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vocabulary {
    Trim,
    Full,
}

/// Which of an encoder's states a new label head reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PoolingChoice {
    /// The first token's.
    First,
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Precision {
    Auto,
    F32,
    Bf16,
    F16,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected \"balanced\", or a table of labels and weights")]
pub enum ClassWeights {
    Balanced(Balanced),
    Given(BTreeMap<String, f64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Balanced {
    Balanced,
}
