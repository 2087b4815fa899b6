//! The recipe's training settings, with what it leaves open filled in from the data and the model.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::{Loss, Reads};
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::schema::Schema;

use crate::adapters::{self, Lora};
use crate::device::StepLimits;
use crate::learner::{Rates, Setup};
use crate::model::dropout;
use crate::objective::Objective;
use crate::options::{ClassWeights, TrainSettings};
use crate::schedule::Schedule;

/// On this many rows a sentence encoder takes its whole learning rate, and has learnt its labels after two epochs.
const MANY_ROWS: usize = 6000;

#[derive(Clone, Serialize)]
pub struct Settings {
    pub epochs: usize,
    pub steps: Option<usize>,
    pub patience: usize,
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
    pub fragments: f64,
    pub join_rows: f64,
    pub freeze: usize,
    pub lora: Option<usize>,
    pub seed: u64,
    #[serde(skip)]
    pub checkpoint_seconds: f64,
}

impl Settings {
    /// `tokens` is the mean length of the rows. To a spans head, each window of a long text is a row.
    pub fn new(
        given: &TrainSettings,
        arch: &Architecture,
        schema: &Schema,
        rows: usize,
        tokens: usize,
    ) -> Self {
        let generates = arch.output.generates();
        let picks_one_label = arch.output.reads == Reads::Pooled && arch.output.loss == Loss::Softmax;
        let marks_spans =
            arch.output.reads == Reads::EachToken && schema.rules().iter().any(|rule| !rule.is_chosen());
        let batch_size = given.batch_size.unwrap_or_else(|| default_batch_size(arch, rows));
        let steps_per_epoch = rows.div_ceil(batch_size).max(1);
        let usual_epochs = if picks_one_label && learns_fast(given, arch, rows) {
            2
        } else {
            default_steps(arch, schema, tokens).div_ceil(steps_per_epoch).clamp(3, 20)
        };
        let epochs = given.epochs.unwrap_or(usual_epochs);
        let learning_rate = default_learning_rate(given, arch, schema, batch_size, rows);
        Self {
            epochs,
            steps: given.steps,
            patience: given.patience.unwrap_or((epochs / 5).max(3)),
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
            fragments: given.fragments.unwrap_or(if generates { 0.0 } else { 0.3 }),
            join_rows: given.join_rows.unwrap_or(if marks_spans { 0.15 } else { 0.0 }),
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
            // Its 32 numbers a head say what is near and far, which no task changes.
            ParamKind::Weight if param.module == Module::DistanceBias => 0.0,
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

    pub fn schedule(&self, steps: usize) -> Schedule<'static> {
        Schedule { peak_rate: self.learning_rate, warmup: self.warmup, steps, cuts: &[] }
    }

    pub fn adapters(&self) -> Option<Lora> {
        self.lora.map(|rank| Lora { rank, first_layer: self.freeze, seed: self.seed })
    }

    /// What a learner starts from, but for any class weights. `opened` gives each twin token's word.
    pub fn setup(
        &self,
        arch: &Architecture,
        mut weights: Weights,
        opened: Arc<[usize]>,
        limits: StepLimits,
    ) -> Setup {
        adapters::attach(arch, &mut weights, opened.len(), self.adapters());
        let rates = |param: &ParamId| {
            let weight_decay = if param.is_vector() { 0.0 } else { self.weight_decay };
            (*param, Rates { share: self.share(arch, *param), weight_decay })
        };
        Setup {
            architecture: arch.clone(),
            trained: weights.keys().map(rates).filter(|(_, rates)| rates.share > 0.0).collect(),
            weights,
            opened,
            objective: Objective {
                smoothing: self.label_smoothing as f32,
                class_weights: BTreeMap::new(),
                pass_tokens: limits.pass_tokens,
            },
            masks: (self.dropout > 0.0).then(|| dropout::masks(self.dropout, arch.hidden_size, self.seed)),
            clip: self.clip,
        }
    }
}

fn is_sentence_encoder(arch: &Architecture) -> bool {
    arch.output.reads == Reads::Pooled && arch.pooling == Pooling::Mean
}

/// Not if most of the layers are cut away or frozen.
fn learns_fast(given: &TrainSettings, arch: &Architecture, rows: usize) -> bool {
    let is_whole = arch.layers.len() >= 6 && given.freeze == 0 && given.lora.is_none();
    is_whole && is_sentence_encoder(arch) && rows >= MANY_ROWS
}

fn generates_fields(arch: &Architecture, schema: &Schema) -> bool {
    arch.output.generates() && matches!(schema, Schema::Fields { .. })
}

/// What counts is the number of steps, so a small set gets smaller batches and more epochs.
fn default_batch_size(arch: &Architecture, rows: usize) -> usize {
    let smallest = if arch.output.generates() { 8 } else { 16 };
    ((rows / 256 + 1).next_power_of_two() / 2).clamp(smallest, 32)
}

fn default_steps(arch: &Architecture, schema: &Schema, tokens: usize) -> usize {
    if generates_fields(arch, schema) {
        // Each field has to be found and copied in a way of its own, and a cut decoder learns that slowly.
        (100 * schema.names().len()).max(1000)
    } else if arch.output.generates() {
        1000
    } else if arch.output.reads == Reads::Pooled {
        // A long text is soon learnt by heart, from words that stand in no other.
        1400 * 48 / tokens.max(48)
    } else {
        (100 * schema.rules().len()).clamp(500, 4000)
    }
}

/// Wider and deeper models, and smaller batches, need smaller steps. The constants were set on SmolLM2-135M and
/// MiniLM-L6, with batches of 32.
fn default_learning_rate(
    given: &TrainSettings,
    arch: &Architecture,
    schema: &Schema,
    batch_size: usize,
    rows: usize,
) -> f64 {
    let width = arch.hidden_size as f64;
    let depth = arch.layers.len() as f64;
    let for_model = if arch.family.decoder {
        let reference = if generates_fields(arch, schema) { 1.4e-3 } else { 6e-4 };
        reference * (576.0 / width) * (2.0 / depth).sqrt()
    } else {
        encoder_rate(arch)
    };
    let for_lora = if given.lora.is_some() { 5.0 } else { 1.0 };
    // A sentence encoder groups texts well from the start. Large steps on few rows undo that, and learn their noise.
    let for_rows =
        if is_sentence_encoder(arch) { (rows as f64 / MANY_ROWS as f64).clamp(0.2, 1.0) } else { 1.0 };
    let rate = (for_model * (batch_size as f64 / 32.0).sqrt() * for_lora * for_rows).min(1e-3);
    (rate * 1e6).round().max(1.0) / 1e6
}

pub(crate) fn encoder_rate(arch: &Architecture) -> f64 {
    3e-4 * (384.0 / arch.hidden_size as f64).powi(2) * (6.0 / arch.layers.len() as f64).sqrt()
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
    fn few_rows_get_more_epochs_and_long_texts_fewer() {
        let mut arch = Model::sample("bert", Output::pooled(labels(), Loss::Softmax), false).architecture;
        arch.layers = vec![arch.layers[0]; 6];
        let schema = Schema::Label { labels: labels() };
        let epochs =
            |rows, tokens| Settings::new(&TrainSettings::default(), &arch, &schema, rows, tokens).epochs;
        assert_eq!(
            [epochs(1500, 12), epochs(5000, 12), epochs(15_000, 12), epochs(1500, 250)],
            [15, 5, 2, 3]
        );
    }

    #[test]
    fn a_sentence_encoder_takes_smaller_steps_on_few_rows() {
        let mut arch = Model::sample("bert", Output::pooled(labels(), Loss::Softmax), false).architecture;
        arch.hidden_size = 384;
        let schema = Schema::Label { labels: labels() };
        let given = TrainSettings { batch_size: Some(32), ..TrainSettings::default() };
        let rate = |arch: &Architecture, rows| Settings::new(&given, arch, &schema, rows, 12).learning_rate;
        arch.pooling = Pooling::First;
        let whole = rate(&arch, 300);
        arch.pooling = Pooling::Mean;
        let shares = [300, 3000, 30_000].map(|rows| (100.0 * rate(&arch, rows) / whole).round());
        assert_eq!(shares, [20.0, 50.0, 100.0]);
    }

    #[test]
    fn only_a_pooled_choice_of_one_label_is_smoothed_by_default() {
        let smoothing = |output: Output| {
            let arch = Model::sample("llama", output, true).architecture;
            let schema = Schema::Label { labels: labels() };
            Settings::new(&TrainSettings::default(), &arch, &schema, 500, 12).label_smoothing
        };
        assert_eq!(smoothing(Output::pooled(labels(), Loss::Softmax)), 0.1);
        assert_eq!(smoothing(Output::pooled(labels(), Loss::Sigmoid)), 0.0);
        assert_eq!(smoothing(Output::each_token(labels())), 0.0);
        assert_eq!(smoothing(Output::next_token()), 0.0);
    }
}
