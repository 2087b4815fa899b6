//! A model as an ONNX graph, under the input and output names that Optimum and transformers.js use. It is written
//! with ONNX Runtime's fused operators, so that it needs no optimizing when it is loaded.

mod attention;
mod graph;
mod matrices;
mod proto;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use graph::{Graph, int, ints, real};
pub use matrices::Treatment;
use proto::{FLOAT, INT64};

use crate::model::ops::{Activation, NormKind};
use crate::model::{Architecture, Model, Output, Part, Pooling, Role, Slot};

/// A generator's optional input: how many of the last tokens get logits. By default all do.
pub const LOGITS_TO_KEEP: &str = "num_logits_to_keep";

pub type Repairs = BTreeMap<Slot, Treatment>;

#[derive(Clone)]
pub enum Precision {
    F32,
    Int8 { reduce_range: bool, repairs: Repairs },
}

/// In a gated MLP some tokens are far larger than others. Dynamic quantization takes one scale for them all, so
/// each token is brought to the same size before that product, and back afterwards.
pub fn is_levelled(shape: &Architecture, slot: Slot) -> bool {
    slot.part == Part::Down && shape.family.gated
}

pub fn write(model: &Model, precision: Precision, path: &Path) -> Result<()> {
    build(model, precision).write(path, 2_000_000_000)
}

struct Builder<'a> {
    graph: Graph,
    model: &'a Model,
    shape: &'a Architecture,
    precision: Precision,
    built: BTreeMap<String, String>,
}

fn build(model: &Model, precision: Precision) -> Graph {
    let shape = &model.architecture;
    let mut builder = Builder { graph: Graph::default(), model, shape, precision, built: BTreeMap::new() };
    let mut hidden = builder.embed();
    let mut normed = builder.norm(&hidden, builder.norm_before(0));
    for layer in 0..shape.layers.len() {
        let qkv = builder.project(&normed, Part::Qkv.of(layer));
        let mut mixed = builder.attend(&qkv, layer);
        if layer + 1 == shape.layers.len() {
            [hidden, mixed] = [hidden, mixed].map(|all| builder.wanted(all));
        }
        let [first, second] = match shape.family.norm_after {
            true => [Part::AttentionNorm.of(layer), Part::MlpNorm.of(layer)],
            false => [Part::MlpNorm.of(layer), builder.norm_before(layer + 1)],
        };
        let attended = builder.project(&mixed, Part::Output.of(layer));
        (hidden, normed) = builder.add_and_norm(&hidden, &attended, first);
        let lowered = builder.mlp(&normed, layer);
        (hidden, normed) = builder.add_and_norm(&hidden, &lowered, second);
    }
    builder.head(normed);
    builder.graph
}

impl Builder<'_> {
    /// The norm between the sum so far and a layer, or past the last layer, the head. The model may have none.
    fn norm_before(&self, layer: usize) -> Slot {
        if layer == self.shape.layers.len() || self.shape.family.norm_after {
            Part::FinalNorm.slot()
        } else {
            Part::AttentionNorm.of(layer)
        }
    }

    fn embed(&mut self) -> String {
        let (shape, tokens) = (self.shape, ["batch_size", "sequence_length"]);
        let (ids, generates) =
            (self.graph.input("input_ids", INT64, &tokens), shape.output == Output::Tokens);
        self.graph.input(
            "attention_mask",
            INT64,
            &[tokens[0], if generates { "total_sequence_length" } else { tokens[1] }],
        );
        if generates {
            self.graph.input("position_ids", INT64, &tokens);
        }
        let (mut hidden, mut more) = (self.look_up(Part::Embedding, &ids), Vec::new());
        if shape.has(Part::Positions.slot()) {
            let (positions, offset) =
                (self.positions(), self.graph.integers(&[], &[shape.position_offset as i64]));
            let rows = self.graph.op("Add", &[&positions, &offset]);
            more.push(self.look_up(Part::Positions, &rows));
        }
        if let Some(table) = self.model.weights.get(&Part::TokenTypes.slot()) {
            let types = if shape.takes_token_types() {
                self.graph.input("token_type_ids", INT64, &tokens)
            } else {
                self.graph.integers(&[], &[0])
            };
            let table = self.graph.floats(Part::TokenTypes.slot().to_string(), table.shape(), table);
            more.push(self.graph.op("Gather", &[&table, &types]));
        }
        for rows in more {
            hidden = self.graph.op("Add", &[&hidden, &rows]);
        }
        self.norm(&hidden, Part::EmbeddingNorm.slot())
    }

    /// Keeps the tokens that the head reads. What is left of the last layer runs on those alone.
    fn wanted(&mut self, all: String) -> String {
        let graph = &mut self.graph;
        match (&self.shape.output, self.shape.pooling) {
            (Output::Tokens, _) => {
                let start = self.built.entry(LOGITS_TO_KEEP.into()).or_insert_with(|| {
                    let kept = graph.optional_input(LOGITS_TO_KEEP, 0);
                    let start = graph.op("Neg", &[&kept]);
                    graph.op_list("Unsqueeze", &start, &[0])
                });
                graph.slice(&all, 1, start, i64::MAX)
            }
            (Output::Label { .. }, Pooling::First) => {
                let start = graph.integers(&[1], &[0]);
                graph.slice(&all, 1, &start, 1)
            }
            (Output::Label { .. }, Pooling::Last) => {
                let last = graph.op_with(
                    "ArgMax",
                    &["attention_mask"],
                    [int("axis", 1), int("select_last_index", 1)],
                );
                let rows = graph.op_with("GatherND", &[&all, &last], [int("batch_dims", 1)]);
                graph.op_list("Unsqueeze", &rows, &[1])
            }
            _ => all,
        }
    }

    /// Does nothing where the model has no such norm.
    fn norm(&mut self, hidden: &str, slot: Slot) -> String {
        if !self.shape.has(slot) {
            return hidden.into();
        }
        let (weight, bias, epsilon) =
            (self.vector(slot), self.vector(slot.with(Role::Bias)), self.shape.norm_eps as f32);
        let graph = &mut self.graph;
        if self.shape.family.norm == NormKind::Layer {
            return graph.op_with(
                "LayerNormalization",
                &[hidden, &weight, &bias],
                [real("epsilon", epsilon)],
            );
        }
        let squares = graph.op("Mul", &[hidden, hidden]);
        let mean = graph.op_with("ReduceMean", &[&squares], [ints("axes", &[-1])]);
        let mean = graph.op_scalar("Add", &mean, epsilon);
        let root = graph.op("Sqrt", &[&mean]);
        let normed = graph.op("Div", &[hidden, &root]);
        graph.op("Mul", &[&normed, &weight])
    }

    /// What the next branch is added to, and what it reads.
    fn add_and_norm(&mut self, hidden: &str, branch: &str, slot: Slot) -> (String, String) {
        let (weight, bias, family) =
            (self.vector(slot), self.vector(slot.with(Role::Bias)), self.shape.family);
        let (op_type, inputs) = match family.norm {
            NormKind::Layer => ("SkipLayerNormalization", vec![branch, hidden, &weight, &bias]),
            NormKind::Rms => ("SkipSimplifiedLayerNormalization", vec![branch, hidden, &weight]),
        };
        let [normed, sum] = ["normed", "sum"].map(|what| format!("{slot}_{what}"));
        let outputs =
            [&normed, "", "", &sum].map(str::to_owned)[..if family.norm_after { 1 } else { 4 }].to_vec();
        self.graph.node(op_type, &inputs, outputs, vec![real("epsilon", self.shape.norm_eps as f32)]);
        (if family.norm_after { normed.clone() } else { sum }, normed)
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
        let (raised, family) = (self.project(normed, Part::Up.of(layer)), self.shape.family);
        let active = if family.gated {
            let [gate, up] = self.graph.split(&raised, -1, [self.shape.intermediate_size; 2]);
            let gate = self.activate(&gate, family.activation);
            self.graph.op("Mul", &[&gate, &up])
        } else {
            self.activate(&raised, family.activation)
        };
        self.project(&active, Part::Down.of(layer))
    }

    fn head(&mut self, mut hidden: String) {
        let (shape, classes) = (self.shape, self.shape.classes().to_string());
        let is_label = matches!(shape.output, Output::Label { .. });
        if is_label && shape.pooling == Pooling::Mean {
            let graph = &mut self.graph;
            let (real, axis) = (graph.cast("attention_mask", FLOAT), graph.integers(&[1], &[1]));
            let count = graph.op("ReduceSum", &[&real, &axis]);
            let shares = graph.op("Div", &[&real, &count]);
            let shares = graph.op_list("Unsqueeze", &shares, &[1]);
            hidden = graph.op("MatMul", &[&shares, &hidden]);
        }
        if shape.has(Part::Dense.slot()) {
            let dense = self.project(&hidden, Part::Dense.slot());
            let active = self.activate(&dense, shape.family.dense_activation);
            hidden = self.norm(&active, Part::DenseNorm.slot());
        }
        let logits = self.project(&hidden, shape.head());
        if is_label {
            self.graph.op_list("Squeeze", &logits, &[1]);
        }
        self.graph.output(
            "logits",
            &match shape.output {
                Output::Tokens => vec!["batch_size", "kept_length", &classes],
                Output::Label { .. } => vec!["batch_size", &classes],
                Output::Tags(_) => vec!["batch_size", "sequence_length", &classes],
            },
        );
        self.graph.move_output_first("logits");
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn written(
        model: &Model,
        precision: Precision,
        inline_limit: usize,
    ) -> (tempfile::TempDir, proto::Graph) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        build(model, precision).write(&path, inline_limit).unwrap();
        (folder, proto::Model::decode(&*std::fs::read(path).unwrap()).unwrap().graph)
    }

    #[test]
    fn a_tied_table_is_stored_once_and_every_product_with_a_weight_is_int8_in_the_reduced_range() {
        let model = Model::sample("llama", Output::Tokens, true);
        for (reduce_range, limit) in [(true, 64), (false, 127)] {
            let (_, graph) =
                written(&model, Precision::Int8 { reduce_range, repairs: Repairs::new() }, usize::MAX);
            let matrices: Vec<_> = graph.initializer.iter().filter(|tensor| tensor.dims.len() == 2).collect();
            assert_eq!(matrices.len(), 1 + 2 * 4);
            for matrix in matrices {
                assert_eq!(matrix.raw_data.iter().map(|step| step.cast_signed().abs()).max(), Some(limit));
                assert!(
                    graph
                        .node
                        .iter()
                        .any(|node| node.op_type == "DynamicQuantizeMatMul" && node.input[1] == matrix.name)
                );
            }
        }
    }

    #[test]
    fn a_large_model_keeps_its_weights_in_a_side_file() {
        let model = Model::sample("llama", Output::Tokens, false);
        let ((_, inline), (folder, split)) =
            (written(&model, Precision::F32, usize::MAX), written(&model, Precision::F32, 0));
        let moved =
            inline.initializer.iter().zip(&split.initializer).filter(|(_, tensor)| tensor.data_location == 1);
        let checked = moved.inspect(|(whole, moved)| {
            let [file, offset, length] = [0, 1, 2].map(|entry| &moved.external_data[entry].value);
            let side = std::fs::read(folder.path().join(file)).unwrap();
            assert!(
                side[offset.parse().unwrap()..][..length.parse().unwrap()] == whole.raw_data
                    && moved.raw_data.is_empty()
            );
        });
        assert_eq!(checked.count(), 2 + 2 * 4);
    }
}
