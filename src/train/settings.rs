//! The recipe's training settings, with what it leaves open filled in from the data and the model.

use serde::Serialize;

use crate::model::{Architecture, Part, Role, Slot};
use crate::recipe::{ClassWeights, Head, TrainSettings};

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
    pub fn new(given: &TrainSettings, shape: &Architecture, head: Head, rows: usize) -> Self {
        let (generates, decoder) = (head == Head::Generate, shape.family.decoder);
        // A small set gets more epochs, since what counts is the number of steps.
        let epochs = 300_usize.div_ceil(rows.div_ceil(given.batch_size).max(1)).clamp(4, 40);
        // Wider and deeper models need smaller steps. The constants fit two layers of SmolLM2-135M, and MiniLM-L6.
        let (width, depth) = (shape.hidden_size as f64, shape.layers.len() as f64);
        let rate = match (decoder, generates) {
            (true, true) => 1e-3 * (576.0 / width) * (2.0 / depth).sqrt(),
            (true, false) => 5e-4 * (576.0 / width) * (2.0 / depth).sqrt(),
            (false, _) => 3e-4 * (384.0 / width).powi(2) * (6.0 / depth).sqrt(),
        };
        let rate = (if given.lora.is_some() { 5.0 * rate } else { rate }).min(1e-3);
        // A generator's new tokens have to be learned, whatever else is left as it is.
        let partly = (given.freeze > 0 || given.lora.is_some()) && !generates;
        Self {
            epochs: given.epochs.unwrap_or(epochs),
            learning_rate: given.learning_rate.unwrap_or((rate * 1e6).round().max(1.0) / 1e6),
            embedding_rate: given.embedding_rate.unwrap_or(if partly { 0.0 } else { 1.0 }),
            batch_size: given.batch_size,
            micro_batch: given.micro_batch.unwrap_or_else(|| tokens_that_fit(shape)),
            weight_decay: given.weight_decay,
            warmup: given.warmup,
            clip: given.clip,
            dropout: given.dropout.unwrap_or(if decoder { 0.0 } else { 0.1 }),
            label_smoothing: given.label_smoothing.unwrap_or(if head == Head::Label { 0.1 } else { 0.0 }),
            class_weights: given.class_weights.clone(),
            swap_values: given.swap_values.unwrap_or(if generates { 0.5 } else { 0.2 }),
            freeze: given.freeze,
            lora: given.lora,
            seed: given.seed,
            checkpoint_seconds: given.checkpoint_seconds,
        }
    }

    /// A slot's learning rate as a share of `learning_rate`. At 0 it is frozen, and gets no gradient.
    pub fn share(&self, shape: &Architecture, slot: Slot) -> f64 {
        use crate::log::knob;
        if slot.role == Role::Opening {
            return knob("OR", 1.0);
        }
        if slot.part.is_norm() {
            return knob("NR", 1.0);
        }
        if shape.is_classifier(slot) {
            return knob("HR", 1.0);
        }
        if let Some(layer) = slot.layer
            && knob("LD", 1.0) * knob("MR", 1.0) != 1.0
        {
            return knob("LD", 1.0).powi((shape.layers.len() - 1 - layer) as i32)
                * if matches!(slot.part, Part::Up | Part::Down) { knob("MR", 1.0) } else { 1.0 };
        }
        let frozen = match slot.role {
            Role::LoraDown | Role::LoraUp | Role::Opening => false,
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
        let [few, many] = [500, 15_000].map(|rows| Settings::new(&given, &shape, Head::Generate, rows));
        assert_eq!(
            (0..6).map(|step| few.rate_at(step, 6)).collect::<Vec<_>>(),
            [2.0, 4.0, 4.0, 3.0, 2.0, 1.0]
        );
        assert!(few.epochs > 3 * many.epochs);
    }
}
