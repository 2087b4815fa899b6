//! Attention in a graph: its mask, its angles and its cache.

use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::distance_bias::{BUCKETS, DistanceBias, REACH};
use toolkit_runtime::model::param::Module;

use super::builder::Builder;
use super::graph::{int, ints, real};
use super::proto::{FLOAT, INT32};

impl Builder<'_> {
    /// From the stacked queries, keys and values to [batch, tokens, heads x size].
    pub fn attend(&mut self, qkv: &str, layer: usize) -> String {
        match self.arch.layers[layer].rope_theta {
            Some(theta) => self.attend_with_rope(qkv, layer, theta),
            None => self.attend_fused(qkv),
        }
    }

    fn attend_fused(&mut self, qkv: &str) -> String {
        let heads = self.arch.num_attention_heads;
        let [queries, keys, values] = self.graph.split(qkv, -1, [heads * self.arch.head_dim; 3]);
        let mask = self.once("padding", |builder| builder.graph.cast("attention_mask", INT32));
        let attributes = [int("num_heads", heads as i64)];
        let mut inputs = vec![queries, keys, values, String::new(), mask];
        if self.arch.has(Module::DistanceBias.param()) {
            inputs.push(self.once("distance bias", Self::distance_bias));
        }
        let inputs: Vec<&str> = inputs.iter().map(String::as_str).collect();
        self.graph.op_with("MultiHeadAttention", &inputs, attributes)
    }

    /// [1, heads, tokens, tokens].
    fn distance_bias(&mut self) -> String {
        let param = Module::DistanceBias.param();
        let table = &self.model.weights[&param];
        let numbered = Matrix::from_shape_fn((BUCKETS, 1), |(bucket, _)| bucket as f32);
        let DistanceBias(buckets) = DistanceBias::new(numbered.view());
        let positions = self.positions();
        let graph = &mut self.graph;
        let of_queries = graph.op_with("Transpose", &[&positions], [ints("perm", &[1, 0])]);
        let gaps = graph.op("Sub", &[&positions, &of_queries]);
        let reach = graph.integers(&[], &[REACH as i64]);
        let shifted = graph.op("Add", &[&gaps, &reach]);
        let least = graph.integers(&[], &[0]);
        let most = graph.integers(&[], &[2 * REACH as i64]);
        let clipped = graph.op("Clip", &[&shifted, &least, &most]);
        let bytes = buckets.iter().flat_map(|bucket| (*bucket as i32).to_le_bytes());
        let by_gap = graph.constant("distance_buckets".into(), INT32, &[buckets.len()], bytes);
        let rows = graph.op("Gather", &[&by_gap, &clipped]);
        let table = graph.floats(param.to_string(), table.shape(), table);
        let biases = graph.op("Gather", &[&table, &rows]);
        let by_head = graph.op_with("Transpose", &[&biases], [ints("perm", &[2, 0, 1])]);
        graph.op_list("Unsqueeze", &by_head, &[0])
    }

    fn attend_with_rope(&mut self, qkv: &str, layer: usize, theta: f64) -> String {
        let arch = self.arch;
        let heads = arch.num_attention_heads;
        let key_heads = arch.num_key_value_heads;
        let size = arch.head_dim;
        let by_head = self.graph.op_list("Reshape", qkv, &[0, 0, -1, size as i64]);
        let by_head = self.graph.op_with("Transpose", &[&by_head], [ints("perm", &[0, 2, 1, 3])]);
        let [mut queries_and_keys, values] = self.graph.split(&by_head, 1, [heads + key_heads, key_heads]);
        if arch.has(Module::QueryNorm.of(layer)) {
            let [queries, keys] = self.graph.split(&queries_and_keys, 1, [heads, key_heads]);
            let queries = self.norm(&queries, Module::QueryNorm.of(layer));
            let keys = self.norm(&keys, Module::KeyNorm.of(layer));
            queries_and_keys = self.graph.op_with("Concat", &[&queries, &keys], [int("axis", 1)]);
        }
        let rotated = self.rotate(&queries_and_keys, theta);
        let [queries, keys] = self.graph.split(&rotated, 1, [heads, key_heads]);
        let keys = self.cache(keys, layer, "key");
        let values = self.cache(values, layer, "value");
        let mask = self.mask(arch.layers[layer].window);

        // The query heads of a group broadcast over their one key head.
        let graph = &mut self.graph;
        let by_group = [0, key_heads as i64, (heads / key_heads) as i64, -1, size as i64];
        let queries = graph.op_list("Reshape", &queries, &by_group);
        let attributes = [int("transB", 1), real("alpha", (size as f32).powf(-0.5))];
        let scores = graph.op_with("FusedMatMul", &[&queries, &keys], attributes);
        let scores = graph.op("Add", &[&scores, &mask]);
        let weights = graph.op_with("Softmax", &[&scores], [int("axis", -1)]);
        let mixed = graph.op("MatMul", &[&weights, &values]);
        let mixed = graph.op_with("Transpose", &[&mixed], [ints("perm", &[0, 3, 1, 2, 4])]);
        graph.op_list("Reshape", &mixed, &[0, 0, (heads * size) as i64])
    }

    /// Adds to a generator's cache, and returns all as [batch, key heads, 1, all tokens, size].
    fn cache(&mut self, mut all: String, layer: usize, name: &str) -> String {
        let graph = &mut self.graph;
        if self.arch.output.generates() {
            let heads = self.arch.num_key_value_heads.to_string();
            let size = self.arch.head_dim.to_string();
            let past_shape = ["batch_size", &heads, "past_sequence_length", &size];
            let present_shape = ["batch_size", &heads, "total_sequence_length", &size];
            let past = graph.input(&format!("past_key_values.{layer}.{name}"), FLOAT, &past_shape);
            graph.op_with("Concat", &[&past, &all], [int("axis", 2)]);
            all = graph.output(&format!("present.{layer}.{name}"), &present_shape);
        }
        graph.op_list("Unsqueeze", &all, &[2])
    }

    /// Rotates [batch, heads, tokens, size].
    fn rotate(&mut self, heads: &str, theta: f64) -> String {
        let angles = self.once(&format!("angles {theta}"), |builder| builder.angles(theta));
        let cos = self.once(&format!("cos {theta}"), |builder| builder.graph.op("Cos", &[&angles]));
        let sin = self.once(&format!("sin {theta}"), |builder| builder.graph.op("Sin", &[&angles]));
        let graph = &mut self.graph;
        let [first, second] = graph.split(heads, -1, [self.arch.head_dim / 2; 2]);
        let swapped = graph.op_with("Concat", &[&second, &first], [int("axis", -1)]);
        let straight = graph.op("Mul", &[heads, &cos]);
        let crossed = graph.op("Mul", &[&swapped, &sin]);
        graph.op("Add", &[&straight, &crossed])
    }

    /// The first half's angles are negated, which gives their sines' minus sign.
    fn angles(&mut self, theta: f64) -> String {
        let half = self.arch.frequencies(theta);
        let mut frequencies: Vec<f32> = half.iter().map(|frequency| -frequency).collect();
        frequencies.extend(half);
        let positions = self.positions();
        let graph = &mut self.graph;
        let frequencies =
            graph.floats(format!("rotary_frequencies_{theta}"), &[frequencies.len()], &frequencies);
        let positions = graph.cast(&positions, FLOAT);
        let positions = graph.op_list("Unsqueeze", &positions, &[1, 3]);
        graph.op("Mul", &[&positions, &frequencies])
    }

    /// [batch, 1, 1, tokens or 1, all tokens]: 0 where a token sees another.
    fn mask(&mut self, window: Option<usize>) -> String {
        self.once(&format!("mask {window:?}"), |builder| {
            let zero = builder.graph.integers(&[], &[0]);
            let attended = builder.graph.op_list("Unsqueeze", "attention_mask", &[1, 2, 3]);
            let mut seen = builder.graph.op("Greater", &[&attended, &zero]);
            if builder.arch.causal || window.is_some() {
                let in_range = builder.keys_in_range(window);
                seen = builder.graph.op("And", &[&in_range, &seen]);
            }
            let open = builder.graph.scalar(0.0);
            let hidden = builder.graph.scalar(-1e30);
            builder.graph.op("Where", &[&seen, &open, &hidden])
        })
    }

    /// [tokens, all tokens]: whether a key is within the query's window, or without a window, not after the query.
    fn keys_in_range(&mut self, window: Option<usize>) -> String {
        let zero = self.graph.integers(&[], &[0]);
        let new = self.length("input_ids");
        let all = self.length("attention_mask");
        let past = self.graph.op("Sub", &[&all, &new]);
        let queries = self.count_up(&past, "attention_mask");
        let keys = self.count_up(&zero, "attention_mask");
        let graph = &mut self.graph;
        let queries = graph.op_list("Unsqueeze", &queries, &[1]);
        let Some(window) = window else { return graph.op("LessOrEqual", &[&keys, &queries]) };
        let gap = graph.op("Sub", &[&keys, &queries]);
        let window = graph.integers(&[], &[window as i64]);
        let distance = graph.op("Abs", &[&gap]);
        graph.op("LessOrEqual", &[&distance, &window])
    }

    /// [batch or 1, tokens]. Only a generator is told them: other graphs are padded on the right.
    pub fn positions(&mut self) -> String {
        if self.arch.output.generates() {
            return "position_ids".into();
        }
        self.once("positions", |builder| {
            let zero = builder.graph.integers(&[], &[0]);
            let positions = builder.count_up(&zero, "input_ids");
            builder.graph.op_list("Unsqueeze", &positions, &[0])
        })
    }

    /// The numbers of the tokens of an input, from `first`.
    fn count_up(&mut self, first: &str, input: &str) -> String {
        let one = self.graph.integers(&[], &[1]);
        let end = self.length(input);
        self.graph.op("Range", &[first, &end, &one])
    }

    fn length(&mut self, input: &str) -> String {
        self.once(&format!("length of {input}"), |builder| {
            let shape = builder.graph.op("Shape", &[input]);
            let one = builder.graph.integers(&[], &[1]);
            builder.graph.op("Gather", &[&shape, &one])
        })
    }
}
