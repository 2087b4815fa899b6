//! The forward pass in a graph: the embedding, the layers and the head.

use toolkit_runtime::engine::LOGITS_TO_KEEP;
use toolkit_runtime::kernels::activation::Activation;
use toolkit_runtime::model::architecture::Pooling;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::{Module, ParamId};
use toolkit_runtime::model::trained::Model;

use super::builder::{Builder, Precision};
use super::graph::{Graph, int, real};
use super::norm::Hidden;
use super::proto::{FLOAT, INT64};

/// The dimensions of an input that has one number for each token.
const TOKENS: [&str; 2] = ["batch_size", "sequence_length"];

pub fn build(model: &Model, precision: Precision) -> Graph {
    let mut builder = Builder::new(model, precision);
    let residual = builder.embed();
    let normed = builder.norm(&residual, builder.norm_before(0));
    let mut hidden = Hidden { residual, normed };
    for layer in 0..model.architecture.layers.len() {
        hidden = builder.layer(hidden, layer);
    }
    builder.head(hidden.normed);
    builder.graph
}

impl Builder<'_> {
    fn embed(&mut self) -> String {
        let ids = self.graph.input("input_ids", INT64, &TOKENS);
        if self.arch.output.generates() {
            self.graph.input("attention_mask", INT64, &["batch_size", "total_sequence_length"]);
            self.graph.input("position_ids", INT64, &TOKENS);
        } else {
            self.graph.input("attention_mask", INT64, &TOKENS);
        }
        let mut hidden = self.look_up(Module::Embedding, &ids);
        let mut addends = Vec::new();
        if self.arch.has(Module::Positions.param()) {
            addends.push(self.embed_positions());
        }
        if self.model.weights.contains_key(&Module::TokenTypes.param()) {
            addends.push(self.embed_token_types());
        }
        for addend in addends {
            hidden = self.graph.op("Add", &[&hidden, &addend]);
        }
        self.norm(&hidden, Module::EmbeddingNorm.param())
    }

    fn embed_positions(&mut self) -> String {
        let positions = self.positions();
        let offset = self.graph.integers(&[], &[self.arch.position_offset as i64]);
        let rows = self.graph.op("Add", &[&positions, &offset]);
        self.look_up(Module::Positions, &rows)
    }

    fn embed_token_types(&mut self) -> String {
        let types = if self.arch.takes_token_types() {
            self.graph.input("token_type_ids", INT64, &TOKENS)
        } else {
            self.graph.integers(&[], &[0])
        };
        let param = Module::TokenTypes.param();
        let table = &self.model.weights[&param];
        let table = self.graph.floats(param.to_string(), table.shape(), table);
        self.graph.op("Gather", &[&table, &types])
    }

    fn layer(&mut self, hidden: Hidden, layer: usize) -> Hidden {
        let (after_attention, after_mlp) = if self.arch.family.norm_after {
            (Module::AttentionNorm.of(layer), Module::MlpNorm.of(layer))
        } else {
            (Module::MlpNorm.of(layer), self.norm_before(layer + 1))
        };
        let qkv = self.project(&hidden.normed, Module::Qkv.of(layer));
        let mut mixed = self.attend(&qkv, layer);
        let mut residual = hidden.residual;
        if layer + 1 == self.arch.layers.len() {
            residual = self.keep_read_tokens(residual);
            mixed = self.keep_read_tokens(mixed);
        }
        let attended = self.project(&mixed, Module::Output.of(layer));
        let hidden = self.add_and_norm(&residual, &attended, after_attention);
        let lowered = self.mlp(&hidden.normed, layer);
        self.add_and_norm(&hidden.residual, &lowered, after_mlp)
    }

    /// The norm between the sum so far and a layer, or past the last layer, the head. The model may have none.
    fn norm_before(&self, layer: usize) -> ParamId {
        if layer == self.arch.layers.len() || self.arch.family.norm_after {
            Module::FinalNorm.param()
        } else {
            Module::AttentionNorm.of(layer)
        }
    }

    /// Keeps the tokens that the head reads. What is left of the last layer runs on those alone.
    fn keep_read_tokens(&mut self, all: String) -> String {
        match (self.arch.output.reads, self.arch.pooling) {
            (Reads::NextToken, _) => {
                let start = self.once(LOGITS_TO_KEEP, |builder| {
                    let kept = builder.graph.optional_input(LOGITS_TO_KEEP, 0);
                    let start = builder.graph.op("Neg", &[&kept]);
                    builder.graph.op_list("Unsqueeze", &start, &[0])
                });
                self.graph.slice(&all, 1, &start, i64::MAX)
            }
            (Reads::Pooled, Pooling::First) => {
                let start = self.graph.integers(&[1], &[0]);
                self.graph.slice(&all, 1, &start, 1)
            }
            (Reads::Pooled, Pooling::Last) => {
                let attributes = [int("axis", 1), int("select_last_index", 1)];
                let last = self.graph.op_with("ArgMax", &["attention_mask"], attributes);
                let rows = self.graph.op_with("GatherND", &[&all, &last], [int("batch_dims", 1)]);
                self.graph.op_list("Unsqueeze", &rows, &[1])
            }
            (Reads::Pooled, Pooling::Mean) | (Reads::EachToken, _) => all,
        }
    }

    fn activate(&mut self, input: &str, function: Activation) -> String {
        match function {
            Activation::Silu => self.graph.op_with("QuickGelu", &[input], [real("alpha", 1.0)]),
            Activation::Gelu => self.graph.op("Gelu", &[input]),
            Activation::Tanh => self.graph.op("Tanh", &[input]),
            Activation::Relu => self.graph.op("Relu", &[input]),
        }
    }

    fn mlp(&mut self, normed: &str, layer: usize) -> String {
        let family = self.arch.family;
        let raised = self.project(normed, Module::Up.of(layer));
        let active = if family.gated {
            let [gate, up] = self.graph.split(&raised, -1, [self.arch.intermediate_size; 2]);
            let gate = self.activate(&gate, family.activation);
            self.graph.op("Mul", &[&gate, &up])
        } else {
            self.activate(&raised, family.activation)
        };
        self.project(&active, Module::Down.of(layer))
    }

    fn head(&mut self, mut hidden: String) {
        let arch = self.arch;
        let reads = arch.output.reads;
        if reads == Reads::Pooled && arch.pooling == Pooling::Mean {
            hidden = self.mean_pool(&hidden);
        }
        if arch.has(Module::Dense.param()) {
            let dense = self.project(&hidden, Module::Dense.param());
            let active = self.activate(&dense, arch.family.dense_activation);
            hidden = self.norm(&active, Module::DenseNorm.param());
        }
        let logits = self.project(&hidden, arch.head());
        if reads == Reads::Pooled {
            self.graph.op_list("Squeeze", &logits, &[1]);
        }
        let classes = arch.classes().to_string();
        let dimensions = match reads {
            Reads::NextToken => vec!["batch_size", "kept_length", &classes],
            Reads::Pooled => vec!["batch_size", &classes],
            Reads::EachToken => vec!["batch_size", "sequence_length", &classes],
        };
        self.graph.output("logits", &dimensions);
        self.graph.move_output_first("logits");
    }

    /// [batch, tokens, width] to [batch, 1, width], over the tokens that are not padding.
    fn mean_pool(&mut self, hidden: &str) -> String {
        let graph = &mut self.graph;
        let mask = graph.cast("attention_mask", FLOAT);
        let count = graph.op_list("ReduceSum", &mask, &[1]);
        let shares = graph.op("Div", &[&mask, &count]);
        let shares = graph.op_list("Unsqueeze", &shares, &[1]);
        graph.op("MatMul", &[&shares, hidden])
    }
}
