//! Layer norms and RMS norms in a graph.

use toolkit_runtime::kernels::norm::NormKind;
use toolkit_runtime::model::param::{ParamId, ParamKind};

use super::builder::Builder;
use super::graph::{ints, real};

/// The hidden states between two branches.
pub struct Hidden {
    /// What the next branch is added to.
    pub residual: String,
    /// What the next branch reads.
    pub normed: String,
}

impl Builder<'_> {
    /// Does nothing where the model has no such norm.
    pub fn norm(&mut self, hidden: &str, param: ParamId) -> String {
        if !self.arch.has(param) {
            return hidden.into();
        }
        let weight = self.vector(param);
        let bias = self.vector(param.with(ParamKind::Bias));
        let epsilon = self.arch.norm_eps as f32;
        let graph = &mut self.graph;
        if self.arch.family.norm == NormKind::Layer {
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

    pub fn add_and_norm(&mut self, residual: &str, branch: &str, param: ParamId) -> Hidden {
        let weight = self.vector(param);
        let bias = self.vector(param.with(ParamKind::Bias));
        let (op_type, inputs) = match self.arch.family.norm {
            NormKind::Layer => ("SkipLayerNormalization", vec![branch, residual, &weight, &bias]),
            NormKind::Rms => ("SkipSimplifiedLayerNormalization", vec![branch, residual, &weight]),
        };
        let attributes = vec![real("epsilon", self.arch.norm_eps as f32)];
        let normed = format!("{param}_normed");
        if self.arch.family.norm_after {
            self.graph.node(op_type, &inputs, vec![normed.clone()], attributes);
            return Hidden { residual: normed.clone(), normed };
        }
        // The sum is the fourth output, after two statistics that are left out.
        let sum = format!("{param}_sum");
        let outputs = vec![normed.clone(), String::new(), String::new(), sum.clone()];
        self.graph.node(op_type, &inputs, outputs, attributes);
        Hidden { residual: sum, normed }
    }
}
