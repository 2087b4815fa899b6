//! Attention in a graph: its mask, its angles and its cache.

use super::Builder;
use super::graph::{int, ints};
use super::proto::{FLOAT, INT32};
use crate::model::{Output, Part};

impl Builder<'_> {
    /// Builds a value once, however many layers ask for it.
    fn once(&mut self, key: String, build: impl FnOnce(&mut Self) -> String) -> String {
        if !self.built.contains_key(&key) {
            let value = build(self);
            self.built.insert(key.clone(), value);
        }
        self.built[&key].clone()
    }

    /// The numbers of the tokens of an input, from `first`.
    pub(super) fn count_up(&mut self, first: &str, input: &str) -> String {
        let (one, end) = (self.graph.integers(&[], &[1]), self.length(input));
        self.graph.op("Range", &[first, &end, &one])
    }

    fn length(&mut self, input: &str) -> String {
        self.once(format!("length of {input}"), |Self { graph, .. }| {
            let (shape, one) = (graph.op("Shape", &[input]), graph.integers(&[], &[1]));
            graph.op("Gather", &[&shape, &one])
        })
    }

    /// [batch or 1, tokens]. Only a generator is told them: other graphs are padded on the right.
    pub(super) fn positions(&mut self) -> String {
        if self.shape.output == Output::Tokens {
            return "position_ids".into();
        }
        self.once("positions".into(), |builder| {
            let zero = builder.graph.integers(&[], &[0]);
            let positions = builder.count_up(&zero, "input_ids");
            builder.graph.op_list("Unsqueeze", &positions, &[0])
        })
    }

    /// [batch, 1, 1, tokens or 1, all tokens]: 0 where a token sees another.
    fn mask(&mut self, reach: Option<usize>) -> String {
        self.once(format!("mask {reach:?}"), |builder| {
            let zero = builder.graph.integers(&[], &[0]);
            let attended = builder.graph.op_list("Unsqueeze", "attention_mask", &[1, 2, 3]);
            let mut seen = builder.graph.op("Greater", &[&attended, &zero]);
            if builder.shape.causal || reach.is_some() {
                let (new, all) = (builder.length("input_ids"), builder.length("attention_mask"));
                let past = builder.graph.op("Sub", &[&all, &new]);
                let (queries, keys) =
                    (builder.count_up(&past, "attention_mask"), builder.count_up(&zero, "attention_mask"));
                let graph = &mut builder.graph;
                let queries = graph.op_list("Unsqueeze", &queries, &[1]);
                let near = match reach {
                    None => graph.op("LessOrEqual", &[&keys, &queries]),
                    Some(reach) => {
                        let (gap, reach) =
                            (graph.op("Sub", &[&keys, &queries]), graph.integers(&[], &[reach as i64]));
                        let distance = graph.op("Abs", &[&gap]);
                        graph.op("LessOrEqual", &[&distance, &reach])
                    }
                };
                seen = graph.op("And", &[&near, &seen]);
            }
            let (open, hidden) = (builder.graph.scalar(0.0), builder.graph.scalar(-1e30));
            builder.graph.op("Where", &[&seen, &open, &hidden])
        })
    }

    /// Turns [batch, heads, tokens, size]. The first half's angles are negated, which gives their sines' minus sign.
    fn rotate(&mut self, heads: &str, theta: f64) -> String {
        let angles = self.once(format!("angles {theta}"), |builder| {
            let (half, positions) = (builder.shape.frequencies(theta), builder.positions());
            let frequencies: Vec<f32> = half.iter().map(|frequency| -frequency).chain(half.clone()).collect();
            let graph = &mut builder.graph;
            let frequencies =
                graph.floats(format!("rotary_frequencies_{theta}"), &[frequencies.len()], &frequencies);
            let positions = graph.cast(&positions, FLOAT);
            let positions = graph.op_list("Unsqueeze", &positions, &[1, 3]);
            graph.op("Mul", &[&positions, &frequencies])
        });
        let [cos, sin] = ["Cos", "Sin"]
            .map(|of| self.once(format!("{of} {theta}"), |builder| builder.graph.op(of, &[&angles])));
        let graph = &mut self.graph;
        let [first, second] = graph.split(heads, -1, [self.shape.head_dim / 2; 2]);
        let swapped = graph.op_with("Concat", &[&second, &first], [int("axis", -1)]);
        let (straight, crossed) = (graph.op("Mul", &[heads, &cos]), graph.op("Mul", &[&swapped, &sin]));
        graph.op("Add", &[&straight, &crossed])
    }

    /// Adds to a generator's cache, and returns all as [batch, key heads, 1, all tokens, size].
    fn remember(&mut self, mut all: String, layer: usize, what: &str) -> String {
        let (graph, heads, size) =
            (&mut self.graph, self.shape.num_key_value_heads.to_string(), self.shape.head_dim.to_string());
        if self.shape.output == Output::Tokens {
            let shape = |length| ["batch_size", &heads, length, &size];
            let past = graph.input(
                &format!("past_key_values.{layer}.{what}"),
                FLOAT,
                &shape("past_sequence_length"),
            );
            graph.op_with("Concat", &[&past, &all], [int("axis", 2)]);
            all = graph.output(&format!("present.{layer}.{what}"), &shape("total_sequence_length"));
        }
        graph.op_list("Unsqueeze", &all, &[2])
    }

    /// From the stacked queries, keys and values to [batch, tokens, heads x size].
    pub(super) fn attend(&mut self, qkv: &str, layer: usize) -> String {
        let shape = self.shape;
        let (heads, key_heads, size) = (shape.num_attention_heads, shape.num_key_value_heads, shape.head_dim);
        let Some(theta) = shape.layers[layer].rope_theta else {
            let [queries, keys, values] = self.graph.split(qkv, -1, [heads * size; 3]);
            let mask = self.once("padding".into(), |builder| builder.graph.cast("attention_mask", INT32));
            return self.graph.op_with(
                "MultiHeadAttention",
                &[&queries, &keys, &values, "", &mask],
                [int("num_heads", heads as i64)],
            );
        };
        let by_head = self.graph.op_list("Reshape", qkv, &[0, 0, -1, size as i64]);
        let by_head = self.graph.op_with("Transpose", &[&by_head], [ints("perm", &[0, 2, 1, 3])]);
        let [mut turning, values] = self.graph.split(&by_head, 1, [heads + key_heads, key_heads]);
        if shape.has(Part::QueryNorm.of(layer)) {
            let [queries, keys] = self.graph.split(&turning, 1, [heads, key_heads]);
            let (queries, keys) =
                (self.norm(&queries, Part::QueryNorm.of(layer)), self.norm(&keys, Part::KeyNorm.of(layer)));
            turning = self.graph.op_with("Concat", &[&queries, &keys], [int("axis", 1)]);
        }
        let turned = self.rotate(&turning, theta);
        let [queries, keys] = self.graph.split(&turned, 1, [heads, key_heads]);
        let (keys, values) = (self.remember(keys, layer, "key"), self.remember(values, layer, "value"));

        // The query heads of a group broadcast over their one key head.
        let (mask, graph) = (self.mask(shape.layers[layer].reach), &mut self.graph);
        let queries = graph.op_list(
            "Reshape",
            &queries,
            &[0, key_heads as i64, (heads / key_heads) as i64, -1, size as i64],
        );
        let flags = [int("transB", 1), super::graph::real("alpha", (size as f32).powf(-0.5))];
        let scores = graph.op_with("FusedMatMul", &[&queries, &keys], flags);
        let scores = graph.op("Add", &[&scores, &mask]);
        let weights = graph.op_with("Softmax", &[&scores], [int("axis", -1)]);
        let mixed = graph.op("MatMul", &[&weights, &values]);
        let mixed = graph.op_with("Transpose", &[&mixed], [ints("perm", &[0, 3, 1, 2, 4])]);
        graph.op_list("Reshape", &mixed, &[0, 0, (heads * size) as i64])
    }
}
