//! The recipe's training settings, with what it leaves open filled in from the data and the model.

use serde::Serialize;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::{Loss, Reads};
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::schema::Schema;

use crate::options::{ClassWeights, TrainSettings};

#[derive(Clone, Serialize)]
pub struct Settings {
    pub epochs: usize,
    pub learning_rate: f64,
    pub embedding_rate: f64,
    pub batch_size: usize,
    pub micro_batch: usize,
    pub weight_decay: f64,
    pub warmup: f64,
    pub clip: f64,
    pub dropout: f64,
    pub label_smoothing: f64,
    pub class_weights: Option<ClassWeights>,
    pub swap_values: f64,
    pub freeze: usize,
    pub lora: Option<usize>,
    pub seed: u64,
    #[serde(skip)]
    pub checkpoint_seconds: f64,
}

impl Settings {
    pub fn new(given: &TrainSettings, arch: &Architecture, schema: &Schema, rows: usize) -> Self {
        let generates = arch.output.generates();
        let picks_one_label = arch.output.reads == Reads::Pooled && arch.output.loss == Loss::Softmax;
        let batch_size = given.batch_size.unwrap_or_else(|| default_batch_size(arch, rows));
        let steps_per_epoch = rows.div_ceil(batch_size).max(1);
        let epochs = default_steps(arch, schema).div_ceil(steps_per_epoch).clamp(3, 20);
        let learning_rate = default_learning_rate(given, arch, schema, batch_size);
        Self {
            epochs: given.epochs.unwrap_or(epochs),
            learning_rate: given.learning_rate.unwrap_or(learning_rate),
            embedding_rate: given
                .embedding_rate
                .unwrap_or_else(|| default_embedding_rate(given, arch, schema)),
            batch_size,
            micro_batch: given.micro_batch.unwrap_or_else(|| tokens_that_fit(arch)),
            weight_decay: given.weight_decay,
            warmup: given.warmup,
            clip: given.clip,
            dropout: given.dropout.unwrap_or(if arch.family.decoder { 0.0 } else { 0.1 }),
            label_smoothing: given.label_smoothing.unwrap_or(if picks_one_label { 0.1 } else { 0.0 }),
            class_weights: given.class_weights.clone(),
            swap_values: given.swap_values.unwrap_or(if generates { 0.6 } else { 0.2 }),
            freeze: given.freeze,
            lora: given.lora,
            seed: given.seed,
            checkpoint_seconds: given.checkpoint_seconds,
        }
    }

    /// A parameter's learning rate as a share of `learning_rate`. At 0 it is frozen, and gets no gradient.
    pub fn share(&self, arch: &Architecture, param: ParamId) -> f64 {
        match param.kind {
            // One vector has to set every twin token apart from its word.
            ParamKind::Opening => 5.0,
            ParamKind::LoraDown | ParamKind::LoraUp => 1.0,
            ParamKind::Weight | ParamKind::Bias => {
                if arch.is_table(param) {
                    return self.embedding_rate;
                }
                let in_head = arch.is_classifier(param) || param.module == Module::FinalNorm;
                let frozen = self.lora.is_some() || param.layer.unwrap_or(0) < self.freeze;
                if frozen && !in_head { 0.0 } else { 1.0 }
            }
        }
    }

    /// A straight rise over the warm-up, then a straight fall. No step has a rate of zero.
    pub fn rate_at(&self, step: usize, steps: usize) -> f64 {
        let warmup = (self.warmup * steps as f64).ceil() as usize;
        let share = if step < warmup {
            (step + 1) as f64 / warmup as f64
        } else {
            (steps - step) as f64 / (steps - warmup) as f64
        };
        self.learning_rate * share
    }
}

fn generates_fields(arch: &Architecture, schema: &Schema) -> bool {
    arch.output.generates() && matches!(schema, Schema::Fields { .. })
}

/// What counts is the number of steps, so a small set gets smaller batches and more epochs.
fn default_batch_size(arch: &Architecture, rows: usize) -> usize {
    let smallest = if arch.output.generates() { 8 } else { 16 };
    ((rows / 256 + 1).next_power_of_two() / 2).clamp(smallest, 32)
}

fn default_steps(arch: &Architecture, schema: &Schema) -> usize {
    if generates_fields(arch, schema) {
        // Each field has to be found and copied in a way of its own, and a cut decoder learns that slowly.
        (100 * schema.names().len()).max(1000)
    } else if arch.output.generates() {
        1000
    } else {
        1400
    }
}

/// Wider and deeper models, and smaller batches, need smaller steps. The constants were set on SmolLM2-135M and
/// MiniLM-L6, with batches of 32.
fn default_learning_rate(
    given: &TrainSettings,
    arch: &Architecture,
    schema: &Schema,
    batch_size: usize,
) -> f64 {
    let width = arch.hidden_size as f64;
    let depth = arch.layers.len() as f64;
    let for_model = if arch.family.decoder {
        let reference = if generates_fields(arch, schema) { 1.4e-3 } else { 6e-4 };
        reference * (576.0 / width) * (2.0 / depth).sqrt()
    } else {
        3e-4 * (384.0 / width).powi(2) * (6.0 / depth).sqrt()
    };
    let for_lora = if given.lora.is_some() { 5.0 } else { 1.0 };
    let rate = (for_model * (batch_size as f64 / 32.0).sqrt() * for_lora).min(1e-3);
    (rate * 1e6).round().max(1.0) / 1e6
}

fn default_embedding_rate(given: &TrainSettings, arch: &Architecture, schema: &Schema) -> f64 {
    let partly_frozen = given.freeze > 0 || given.lora.is_some();
    // A generator's new tokens have to be learned, whatever else is left as it is.
    if partly_frozen && !arch.output.generates() {
        0.0
    } else if generates_fields(arch, schema) {
        2.0
    } else {
        1.0
    }
}

/// How many tokens' activations, kept for the backward pass, take 1.5 GiB.
fn tokens_that_fit(arch: &Architecture) -> usize {
    let outputs = |module: Module| arch.shape(module.of(0))[0];
    let layer = 8 * arch.hidden_size + outputs(Module::Qkv) + outputs(Module::Up) + arch.intermediate_size;
    let bytes_a_token = 4 * (layer * arch.layers.len() + arch.classes());
    ((3 << 29) / bytes_a_token).clamp(64, 8192)
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::output::Output;
    use toolkit_runtime::model::trained::Model;

    use super::*;

    fn labels() -> Vec<String> {
        vec!["a".into(), "b".into()]
    }

    #[test]
    fn the_rate_rises_and_then_falls_and_few_rows_get_more_epochs() {
        let arch = Model::sample("llama", Output::next_token(), true).architecture;
        let given = TrainSettings { learning_rate: Some(4.0), warmup: 0.3, ..TrainSettings::default() };
        let schema = Schema::Label { labels: labels() };
        let few = Settings::new(&given, &arch, &schema, 500);
        let many = Settings::new(&given, &arch, &schema, 15_000);
        let rates: Vec<f64> = (0..6).map(|step| few.rate_at(step, 6)).collect();
        assert_eq!(rates, [2.0, 4.0, 4.0, 3.0, 2.0, 1.0]);
        assert!(few.epochs > 3 * many.epochs);
    }

    #[test]
    fn only_a_pooled_choice_of_one_label_is_smoothed_by_default() {
        let smoothing = |output: Output| {
            let arch = Model::sample("llama", output, true).architecture;
            let schema = Schema::Label { labels: labels() };
            Settings::new(&TrainSettings::default(), &arch, &schema, 500).label_smoothing
        };
        assert_eq!(smoothing(Output::pooled(labels(), Loss::Softmax)), 0.1);
        assert_eq!(smoothing(Output::pooled(labels(), Loss::Sigmoid)), 0.0);
        assert_eq!(smoothing(Output::each_token(labels())), 0.0);
        assert_eq!(smoothing(Output::next_token()), 0.0);
    }
}
