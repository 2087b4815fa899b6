//! Builds an ONNX graph node by node, and writes it. A value is known by its name.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use prost::Message;

use super::proto::{self, Attribute, FLOAT, INT8, INT64};
use crate::store::atomic;

const OPSET: i64 = 17;

#[derive(Default)]
pub struct Graph(proto::Graph);

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute { name: name.into(), i: Some(value), ints: Vec::new(), r#type: 2 }
}

pub fn ints(name: &str, values: &[i64]) -> Attribute {
    Attribute { name: name.into(), i: None, ints: values.to_vec(), r#type: 7 }
}

/// A dimension is a number, or else the name of a size that varies.
fn value_info(name: &str, elem_type: i32, dimensions: &[&str]) -> proto::ValueInfo {
    let dimension = |size: &&str| {
        let dim_value = size.parse().ok();
        proto::Dimension { dim_value, dim_param: dim_value.is_none().then(|| (*size).to_owned()) }
    };
    let shape = proto::Shape { dim: dimensions.iter().map(dimension).collect() };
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

    pub fn output(&mut self, name: &str, value: &str, dimensions: &[&str]) {
        self.node("Identity", &[value], vec![name.into()], Vec::new());
        self.0.output.push(value_info(name, FLOAT, dimensions));
    }

    /// For clients that take the outputs by position.
    pub fn move_output_first(&mut self, name: &str) {
        self.0.output.sort_by_key(|output| output.name != name);
    }

    fn node(&mut self, op_type: &str, inputs: &[&str], output: Vec<String>, attribute: Vec<Attribute>) {
        let (name, input) =
            (format!("{op_type}_{}", self.0.node.len()), inputs.iter().map(|name| (*name).into()).collect());
        self.0.node.push(proto::Node { input, output, name, op_type: op_type.into(), attribute });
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

    pub fn op_with(&mut self, op_type: &str, inputs: &[&str], attribute: Attribute) -> String {
        let [output] = self.op_many(op_type, inputs, vec![attribute]);
        output
    }

    pub fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        let [output] = self.op_many(op_type, inputs, Vec::new());
        output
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

    pub fn cast(&mut self, input: &str, to: i32) -> String {
        self.op_with("Cast", &[input], int("to", to.into()))
    }

    /// A name is stored once, however often it is asked for.
    fn constant(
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
        let name =
            values.iter().fold(format!("int{}d", shape.len()), |name, value| format!("{name}_{value}"));
        self.constant(name, INT64, shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }

    /// Past `inline_limit` bytes, the weights go in a side file: a protobuf message ends at 2 GB.
    pub fn write(mut self, path: &Path, inline_limit: usize) -> Result<()> {
        if self.0.encoded_len() > inline_limit {
            let side = path.with_extension("onnx_data");
            let location = side.file_name().unwrap_or_default().to_string_lossy();
            atomic::write_with(&side, |file| {
                let mut offset = 0;
                for tensor in self.0.initializer.iter_mut().filter(|tensor| tensor.dims.len() == 2) {
                    let mut bytes = std::mem::take(&mut tensor.raw_data);
                    let entries = [
                        ("location", location.to_string()),
                        ("offset", format!("{offset}")),
                        ("length", bytes.len().to_string()),
                    ];
                    tensor.external_data =
                        entries.map(|(key, value)| proto::Entry { key: key.into(), value }).into();
                    tensor.data_location = 1;
                    // Page boundaries let the runtime map the file.
                    bytes.resize(bytes.len().next_multiple_of(4096), 0);
                    file.write_all(&bytes)?;
                    offset += bytes.len();
                }
                Ok(())
            })?;
        }
        let model = proto::Model {
            ir_version: 8,
            producer_name: "toolkit".into(),
            graph: proto::Graph { name: "decoder".into(), ..self.0 },
            opset_import: vec![proto::OperatorSet { domain: String::new(), version: OPSET }],
        };
        atomic::write(path, model.encode_to_vec())
    }
}
