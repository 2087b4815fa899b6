//! The decoder as an ONNX graph of standard operators, with a key and value cache, under the input and output
//! names that Optimum and transformers.js use.

mod graph;
mod matrices;
mod proto;

use std::path::Path;

use anyhow::Result;

use graph::{Graph, int, ints};
use matrices::Matrices;
use proto::{FLOAT, INT64};

use crate::model::{Architecture, Model, Part, Slot};

#[derive(Clone, Copy)]
pub enum Precision {
    F32,
    Int8 { reduce_range: bool },
}

pub fn write(model: &Model, precision: Precision, path: &Path) -> Result<()> {
    build(model, precision).write(path, 2_000_000_000)
}

fn build(model: &Model, precision: Precision) -> Graph {
    let (mut graph, shape, matrices) = (Graph::default(), &model.architecture, Matrices { model, precision });
    let ids = graph.input("input_ids", INT64, &["batch_size", "sequence_length"]);
    let attended = graph.input("attention_mask", INT64, &["batch_size", "total_sequence_length"]);
    let positions = graph.input("position_ids", INT64, &["batch_size", "sequence_length"]);
    let (mask, (cos, sin)) = (mask(&mut graph, &ids, &attended), angles(&mut graph, shape, &positions));

    let mut hidden = matrices.embed(&mut graph, &ids);
    let mut decoder = Decoder { graph, shape, matrices, mask, cos, sin };
    for layer in 0..shape.num_hidden_layers {
        let attention = decoder.attention(&hidden, layer);
        hidden = decoder.graph.op("Add", &[&hidden, &attention]);
        let mlp = decoder.mlp(&hidden, layer);
        hidden = decoder.graph.op("Add", &[&hidden, &mlp]);
    }
    let normed = decoder.norm(&hidden, Slot::FinalNorm);
    let Decoder { mut graph, matrices, .. } = decoder;
    let logits = matrices.project(&mut graph, &normed, shape.head());
    graph.output("logits", &logits, &["batch_size", "sequence_length", &shape.vocab_size.to_string()]);
    graph.move_output_first("logits");
    graph
}

/// [batch, 1, 1, tokens, all tokens]: 0 where a token sees another, which is not later and not padding.
fn mask(graph: &mut Graph, ids: &str, attended: &str) -> String {
    let (zero, one) = (graph.integers(&[], &[0]), graph.integers(&[], &[1]));
    let [new, all] = [ids, attended].map(|input| {
        let shape = graph.op("Shape", &[input]);
        graph.op("Gather", &[&shape, &one])
    });
    let past = graph.op("Sub", &[&all, &new]);
    let (queries, keys) = (graph.op("Range", &[&past, &all, &one]), graph.op("Range", &[&zero, &all, &one]));
    let queries = graph.op_list("Unsqueeze", &queries, &[1]);
    let earlier = graph.op("LessOrEqual", &[&keys, &queries]);
    let attended = graph.op_list("Unsqueeze", attended, &[1, 2, 3]);
    let real = graph.op("Greater", &[&attended, &zero]);
    let (seen, open, hidden) = (graph.op("And", &[&earlier, &real]), graph.scalar(0.0), graph.scalar(-1e30));
    graph.op("Where", &[&seen, &open, &hidden])
}

/// Cosines and sines, [batch, 1, tokens, head_dim]. The sines carry the minus sign of the rotation's first half.
fn angles(graph: &mut Graph, shape: &Architecture, positions: &str) -> (String, String) {
    let mut frequencies = shape.rotary_frequencies();
    frequencies[..shape.head_dim / 2].iter_mut().for_each(|frequency| *frequency = -*frequency);
    let frequencies = graph.floats("rotary_frequencies".into(), &[shape.head_dim], &frequencies);
    let positions = graph.cast(positions, FLOAT);
    let positions = graph.op_list("Unsqueeze", &positions, &[1, 3]);
    let angles = graph.op("Mul", &[&positions, &frequencies]);
    (graph.op("Cos", &[&angles]), graph.op("Sin", &[&angles]))
}

struct Decoder<'a> {
    graph: Graph,
    shape: &'a Architecture,
    matrices: Matrices<'a>,
    mask: String,
    cos: String,
    sin: String,
}

impl Decoder<'_> {
    /// Spelled as the pattern that ONNX Runtime fuses into its RMS norm.
    fn norm(&mut self, hidden: &str, slot: Slot) -> String {
        let graph = &mut self.graph;
        let squares = graph.op_scalar("Pow", hidden, 2.0);
        let mean = graph.op_with("ReduceMean", &[&squares], ints("axes", &[-1]));
        let mean = graph.op_scalar("Add", &mean, self.shape.rms_norm_eps as f32);
        let root = graph.op("Sqrt", &[&mean]);
        let normed = graph.op("Div", &[hidden, &root]);
        let weight =
            graph.floats(slot.to_string(), &[self.shape.hidden_size], &self.matrices.model.weights[&slot]);
        graph.op("Mul", &[&normed, &weight])
    }

    fn rotate(&mut self, heads: &str) -> String {
        let graph = &mut self.graph;
        let [first, second] = graph.op_many("Split", &[heads], vec![int("axis", -1)]);
        let swapped = graph.op_with("Concat", &[&second, &first], int("axis", -1));
        let (straight, crossed) =
            (graph.op("Mul", &[heads, &self.cos]), graph.op("Mul", &[&swapped, &self.sin]));
        graph.op("Add", &[&straight, &crossed])
    }

    /// Adds to the cache, and returns all of it as [batch, key heads, 1, all tokens, head_dim].
    fn remember(&mut self, new: &str, layer: usize, what: &str) -> String {
        let (graph, heads, size) =
            (&mut self.graph, self.shape.num_key_value_heads.to_string(), self.shape.head_dim.to_string());
        let past = graph.input(
            &format!("past_key_values.{layer}.{what}"),
            FLOAT,
            &["batch_size", &heads, "past_sequence_length", &size],
        );
        let all = graph.op_with("Concat", &[&past, new], int("axis", 2));
        graph.output(
            &format!("present.{layer}.{what}"),
            &all,
            &["batch_size", &heads, "total_sequence_length", &size],
        );
        graph.op_list("Unsqueeze", &all, &[2])
    }

    fn attention(&mut self, hidden: &str, layer: usize) -> String {
        let [heads, key_heads, size] =
            [self.shape.num_attention_heads, self.shape.num_key_value_heads, self.shape.head_dim]
                .map(|n| n as i64);
        let normed = self.norm(hidden, Slot::Layer(layer, Part::AttentionNorm));
        let operand = self.matrices.operand(&mut self.graph, &normed);
        let [queries, keys, values] = [Part::Query, Part::Key, Part::Value].map(|part| {
            let projected = self.matrices.multiply(&mut self.graph, &operand, Slot::Layer(layer, part));
            let split = self.graph.op_list("Reshape", &projected, &[0, 0, -1, size]);
            self.graph.op_with("Transpose", &[&split], ints("perm", &[0, 2, 1, 3]))
        });
        let (queries, keys) = (self.rotate(&queries), self.rotate(&keys));
        let (keys, values) = (self.remember(&keys, layer, "key"), self.remember(&values, layer, "value"));

        // The query heads of a group broadcast over their one key head.
        let graph = &mut self.graph;
        let queries = graph.op_list("Reshape", &queries, &[0, key_heads, heads / key_heads, -1, size]);
        let keys = graph.op_with("Transpose", &[&keys], ints("perm", &[0, 1, 2, 4, 3]));
        let scores = graph.op("MatMul", &[&queries, &keys]);
        let scores = graph.op_scalar("Mul", &scores, (size as f32).powf(-0.5));
        let scores = graph.op("Add", &[&scores, &self.mask]);
        let weights = graph.op_with("Softmax", &[&scores], int("axis", -1));
        let mixed = graph.op("MatMul", &[&weights, &values]);
        let mixed = graph.op_with("Transpose", &[&mixed], ints("perm", &[0, 3, 1, 2, 4]));
        let mixed = graph.op_list("Reshape", &mixed, &[0, 0, heads * size]);
        self.matrices.project(graph, &mixed, Slot::Layer(layer, Part::Output))
    }

    fn mlp(&mut self, hidden: &str, layer: usize) -> String {
        let normed = self.norm(hidden, Slot::Layer(layer, Part::MlpNorm));
        let (graph, matrices) = (&mut self.graph, &self.matrices);
        let operand = matrices.operand(graph, &normed);
        let [gate, up] =
            [Part::Gate, Part::Up].map(|part| matrices.multiply(graph, &operand, Slot::Layer(layer, part)));
        let sigmoid = graph.op("Sigmoid", &[&gate]);
        let silu = graph.op("Mul", &[&gate, &sigmoid]);
        let gated = graph.op("Mul", &[&silu, &up]);
        matrices.project_levelled(graph, &gated, Slot::Layer(layer, Part::Down))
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
        let model = Model::sample(true);
        for (reduce_range, limit) in [(true, 64), (false, 127)] {
            let (_, graph) = written(&model, Precision::Int8 { reduce_range }, usize::MAX);
            let matrices: Vec<_> = graph.initializer.iter().filter(|tensor| tensor.dims.len() == 2).collect();
            assert_eq!(matrices.len(), 1 + 2 * 7);
            for matrix in matrices {
                assert_eq!(matrix.raw_data.iter().map(|step| step.cast_signed().abs()).max(), Some(limit));
                assert!(
                    graph
                        .node
                        .iter()
                        .any(|node| node.op_type == "MatMulInteger" && node.input[1] == matrix.name)
                );
            }
        }
    }

    #[test]
    fn a_large_model_keeps_its_weights_in_a_side_file() {
        let model = Model::sample(false);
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
        assert_eq!(checked.count(), 2 + 2 * 7);
    }
}
