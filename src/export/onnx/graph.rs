//! Builds an ONNX graph node by node, and writes it. A value is known by its name.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use prost::Message;
use toolkit_store::atomic;

use super::proto::{self, Attribute, FLOAT, INT8, INT64};

const OPSET: i64 = 17;
/// The domain of ONNX Runtime's fused operators.
const FUSED_DOMAIN: &str = "com.microsoft";
/// Those of them that are used.
const FUSED_OPS: [&str; 8] = [
    "DynamicQuantizeMatMul",
    "FusedMatMul",
    "Gelu",
    "MatMulNBits",
    "MultiHeadAttention",
    "QuickGelu",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
];
/// Tensors that start at page boundaries let the runtime map a side file.
const PAGE: usize = 4096;

#[derive(Default)]
pub struct Graph(proto::Graph);

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), i: Some(value), r#type: 2, ..Attribute::default() }
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute { name: name.into(), ints: values.to_vec(), r#type: 7, ..Attribute::default() }
}

pub fn real(name: &str, value: f32) -> Attribute {
    Attribute { name: name.into(), f: Some(value), r#type: 1, ..Attribute::default() }
}

/// A number, or else the name of a size that varies.
fn dimension(size: &str) -> proto::Dimension {
    match size.parse() {
        Ok(size) => proto::Dimension { dim_value: Some(size), dim_param: None },
        Err(_) => proto::Dimension { dim_value: None, dim_param: Some(size.into()) },
    }
}

fn value_info(name: &str, elem_type: i32, dimensions: &[&str]) -> proto::ValueInfo {
    let shape = proto::Shape { dim: dimensions.iter().copied().map(dimension).collect() };
    proto::ValueInfo {
        name: name.into(),
        r#type: proto::Type { tensor_type: proto::TensorType { elem_type, shape } },
    }
}

impl Graph {
    pub fn input(&mut self, name: &str, elem_type: i32, dimensions: &[&str]) -> String {
        self.0.input.push(value_info(name, elem_type, dimensions));
        name.into()
    }

    /// A number that a client may feed, and need not.
    pub fn optional_input(&mut self, name: &str, default: i64) -> String {
        self.constant(name.into(), INT64, &[], default.to_le_bytes().into_iter());
        self.input(name, INT64, &[])
    }

    /// Makes the last node's result an output, by which name it is known from then on.
    pub fn output(&mut self, name: &str, dimensions: &[&str]) -> String {
        if let Some(node) = self.0.node.last_mut() {
            node.output[0] = name.into();
        }
        self.0.output.push(value_info(name, FLOAT, dimensions));
        name.into()
    }

    /// For clients that take the outputs by position.
    pub fn move_output_first(&mut self, name: &str) {
        self.0.output.sort_by_key(|output| output.name != name);
    }

    pub fn node(&mut self, op_type: &str, inputs: &[&str], output: Vec<String>, attribute: Vec<Attribute>) {
        let name = format!("{op_type}_{}", self.0.node.len());
        let input = inputs.iter().map(|name| (*name).into()).collect();
        let domain = if FUSED_OPS.contains(&op_type) { FUSED_DOMAIN.into() } else { String::new() };
        self.0.node.push(proto::Node { input, output, name, op_type: op_type.into(), attribute, domain });
    }

    pub fn op_many<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        attributes: Vec<Attribute>,
    ) -> [String; N] {
        let outputs = std::array::from_fn(|output| format!("v{}_{output}", self.0.node.len()));
        self.node(op_type, inputs, outputs.to_vec(), attributes);
        outputs
    }

    pub fn op_with<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        attributes: [Attribute; N],
    ) -> String {
        let [output] = self.op_many(op_type, inputs, attributes.into());
        output
    }

    pub fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, [])
    }

    /// An operator whose second input is a list of integers: a shape, or axes.
    pub fn op_list(&mut self, op_type: &str, input: &str, list: &[i64]) -> String {
        let list = self.integers(&[list.len()], list);
        self.op(op_type, &[input, &list])
    }

    /// An operator whose second input is one number.
    pub fn op_scalar(&mut self, op_type: &str, input: &str, value: f32) -> String {
        let value = self.scalar(value);
        self.op(op_type, &[input, &value])
    }

    /// `start` names a list of one number.
    pub fn slice(&mut self, input: &str, axis: i64, start: &str, end: i64) -> String {
        let end = self.integers(&[1], &[end]);
        let axis = self.integers(&[1], &[axis]);
        self.op("Slice", &[input, start, &end, &axis])
    }

    pub fn split<const N: usize>(&mut self, input: &str, axis: i64, sizes: [usize; N]) -> [String; N] {
        let sizes = self.integers(&[N], &sizes.map(|size| size as i64));
        self.op_many("Split", &[input, &sizes], vec![int("axis", axis)])
    }

    pub fn cast(&mut self, input: &str, to: i32) -> String {
        self.op_with("Cast", &[input], [int("to", to.into())])
    }

    /// A name is stored once, however often it is asked for.
    pub fn constant(
        &mut self,
        name: String,
        data_type: i32,
        shape: &[usize],
        bytes: impl Iterator<Item = u8>,
    ) -> String {
        if !self.0.initializer.iter().any(|tensor| tensor.name == name) {
            let dims = shape.iter().map(|size| *size as i64).collect();
            self.0.initializer.push(proto::Tensor {
                dims,
                data_type,
                name: name.clone(),
                raw_data: bytes.collect(),
                ..Default::default()
            });
        }
        name
    }

    pub fn floats<'a>(
        &mut self,
        name: String,
        shape: &[usize],
        values: impl IntoIterator<Item = &'a f32>,
    ) -> String {
        self.constant(name, FLOAT, shape, values.into_iter().flat_map(|value| value.to_le_bytes()))
    }

    pub fn steps<'a>(
        &mut self,
        name: String,
        shape: &[usize],
        values: impl IntoIterator<Item = &'a i8>,
    ) -> String {
        self.constant(name, INT8, shape, values.into_iter().map(|step| step.cast_unsigned()))
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.floats(format!("float_{value:e}"), &[], &[value])
    }

    pub fn integers(&mut self, shape: &[usize], values: &[i64]) -> String {
        let mut name = format!("int{}d", shape.len());
        for value in values {
            name += &format!("_{value}");
        }
        self.constant(name, INT64, shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }

    /// Past `inline_limit` bytes, the weights go in a side file.
    pub fn write(mut self, path: &Path, inline_limit: usize) -> Result<()> {
        if self.0.encoded_len() > inline_limit {
            self.move_matrices_to(&path.with_extension("onnx_data"))?;
        }
        let model = proto::Model {
            ir_version: 8,
            producer_name: "toolkit".into(),
            graph: proto::Graph { name: "model".into(), ..self.0 },
            opset_import: vec![
                proto::OperatorSet { domain: String::new(), version: OPSET },
                proto::OperatorSet { domain: FUSED_DOMAIN.into(), version: 1 },
            ],
        };
        atomic::write(path, model.encode_to_vec())
    }

    fn move_matrices_to(&mut self, side_file: &Path) -> Result<()> {
        let location = side_file.file_name().unwrap_or_default().to_string_lossy();
        let entry = |key: &str, value: String| proto::Entry { key: key.into(), value };
        atomic::write_with(side_file, |file| {
            let mut offset = 0_usize;
            for tensor in self.0.initializer.iter_mut().filter(|tensor| tensor.dims.len() >= 2) {
                let mut bytes = std::mem::take(&mut tensor.raw_data);
                tensor.external_data = vec![
                    entry("location", location.to_string()),
                    entry("offset", offset.to_string()),
                    entry("length", bytes.len().to_string()),
                ];
                tensor.data_location = 1;
                bytes.resize(bytes.len().next_multiple_of(PAGE), 0);
                file.write_all(&bytes)?;
                offset += bytes.len();
            }
            Ok(())
        })
    }
}
