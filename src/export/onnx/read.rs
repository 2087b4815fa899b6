//! The weights back out of a graph that `matrices` wrote, as nearly as its rounding allows.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ndarray::s;
use prost::Message;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId};
use toolkit_runtime::model::weights::Weights;

use super::proto::{self, FLOAT, INT8, Tensor, UINT8};
use crate::export::quantize::{BLOCK, unpack};

struct Initializers(HashMap<String, Tensor>);

pub fn read(arch: &Architecture, path: &Path) -> Result<Weights> {
    let graph = proto::Model::decode(toolkit_store::read(path)?.as_slice())?.graph;
    let tensors =
        Initializers(graph.initializer.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect());
    arch.params().into_iter().map(|param| Ok((param, tensors.param(arch, param)?))).collect()
}

impl Initializers {
    fn has(&self, param: ParamId, suffix: &str) -> bool {
        self.0.contains_key(&format!("{param}{suffix}"))
    }

    fn matrix(&self, param: ParamId, suffix: &str, shape: [usize; 2]) -> Result<Matrix> {
        let name = format!("{param}{suffix}");
        let tensor = self.0.get(&name).with_context(|| format!("the graph has no {name}"))?;
        ensure!(tensor.external_data.is_empty(), "its weights are in a side file");
        let bytes = &tensor.raw_data;
        let values: Vec<f32> = match tensor.data_type {
            FLOAT => bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            INT8 => bytes.iter().map(|byte| byte.cast_signed().into()).collect(),
            UINT8 if suffix == "_nibbles" => bytes.iter().copied().flat_map(unpack).collect(),
            UINT8 => bytes.iter().map(|byte| f32::from(*byte) - 128.0).collect(),
            other => bail!("{name} has the type {other}"),
        };
        Matrix::from_shape_vec(shape, values).with_context(|| format!("{name} has another shape"))
    }

    fn transposed(&self, param: ParamId, suffix: &str, [rows, columns]: [usize; 2]) -> Result<Matrix> {
        Ok(self.matrix(param, suffix, [columns, rows])?.t().as_standard_layout().into_owned())
    }

    fn param(&self, arch: &Architecture, param: ParamId) -> Result<Matrix> {
        let shape @ [rows, columns] = arch.shape(param);
        if self.has(param, "") {
            let is_looked_up = param.module <= Module::TokenTypes && param != arch.head();
            let is_as_stored = is_looked_up || param.is_vector();
            return if is_as_stored {
                self.matrix(param, "", shape)
            } else {
                self.transposed(param, "", shape)
            };
        }
        if self.has(param, "_rows") {
            return Ok(self.matrix(param, "_rows", shape)? * self.matrix(param, "_row_scale", [rows, 1])?);
        }
        if self.has(param, "_block_scale") {
            let blocks = columns.div_ceil(BLOCK);
            let suffix = if self.has(param, "_nibbles") { "_nibbles" } else { "_blocks" };
            let steps = self.matrix(param, suffix, [rows * blocks, BLOCK])?;
            let values = steps * self.matrix(param, "_block_scale", [rows * blocks, 1])?;
            return Ok(values
                .into_shape_with_order([rows, blocks * BLOCK])?
                .slice(s![.., ..columns])
                .to_owned());
        }
        let mut matrix =
            self.transposed(param, "_quantized", shape)? * self.matrix(param, "_scale", [rows, 1])?;
        if self.has(param, "_diagonal") {
            matrix.diag_mut().scaled_add(1.0, &self.matrix(param, "_diagonal", [1, rows])?.row(0));
        }
        if self.has(param, "_smoothing") {
            matrix /= &self.matrix(param, "_smoothing", [1, columns])?;
        }
        Ok(matrix)
    }
}
