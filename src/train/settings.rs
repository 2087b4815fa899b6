//! The recipe's training settings, with what it leaves open filled in from the data and the model.

use serde::Serialize;

use crate::model::{Architecture, Part, Role, Slot};
use crate::recipe::{ClassWeights, Head, TrainSettings};
use crate::task::{Schema, Spec};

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
    pub fn new(given: &TrainSettings, shape: &Architecture, spec: &Spec, rows: usize) -> Self {
        let (head, decoder) = (spec.head, shape.family.decoder);
        let (generates, writes_fields) =
            (head == Head::Generate, head == Head::Generate && matches!(spec.schema, Schema::Fields { .. }));
        // What counts is the number of steps, so a small set gets smaller batches and more epochs.
        let batch_size = given
            .batch_size
            .unwrap_or(((rows / 256 + 1).next_power_of_two() / 2).clamp(if generates { 8 } else { 16 }, 32));
        // Each field has to be found and copied in a way of its own, and a cut decoder learns that slowly.
        let steps = match (generates, writes_fields) {
            (_, true) => (100 * spec.schema.names().len()).max(1000),
            (true, _) => 1000,
            _ => 1400,
        };
        let epochs = steps.div_ceil(rows.div_ceil(batch_size).max(1)).clamp(3, 20);
        // Wider and deeper models, and smaller batches, need smaller steps. The constants were set on SmolLM2-135M
        // and MiniLM-L6, with batches of 32.
        let (width, depth) = (shape.hidden_size as f64, shape.layers.len() as f64);
        let rate = match decoder {
            true => (if writes_fields { 1.4e-3 } else { 6e-4 }) * (576.0 / width) * (2.0 / depth).sqrt(),
            false => 3e-4 * (384.0 / width).powi(2) * (6.0 / depth).sqrt(),
        };
        let rate = (rate * (batch_size as f64 / 32.0).sqrt() * if given.lora.is_some() { 5.0 } else { 1.0 })
            .min(1e-3);
        // A generator's new tokens have to be learned, whatever else is left as it is.
        let partly = (given.freeze > 0 || given.lora.is_some()) && !generates;
        Self {
            epochs: given.epochs.unwrap_or(epochs),
            learning_rate: given.learning_rate.unwrap_or((rate * 1e6).round().max(1.0) / 1e6),
            embedding_rate: given.embedding_rate.unwrap_or(if partly {
                0.0
            } else if writes_fields {
                2.0
            } else {
                1.0
            }),
            batch_size,
            micro_batch: given.micro_batch.unwrap_or_else(|| tokens_that_fit(shape)),
            weight_decay: given.weight_decay,
            warmup: given.warmup,
            clip: given.clip,
            dropout: given.dropout.unwrap_or(if decoder { 0.0 } else { 0.1 }),
            label_smoothing: given.label_smoothing.unwrap_or(
                if head == Head::Label && matches!(spec.schema, Schema::Label { .. }) { 0.1 } else { 0.0 },
            ),
            class_weights: given.class_weights.clone(),
            swap_values: given.swap_values.unwrap_or(if generates { 0.6 } else { 0.2 }),
            freeze: given.freeze,
            lora: given.lora,
            seed: given.seed,
            checkpoint_seconds: given.checkpoint_seconds,
        }
    }

    /// A slot's learning rate as a share of `learning_rate`. At 0 it is frozen, and gets no gradient.
    pub fn share(&self, shape: &Architecture, slot: Slot) -> f64 {
        let frozen = match slot.role {
            // One vector has to set every twin token apart from its word.
            Role::Opening => return 5.0,
            Role::LoraDown | Role::LoraUp => false,
            _ if shape.is_table(slot) => return self.embedding_rate,
            _ if shape.is_classifier(slot) || slot.part == Part::FinalNorm => false,
            _ => self.lora.is_some() || slot.layer.unwrap_or(0) < self.freeze,
        };
        if frozen { 0.0 } else { 1.0 }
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

/// How many tokens' activations, kept for the backward pass, take 1.5 GiB.
fn tokens_that_fit(shape: &Architecture) -> usize {
    let outputs = |part: Part| shape.shape(part.of(0))[0];
    let layer = 8 * shape.hidden_size + outputs(Part::Qkv) + outputs(Part::Up) + shape.intermediate_size;
    ((3 << 29) / (4 * (layer * shape.layers.len() + shape.classes()))).clamp(64, 8192)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Model, Output};

    #[test]
    fn the_rate_rises_and_then_falls_and_few_rows_get_more_epochs() {
        let shape = Model::sample("llama", Output::Tokens, true).architecture;
        let given = TrainSettings { learning_rate: Some(4.0), warmup: 0.3, ..TrainSettings::default() };
        let [few, many] = [500, 15_000].map(|rows| Settings::new(&given, &shape, &Spec::sample(), rows));
        assert_eq!(
            (0..6).map(|step| few.rate_at(step, 6)).collect::<Vec<_>>(),
            [2.0, 4.0, 4.0, 3.0, 2.0, 1.0]
        );
        assert!(few.epochs > 3 * many.epochs);
    }
}
