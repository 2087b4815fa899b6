//! Weights in host memory, and reading safetensors files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use half::{bf16, f16};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::error::bad_input;
use crate::kernels::Matrix;
use crate::model::param::ParamId;

/// Each matrix has the shape that `Architecture::shape` gives.
pub type Weights = BTreeMap<ParamId, Matrix>;

/// A file's content, mapped or in memory.
pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

const GET_IT_AGAIN: &str =
    "the checkpoint is incomplete or does not fit its config.json; download or save it again";

pub struct TensorFile {
    /// What a message calls the file.
    place: String,
    bytes: Bytes,
    data_start: usize,
    header: Metadata,
}

fn unreadable(place: impl Display, cause: impl Display) -> anyhow::Error {
    bad_input(format!("cannot read {place}: {cause}"), GET_IT_AGAIN)
}

pub fn map_file(path: &Path) -> Result<Bytes> {
    let file = File::open(path).map_err(|error| unreadable(path.display(), error))?;
    // SAFETY: the map is only read, and the toolkit and the hub's cache replace files and never edit them.
    let map = unsafe { Mmap::map(&file) }.map_err(|error| unreadable(path.display(), error))?;
    Ok(Arc::new(map))
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::from_bytes(&path.display().to_string(), map_file(path)?)
    }

    pub fn from_bytes(place: &str, bytes: Bytes) -> Result<Self> {
        let (length, header) =
            SafeTensors::read_metadata((*bytes).as_ref()).map_err(|error| unreadable(place, error))?;
        Ok(Self { place: place.to_owned(), bytes, data_start: 8 + length, header })
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn note(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    fn fault(&self, name: &str, cause: impl Display) -> anyhow::Error {
        bad_input(format!("{}: tensor {name} {cause}", self.place), GET_IT_AGAIN)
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
        let (start, end) = info.data_offsets;
        let bytes = &(*self.bytes).as_ref()[self.data_start..][start..end];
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
