//! The weights in a graph, as floats, int8 or int4: products with them, and lookups in tables.

use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};

use super::builder::{Builder, Precision};
use super::graph::{int, ints};
use super::proto::{FLOAT, INT32, UINT8};
use crate::export::quantize::{self, BLOCK, Quantized};
use crate::export::scheme::{QuantScheme, scales_per_token};

/// The initializers of an embedding table.
struct Table {
    values: String,
    /// Where the values are int8.
    scales: Option<String>,
    /// A token's values are a column.
    transposed: bool,
}

impl Builder<'_> {
    fn scheme(&self, param: ParamId) -> QuantScheme {
        match self.precision {
            Precision::F32 => QuantScheme::Float,
            Precision::Int8 { overrides, .. } => overrides.get(&param).cloned().unwrap_or(QuantScheme::Int8),
        }
    }

    /// Empty, which leaves an optional input out, where the model has no such vector.
    pub fn vector(&mut self, param: ParamId) -> String {
        match self.model.weights.get(&param) {
            Some(values) => self.graph.floats(param.to_string(), &[values.len()], values),
            None => String::new(),
        }
    }

    /// The steps as [inputs, outputs], and each output's scale.
    fn int8_matrix(&mut self, param: ParamId, matrix: &Matrix) -> (String, String) {
        let reduce_range = matches!(self.precision, Precision::Int8 { reduce_range: true, .. });
        let Quantized { scales, steps } = quantize::per_row(matrix, reduce_range);
        let shape = [matrix.ncols(), matrix.nrows()];
        let steps = self.graph.steps(format!("{param}_quantized"), &shape, steps.t());
        let scales = self.graph.floats(format!("{param}_scale"), &[scales.len()], &scales);
        (steps, scales)
    }

    /// As [inputs, outputs].
    fn float_matrix(&mut self, param: ParamId) -> String {
        let matrix = &self.model.weights[&param];
        self.graph.floats(param.to_string(), &[matrix.ncols(), matrix.nrows()], matrix.t())
    }

    /// A tied table is stored once, as the product needs it, since a lookup can take a column as well as a row.
    fn table(&mut self, param: ParamId) -> Table {
        let table = &self.model.weights[&param];
        let tied = param == self.arch.head();
        match self.scheme(param) {
            QuantScheme::Float if tied => {
                Table { values: self.float_matrix(param), scales: None, transposed: true }
            }
            QuantScheme::Float => {
                let values = self.graph.floats(param.to_string(), table.shape(), table);
                Table { values, scales: None, transposed: false }
            }
            QuantScheme::Int8 if tied => {
                let (values, scales) = self.int8_matrix(param, table);
                Table { values, scales: Some(scales), transposed: true }
            }
            _ => {
                let Quantized { scales, steps } = quantize::per_row(table, false);
                let scales = self.graph.floats(format!("{param}_row_scale"), &[table.nrows(), 1], &scales);
                let values = self.graph.steps(format!("{param}_rows"), table.shape(), &steps);
                Table { values, scales: Some(scales), transposed: false }
            }
        }
    }

    /// [batch, tokens] to [batch, tokens, width].
    pub fn look_up(&mut self, module: Module, ids: &str) -> String {
        if self.scheme(module.param()) == QuantScheme::Int4 {
            return self.look_up_in_four_bits(module.param(), ids);
        }
        let table = self.table(module.param());
        let graph = &mut self.graph;
        let axis = i64::from(table.transposed);
        let mut found = graph.op_with("Gather", &[&table.values, ids], [int("axis", axis)]);
        if let Some(scales) = table.scales {
            let steps = graph.cast(&found, FLOAT);
            let scales = graph.op("Gather", &[&scales, ids]);
            found = graph.op("Mul", &[&steps, &scales]);
        }
        if table.transposed {
            found = graph.op_with("Transpose", &[&found], [ints("perm", &[1, 2, 0])]);
        }
        found
    }

    /// The steps as [rows, blocks, 16 bytes], with a block's neighbours in one byte, and the scales as [rows, blocks].
    fn int4_matrix(&mut self, param: ParamId) -> (String, String) {
        let matrix = &self.model.weights[&param];
        let rows = matrix.nrows();
        let blocks = matrix.ncols().div_ceil(BLOCK);
        let Quantized { scales, steps } = quantize::in_four_bits(matrix);
        let steps: Vec<i8> = steps.into_iter().collect();
        let bytes = steps.as_chunks().0.iter().map(|[low, high]| quantize::pack(*low, *high));
        let steps = self.graph.constant(format!("{param}_nibbles"), UINT8, &[rows, blocks, BLOCK / 2], bytes);
        (steps, self.graph.floats(format!("{param}_block_scale"), &[rows, blocks], &scales))
    }

    /// Each byte is looked up in turn, in a table of its two steps. That takes only standard operators.
    fn look_up_in_four_bits(&mut self, param: ParamId, ids: &str) -> String {
        let (steps, scales) = self.int4_matrix(param);
        let width = self.arch.hidden_size;
        let graph = &mut self.graph;
        let pairs: Vec<f32> = (0..=u8::MAX).flat_map(quantize::unpack).collect();
        let pairs = graph.floats("nibble_pairs".into(), &[256, 2], &pairs);
        let bytes = graph.op("Gather", &[&steps, ids]);
        let bytes = graph.cast(&bytes, INT32);
        let steps = graph.op("Gather", &[&pairs, &bytes]);
        let scales = graph.op("Gather", &[&scales, ids]);
        let scales = graph.op_list("Unsqueeze", &scales, &[3, 4]);
        let blocks = graph.op("Mul", &[&steps, &scales]);
        let padded = graph.op_list("Reshape", &blocks, &[0, 0, width.next_multiple_of(BLOCK) as i64]);
        let start = graph.integers(&[1], &[0]);
        graph.slice(&padded, 2, &start, width as i64)
    }

    pub fn project(&mut self, input: &str, param: ParamId) -> String {
        let matrix = &self.model.weights[&param];
        let bias = self.vector(param.with(ParamKind::Bias));
        match self.scheme(param) {
            QuantScheme::Int8 => self.project_int8(input, param, matrix, &bias),
            QuantScheme::Smoothed(factors) => {
                let divisors = self.graph.floats(format!("{param}_smoothing"), &[factors.len()], &factors);
                let input = self.graph.op("Div", &[input, &divisors]);
                self.project_int8(&input, param, &(matrix * &factors), &bias)
            }
            QuantScheme::Int4 => {
                let stored = self.int4_matrix(param);
                let product = self.multiply_in_blocks(input, param, stored, 4);
                self.add_bias(product, &bias)
            }
            QuantScheme::Blocks => {
                let stored = self.block_matrix(param, matrix);
                let product = self.multiply_in_blocks(input, param, stored, 8);
                self.add_bias(product, &bias)
            }
            QuantScheme::Float => {
                let matrix = self.float_matrix(param);
                let product = self.graph.op("MatMul", &[input, &matrix]);
                self.add_bias(product, &bias)
            }
        }
    }

    fn add_bias(&mut self, product: String, bias: &str) -> String {
        if bias.is_empty() { product } else { self.graph.op("Add", &[&product, bias]) }
    }

    /// The steps as [outputs, blocks, 32], and the scales as [outputs, blocks].
    fn block_matrix(&mut self, param: ParamId, matrix: &Matrix) -> (String, String) {
        let (outputs, inputs) = matrix.dim();
        let blocks = inputs.div_ceil(BLOCK);
        let Quantized { scales, steps } = quantize::per_block(matrix);
        // Unsigned, around the operator's default zero point of 128.
        let bytes = steps.iter().map(|step| step.cast_unsigned() ^ 0x80);
        let steps = self.graph.constant(format!("{param}_blocks"), UINT8, &[outputs, blocks, BLOCK], bytes);
        let scales = self.graph.floats(format!("{param}_block_scale"), &[outputs, blocks], &scales);
        (steps, scales)
    }

    fn multiply_in_blocks(
        &mut self,
        input: &str,
        param: ParamId,
        (steps, scales): (String, String),
        bits: i64,
    ) -> String {
        let [outputs, inputs] = self.arch.shape(param);
        let attributes = [
            int("K", inputs as i64),
            int("N", outputs as i64),
            int("bits", bits),
            int("block_size", BLOCK as i64),
            int("accuracy_level", 4),
        ];
        self.graph.op_with("MatMulNBits", &[input, &steps, &scales], attributes)
    }

    fn project_int8(&mut self, input: &str, param: ParamId, matrix: &Matrix, bias: &str) -> String {
        if let Some((diagonal, rest)) = quantize::split_diagonal(param, matrix) {
            let (steps, scales) = self.int8_matrix(param, &rest);
            let graph = &mut self.graph;
            let diagonal = graph.floats(format!("{param}_diagonal"), &[diagonal.len()], &diagonal);
            let own = graph.op("Mul", &[input, &diagonal]);
            let others = graph.op("DynamicQuantizeMatMul", &[input, &steps, &scales, "", bias]);
            return graph.op("Add", &[&own, &others]);
        }
        let (steps, scales) = self.int8_matrix(param, matrix);
        let graph = &mut self.graph;
        if !scales_per_token(self.arch, param) {
            return graph.op("DynamicQuantizeMatMul", &[input, &steps, &scales, "", bias]);
        }
        let magnitudes = graph.op("Abs", &[input]);
        let largest = graph.op_with("ReduceMax", &[&magnitudes], [ints("axes", &[-1])]);
        let largest = graph.op_scalar("Add", &largest, 1e-12);
        let scaled = graph.op("Div", &[input, &largest]);
        let product = graph.op("DynamicQuantizeMatMul", &[&scaled, &steps, &scales]);
        graph.op("Mul", &[&product, &largest])
    }
}
