//! What `train` records of itself, for the evidence.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolkit_train::few_shot::Findings;
use toolkit_train::options::Precision;
use toolkit_train::plan::Plan;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub device: String,
    pub precision: Precision,
    pub settings: Value,
    /// What was chosen to fit `minutes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Plan>,
    /// The staged version that it started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continued_from: Option<String>,
    pub teacher: Option<String>,
    pub parameters: usize,
    pub vocabulary: usize,
    pub rows_used: usize,
    pub rows_set_aside: usize,
    /// Whether the validation rows joined training.
    pub trained_on_validation: bool,
    /// Rows that were too long to be read whole.
    pub rows_cut: usize,
    pub unlabelled_used: usize,
    /// What cross-validation found, where the rows were few.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub few_shot: Option<Findings>,
    pub steps: usize,
    pub validation_scores: Vec<f64>,
    pub best_epoch: Option<usize>,
    /// The saved model's score, the last before the validation rows were trained on, or cross-validation's.
    pub validation: f64,
}
