//! The weights in a graph, as floats or as int8: products with them, and lookups in the token table.

use super::Precision;
use super::graph::{Graph, int, ints};
use super::proto::FLOAT;
use crate::export::quantize;
use crate::model::{Model, Slot};

pub struct Matrices<'a> {
    pub model: &'a Model,
    pub precision: Precision,
}

/// An activation made ready for products: as it is, or as uint8 with a zero point and a scale.
pub enum Operand {
    Float(String),
    Quantized { steps: String, zero: String, scale: String },
}

impl Matrices<'_> {
    /// The matrix as [inputs, outputs], and for int8 each output's scale. A tied table is stored this way too,
    /// once, since the product needs it so and the lookup can take a column as well as a row.
    fn stored(&self, graph: &mut Graph, slot: Slot) -> (String, Option<String>) {
        let matrix = &self.model.weights[&slot];
        let shape = [matrix.ncols(), matrix.nrows()];
        let Precision::Int8 { reduce_range } = self.precision else {
            return (graph.floats(slot.to_string(), &shape, matrix.t()), None);
        };
        let only_looked_up = slot == Slot::Embedding && slot != self.model.architecture.head();
        let (scales, steps) = quantize::per_row(matrix, reduce_range && !only_looked_up);
        let steps = graph.steps(format!("{slot}_quantized"), &shape, steps.t());
        (steps, Some(graph.floats(format!("{slot}_scale"), &[scales.len()], &scales)))
    }

    /// [batch, tokens] to [batch, tokens, width].
    pub fn embed(&self, graph: &mut Graph, ids: &str) -> String {
        let (table, scales) = self.stored(graph, Slot::Embedding);
        let mut columns = graph.op_with("Gather", &[&table, ids], int("axis", 1));
        if let Some(scales) = scales {
            let (steps, scales) = (graph.cast(&columns, FLOAT), graph.op("Gather", &[&scales, ids]));
            columns = graph.op("Mul", &[&steps, &scales]);
        }
        graph.op_with("Transpose", &[&columns], ints("perm", &[1, 2, 0]))
    }

    pub fn operand(&self, graph: &mut Graph, input: &str) -> Operand {
        if let Precision::F32 = self.precision {
            return Operand::Float(input.into());
        }
        let [steps, scale, zero] = graph.op_many("DynamicQuantizeLinear", &[input], Vec::new());
        Operand::Quantized { steps, zero, scale }
    }

    /// The int8 form is the pattern that ONNX Runtime fuses into one kernel.
    pub fn multiply(&self, graph: &mut Graph, operand: &Operand, slot: Slot) -> String {
        match (operand, self.stored(graph, slot)) {
            (Operand::Float(input), (matrix, _)) => graph.op("MatMul", &[input, &matrix]),
            (Operand::Quantized { steps, zero, scale }, (matrix, scales)) => {
                let matrix_zero = graph.steps("weight_zero_point".into(), &[], &[0]);
                let sums = graph.op("MatMulInteger", &[steps, &matrix, zero, &matrix_zero]);
                let (sums, scales) =
                    (graph.cast(&sums, FLOAT), graph.op("Mul", &[scale, &scales.unwrap_or_default()]));
                graph.op("Mul", &[&sums, &scales])
            }
        }
    }

    pub fn project(&self, graph: &mut Graph, input: &str, slot: Slot) -> String {
        let operand = self.operand(graph, input);
        self.multiply(graph, &operand, slot)
    }

    /// For an input where some tokens are far larger than others. Dynamic quantization takes one scale for
    /// them all, so each token is brought to the same size first, and back afterwards.
    pub fn project_levelled(&self, graph: &mut Graph, input: &str, slot: Slot) -> String {
        if let Precision::F32 = self.precision {
            return self.project(graph, input, slot);
        }
        let magnitudes = graph.op("Abs", &[input]);
        let largest = graph.op_with("ReduceMax", &[&magnitudes], ints("axes", &[-1]));
        let largest = graph.op_scalar("Max", &largest, 1e-12);
        let levelled = graph.op("Div", &[input, &largest]);
        let product = self.project(graph, &levelled, slot);
        graph.op("Mul", &[&product, &largest])
    }
}
