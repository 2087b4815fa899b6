//! Weights in host memory, and safetensors files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::Slot;
use crate::error::bad_input;
use crate::store::atomic;

/// Row-major, in the shape that [`super::Architecture::shape`] gives.
pub type Matrix = ndarray::Array2<f32>;
pub type Weights = BTreeMap<Slot, Matrix>;

const GET_IT_AGAIN: &str =
    "the checkpoint is incomplete or does not fit its config.json; download or save it again";

pub struct TensorFile {
    path: PathBuf,
    map: Mmap,
    data_start: usize,
    header: Metadata,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let fault =
            |cause: String| bad_input(format!("cannot read {}: {cause}", path.display()), GET_IT_AGAIN);
        let file = File::open(path).map_err(|error| fault(error.to_string()))?;
        // SAFETY: the map is only read, and the toolkit and the hub's cache replace files and never edit them.
        let map = unsafe { Mmap::map(&file) }.map_err(|error| fault(error.to_string()))?;
        let (length, header) = SafeTensors::read_metadata(&map).map_err(|error| fault(error.to_string()))?;
        Ok(Self { path: path.to_owned(), map, data_start: 8 + length, header })
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn note(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    fn fault(&self, name: &str, cause: impl std::fmt::Display) -> anyhow::Error {
        bad_input(format!("{}: tensor {name} {cause}", self.path.display()), GET_IT_AGAIN)
    }

    fn info(&self, name: &str, shape: [usize; 2]) -> Result<&TensorInfo> {
        let info = self.header.info(name).ok_or_else(|| self.fault(name, "is missing"))?;
        if info.shape != shape && (shape[0] != 1 || info.shape != [shape[1]]) {
            return Err(self.fault(name, format_args!("has shape {:?}, not {shape:?}", info.shape)));
        }
        Ok(info)
    }

    pub fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Matrix> {
        let info = self.info(name, shape)?;
        let bytes = &self.map[self.data_start..][info.data_offsets.0..info.data_offsets.1];
        let values: Vec<f32> = match info.dtype {
            Dtype::F32 => bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            Dtype::F16 => {
                bytes.as_chunks().0.iter().map(|bytes| f16::from_le_bytes(*bytes).to_f32()).collect()
            }
            Dtype::BF16 => {
                bytes.as_chunks().0.iter().map(|bytes| bf16::from_le_bytes(*bytes).to_f32()).collect()
            }
            other => return Err(self.fault(name, format_args!("is {other}, not bf16, f16 or f32"))),
        };
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.fault(name, "holds NaN or infinity"));
        }
        Ok(Matrix::from_shape_vec(shape, values)?)
    }
}

/// Writes f32 tensors one at a time, so that they need not all be in memory: `values` gives each as it is due.
pub fn write_tensors(
    path: &Path,
    shapes: Vec<(String, Vec<usize>)>,
    note: (&str, String),
    values: impl IntoIterator<Item = Result<Matrix>>,
) -> Result<()> {
    let (mut header, mut end) = (json!({"__metadata__": {note.0: note.1}}), 0);
    for (name, shape) in shapes {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]});
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    atomic::write_with(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        for matrix in values {
            for row in matrix?.rows() {
                file.write_all(
                    row.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().as_flattened(),
                )?;
            }
        }
        Ok(())
    })
}
