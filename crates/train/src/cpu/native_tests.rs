//! The runtime's native engine must give the logits of the forward pass that a model was trained with.

use serde_json::Value;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::engine::native::Native;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::config;
use toolkit_runtime::model::output::{Loss, Output};
use toolkit_runtime::model::trained::Model;

use crate::cpu::transformer::Transformer;
use crate::model::inference::Inference;

const DECODERS: [&str; 4] = ["llama", "mistral", "qwen2", "qwen3"];
const ENCODERS: [&str; 5] = ["bert", "distilbert", "roberta", "modernbert", "mpnet"];
const TOLERANCE: f32 = 1e-5;

/// One model in both engines.
struct Engines {
    /// For a failure's message.
    name: String,
    native: Native,
    burn: Box<dyn Engine>,
}

impl Engines {
    fn new(model: Model) -> Self {
        let arch = &model.architecture;
        let name = format!(
            "{}, {:?}, causal {}, tied {}",
            arch.family.model_type, arch.output.reads, arch.causal, arch.tie_word_embeddings
        );
        let native = Native::new(arch.clone(), model.weights.clone());
        Self { name, native, burn: Transformer::new(arch, model.weights).engine() }
    }

    /// One window is longer than the sample's local attention, and one has a single token.
    fn check_scores(&mut self) {
        let windows: [&[u32]; 3] = [&[3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5], &[7], &[2, 7, 1, 8]];
        let found = self.native.score(&windows).unwrap();
        let expected = self.burn.score(&windows).unwrap();
        self.assert_close(&found, &expected);
    }

    /// The rest of a prompt, single tokens, and several at once as when the constraint forces them.
    fn check_decoding(&mut self, start: &[u32]) {
        self.native.begin(start).unwrap();
        self.burn.begin(start).unwrap();
        for feed in [vec![9, 2, 6, 5], vec![3], vec![5], vec![8, 9, 7], vec![4]] {
            let feeds = [feed];
            let found = self.native.forward(&feeds).unwrap();
            let expected = self.burn.forward(&feeds).unwrap();
            self.assert_close(&found, &expected);
        }
    }

    fn assert_close(&self, found: &[Vec<f32>], expected: &[Vec<f32>]) {
        let name = &self.name;
        assert_eq!(found.len(), expected.len(), "{name}");
        for (found, expected) in found.iter().zip(expected) {
            assert_eq!(found.len(), expected.len(), "{name}");
            for (found, expected) in found.iter().zip(expected) {
                assert!((found - expected).abs() < TOLERANCE, "{name}: {found} against {expected}");
            }
        }
    }
}

fn classes() -> Vec<String> {
    ["a", "b", "c"].map(String::from).to_vec()
}

fn sample(family: &str, output: Output) -> Model {
    if family == "distilbert" { distilbert(output) } else { Model::sample(family, output, true) }
}

/// DistilBERT has other names for BERT's sizes, and all of BERT's tensors but the token types.
fn distilbert(output: Output) -> Model {
    let Model { architecture: bert, mut weights, vocab } = Model::sample("bert", output, true);
    let mut json = Value::clone(&bert.config);
    json["model_type"] = "distilbert".into();
    json["dim"] = bert.hidden_size.into();
    json["hidden_dim"] = bert.intermediate_size.into();
    json["n_layers"] = bert.layers.len().into();
    json["n_heads"] = bert.num_attention_heads.into();
    let architecture = Architecture { output: bert.output, ..config::parse(json).unwrap() };
    weights.retain(|param, _| architecture.has(*param));
    Model { architecture, weights, vocab }
}

#[test]
fn pooled_logits_agree_in_every_family() {
    for family in DECODERS.into_iter().chain(ENCODERS) {
        for loss in [Loss::Softmax, Loss::Sigmoid] {
            Engines::new(sample(family, Output::pooled(classes(), loss))).check_scores();
        }
    }
}

#[test]
fn each_tokens_logits_agree_in_every_family() {
    for family in DECODERS.into_iter().chain(ENCODERS) {
        Engines::new(sample(family, Output::each_token(classes()))).check_scores();
    }
}

#[test]
fn each_tokens_logits_agree_in_a_decoder_that_looks_both_ways() {
    for family in DECODERS {
        let mut model = sample(family, Output::each_token(classes()));
        model.architecture.causal = false;
        Engines::new(model).check_scores();
    }
}

#[test]
fn next_token_logits_agree_after_a_new_a_repeated_and_an_empty_start() {
    let starts: [&[u32]; 6] = [&[1, 2, 3], &[1, 2, 3], &[1, 2, 4], &[1, 2], &[], &[1, 2, 3]];
    for family in DECODERS {
        for tied in [true, false] {
            let mut engines = Engines::new(Model::sample(family, Output::next_token(), tied));
            for start in starts {
                engines.check_decoding(start);
            }
        }
    }
}
