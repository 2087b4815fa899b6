//! The weights in a graph, as floats or as int8: products with them, and lookups in tables.

use ndarray::Array1;

use super::graph::{int, ints};
use super::proto::{FLOAT, UINT8};
use super::{Builder, Precision};
use crate::export::quantize::{self, BLOCK};
use crate::model::{Matrix, Part, Role, Slot};

/// How a matrix of an int8 graph is multiplied, from the cheapest to the most exact.
#[derive(Clone, Debug, PartialEq)]
pub enum Treatment {
    Int8,
    /// Each input channel is divided by its factor, and the weights multiplied, which tames large channels.
    Smoothed(Array1<f32>),
    /// Weights and inputs have a scale for each block of 32.
    Blocks,
    Float,
}

impl Treatment {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Smoothed(_) => "smoothed",
            Self::Blocks => "8-bit blocks",
            Self::Float => "float",
        }
    }
}

impl Builder<'_> {
    fn treatment(&self, slot: Slot) -> Treatment {
        match &self.precision {
            Precision::F32 => Treatment::Float,
            Precision::Int8 { repairs, .. } => repairs.get(&slot).cloned().unwrap_or(Treatment::Int8),
        }
    }

    /// Empty, which leaves an optional input out, where the model has no such vector.
    pub(super) fn vector(&mut self, slot: Slot) -> String {
        let values = self.model.weights.get(&slot);
        values.map(|values| self.graph.floats(slot.to_string(), &[values.len()], values)).unwrap_or_default()
    }

    /// The steps as [inputs, outputs], and each output's scale.
    fn quantized(&mut self, slot: Slot, matrix: &Matrix) -> (String, String) {
        let (scales, steps) =
            quantize::per_row(matrix, matches!(self.precision, Precision::Int8 { reduce_range: true, .. }));
        let steps =
            self.graph.steps(format!("{slot}_quantized"), &[matrix.ncols(), matrix.nrows()], steps.t());
        (steps, self.graph.floats(format!("{slot}_scale"), &[scales.len()], &scales))
    }

    fn floats(&mut self, slot: Slot) -> String {
        let matrix = &self.model.weights[&slot];
        self.graph.floats(slot.to_string(), &[matrix.ncols(), matrix.nrows()], matrix.t())
    }

    /// [batch, tokens] to [batch, tokens, width]. A tied table is stored once, the way that the product needs it,
    /// since a lookup can take a column as well as a row.
    pub(super) fn look_up(&mut self, part: Part, ids: &str) -> String {
        let (slot, table) = (part.slot(), &self.model.weights[&part.slot()]);
        let (tied, shape) = (slot == self.shape.head(), [table.nrows(), table.ncols()]);
        let (stored, scales, by_column) = match self.treatment(slot) {
            Treatment::Float if tied => (self.floats(slot), None, true),
            Treatment::Float => (self.graph.floats(slot.to_string(), &shape, table), None, false),
            Treatment::Int8 if tied => {
                let (steps, scales) = self.quantized(slot, table);
                (steps, Some(scales), true)
            }
            _ => {
                let (scales, steps) = quantize::per_row(table, false);
                let scales = self.graph.floats(format!("{slot}_row_scale"), &[shape[0], 1], &scales);
                (self.graph.steps(format!("{slot}_rows"), &shape, &steps), Some(scales), false)
            }
        };
        let graph = &mut self.graph;
        let mut found = graph.op_with("Gather", &[&stored, ids], [int("axis", by_column.into())]);
        if let Some(scales) = scales {
            let (steps, scales) = (graph.cast(&found, FLOAT), graph.op("Gather", &[&scales, ids]));
            found = graph.op("Mul", &[&steps, &scales]);
        }
        if by_column { graph.op_with("Transpose", &[&found], [ints("perm", &[1, 2, 0])]) } else { found }
    }

    pub(super) fn project(&mut self, input: &str, slot: Slot) -> String {
        let (matrix, bias) = (&self.model.weights[&slot], self.vector(slot.with(Role::Bias)));
        let product = match self.treatment(slot) {
            Treatment::Int8 => return self.project_int8(input, slot, matrix, &bias),
            Treatment::Smoothed(factors) => {
                let divisors = self.graph.floats(format!("{slot}_smoothing"), &[factors.len()], &factors);
                let input = self.graph.op("Div", &[input, &divisors]);
                return self.project_int8(&input, slot, &(matrix * &factors), &bias);
            }
            Treatment::Blocks => {
                let ((outputs, inputs), (scales, steps)) = (matrix.dim(), quantize::per_block(matrix));
                let blocks = inputs.div_ceil(BLOCK);
                // Unsigned, around the operator's default zero point of 128.
                let bytes = steps.iter().map(|step| step.cast_unsigned() ^ 0x80);
                let steps =
                    self.graph.constant(format!("{slot}_blocks"), UINT8, &[outputs, blocks, BLOCK], bytes);
                let scales = self.graph.floats(format!("{slot}_block_scale"), &[outputs, blocks], &scales);
                let sizes = [
                    ("K", inputs),
                    ("N", outputs),
                    ("bits", 8),
                    ("block_size", BLOCK),
                    ("accuracy_level", 4),
                ];
                self.graph.op_with(
                    "MatMulNBits",
                    &[input, &steps, &scales],
                    sizes.map(|(name, size)| int(name, size as i64)),
                )
            }
            Treatment::Float => {
                let matrix = self.floats(slot);
                self.graph.op("MatMul", &[input, &matrix])
            }
        };
        if bias.is_empty() { product } else { self.graph.op("Add", &[&product, &bias]) }
    }

    fn project_int8(&mut self, input: &str, slot: Slot, matrix: &Matrix, bias: &str) -> String {
        if let Some((diagonal, rest)) = quantize::diagonal_apart(slot, matrix) {
            let (steps, scales) = self.quantized(slot, &rest);
            let graph = &mut self.graph;
            let diagonal = graph.floats(format!("{slot}_diagonal"), &[diagonal.len()], &diagonal);
            let (own, others) = (
                graph.op("Mul", &[input, &diagonal]),
                graph.op("DynamicQuantizeMatMul", &[input, &steps, &scales, "", bias]),
            );
            return graph.op("Add", &[&own, &others]);
        }
        let (steps, scales) = self.quantized(slot, matrix);
        let graph = &mut self.graph;
        if !super::is_levelled(self.shape, slot) {
            return graph.op("DynamicQuantizeMatMul", &[input, &steps, &scales, "", bias]);
        }
        let magnitudes = graph.op("Abs", &[input]);
        let largest = graph.op_with("ReduceMax", &[&magnitudes], [ints("axes", &[-1])]);
        let largest = graph.op_scalar("Add", &largest, 1e-12);
        let levelled = graph.op("Div", &[input, &largest]);
        let product = graph.op("DynamicQuantizeMatMul", &[&levelled, &steps, &scales]);
        graph.op("Mul", &[&product, &largest])
    }
}
