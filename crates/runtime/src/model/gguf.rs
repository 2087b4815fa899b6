//! Finds a model's tensors in a GGUF file of version 3, and reads those in floats, q8_0 or q4_0.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use ndarray::{Axis, concatenate};

use crate::error::bad_input;
use crate::kernels::int8::{DEPTH, Q8_BYTES};
use crate::kernels::{Matrix, rows_mut};
use crate::model::architecture::Architecture;
use crate::model::gguf_names::{full_name, names, row_order};
use crate::model::param::ParamId;

const ALIGNMENT: usize = 32;
/// A q4_0 block: an f16 scale, and two steps in each byte.
const Q4_BYTES: usize = 2 + DEPTH / 2;

pub struct GgufIndex {
    tensors: HashMap<Vec<u8>, Info>,
    /// The bytes of the file at which the tensors' data starts and ends.
    data: std::ops::Range<usize>,
}

#[derive(Clone, Copy)]
struct Info {
    /// Rows and columns.
    shape: [usize; 2],
    /// ggml's number for it.
    storage: u32,
    offset: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Storage {
    F32,
    F16,
    Bf16,
    Q8,
    Q4,
}

/// One that lies wholly within its file.
pub struct Tensor {
    storage: Storage,
    start: usize,
    row_bytes: usize,
}

/// One of the matrices that a parameter stacks.
pub struct Part {
    pub tensor: Tensor,
    shape: [usize; 2],
    /// For each row of the tensor that is read, which row of the matrix it is.
    order: Vec<usize>,
}

/// What is left of the header.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("the GGUF header is cut short")
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(4)?.try_into()?))
    }

    fn size(&mut self) -> Result<usize> {
        Ok(u64::from_le_bytes(self.bytes(8)?.try_into()?).try_into()?)
    }

    fn text(&mut self) -> Result<&'a [u8]> {
        let length = self.size()?;
        self.bytes(length)
    }

    /// `kind` is GGUF's number for the value's type.
    fn skip_scalar(&mut self, kind: u32) -> Result<()> {
        match kind {
            0 | 1 | 7 => self.bytes(1)?,
            2 | 3 => self.bytes(2)?,
            4..=6 => self.bytes(4)?,
            8 => self.text()?,
            10..=12 => self.bytes(8)?,
            _ => bail!("the GGUF header has a value of the type {kind}"),
        };
        Ok(())
    }

    fn skip_entry(&mut self) -> Result<()> {
        const ARRAY: u32 = 9;
        self.text()?;
        let kind = self.number()?;
        if kind != ARRAY {
            return self.skip_scalar(kind);
        }
        let kind = self.number()?;
        (0..self.size()?).try_for_each(|_| self.skip_scalar(kind))
    }
}

impl GgufIndex {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let mut cursor = Cursor(file);
        ensure!(cursor.bytes(4)? == b"GGUF" && cursor.number()? == 3, "it is not a GGUF file of version 3");
        let count = cursor.size()?;
        for _ in 0..cursor.size()? {
            cursor.skip_entry()?;
        }
        let mut tensors = HashMap::new();
        for _ in 0..count {
            let name = cursor.text()?;
            let dimensions = cursor.number()?;
            ensure!((1..=2).contains(&dimensions), "a tensor has {dimensions} dimensions");
            let columns = cursor.size()?;
            let rows = if dimensions == 2 { cursor.size()? } else { 1 };
            let info = Info { shape: [rows, columns], storage: cursor.number()?, offset: cursor.size()? };
            tensors.insert(name.to_vec(), info);
        }
        let start = (file.len() - cursor.0.len()).next_multiple_of(ALIGNMENT);
        Ok(Self { tensors, data: start..file.len() })
    }

    /// It may have more rows than are asked for.
    fn tensor(&self, name: &str, rows: usize, columns: usize) -> Result<Tensor> {
        let info = *self.tensors.get(name.as_bytes()).with_context(|| format!("it has no tensor {name}"))?;
        ensure!(info.shape[0] >= rows && info.shape[1] == columns, "{name} has another shape");
        let (storage, row_bytes) = match info.storage {
            0 => (Storage::F32, 4 * columns),
            1 => (Storage::F16, 2 * columns),
            30 => (Storage::Bf16, 2 * columns),
            8 if columns.is_multiple_of(DEPTH) => (Storage::Q8, columns / DEPTH * Q8_BYTES),
            2 if columns.is_multiple_of(DEPTH) => (Storage::Q4, columns / DEPTH * Q4_BYTES),
            _ => {
                let help = "only llama.cpp reads that; use the gguf-q8_0 or gguf-q4_0 export";
                return Err(bad_input(format!("{name} is stored in k-quants or q5_0"), help));
            }
        };
        let start = self.data.start.saturating_add(info.offset);
        ensure!(start.saturating_add(row_bytes.saturating_mul(rows)) <= self.data.end, "{name} is cut short");
        Ok(Tensor { storage, start, row_bytes })
    }

    pub fn parts(&self, arch: &Architecture, param: ParamId) -> Result<Vec<Part>> {
        let stored = arch.stored(param);
        let mut parts = Vec::new();
        for (name, (_, shape)) in names(arch, param.module, stored.len()).iter().zip(stored) {
            let order = row_order(arch, name, shape[0], arch.positions);
            parts.push(Part {
                tensor: self.tensor(&full_name(param, name), order.len(), shape[1])?,
                shape,
                order,
            });
        }
        Ok(parts)
    }

    /// A parameter in f32, as a checkpoint has it.
    pub fn matrix(&self, file: &[u8], arch: &Architecture, param: ParamId) -> Result<Matrix> {
        let mut matrices = Vec::new();
        for Part { tensor, shape, order } in self.parts(arch, param)? {
            let mut matrix = Matrix::zeros(shape);
            let mut rows: Vec<&mut [f32]> = rows_mut(&mut matrix).collect();
            for (stored, row) in order.into_iter().enumerate() {
                tensor.read_row(file, stored, rows[row]);
            }
            matrices.push(matrix);
        }
        if matrices.len() == 1 {
            return Ok(matrices.remove(0));
        }
        let views: Vec<_> = matrices.iter().map(|matrix| matrix.view()).collect();
        Ok(concatenate(Axis(usize::from(param.is_vector())), &views)?.as_standard_layout().into_owned())
    }

    /// The q8_0 blocks of each row of a parameter, if it is stored in q8_0 or q4_0.
    pub fn q8_rows<'a>(
        &self,
        file: &'a [u8],
        arch: &Architecture,
        param: ParamId,
    ) -> Result<Option<Vec<Cow<'a, [u8]>>>> {
        let mut rows = Vec::new();
        for Part { tensor, order, .. } in self.parts(arch, param)? {
            if !matches!(tensor.storage, Storage::Q8 | Storage::Q4) {
                return Ok(None);
            }
            let first = rows.len();
            rows.resize(first + order.len(), Cow::default());
            for (stored, row) in order.into_iter().enumerate() {
                rows[first + row] = tensor.q8_row(file, stored);
            }
        }
        Ok(Some(rows))
    }
}

impl Tensor {
    fn row<'a>(&self, file: &'a [u8], row: usize) -> &'a [u8] {
        &file[self.start + row * self.row_bytes..][..self.row_bytes]
    }

    /// Of a quantized tensor. q8_0 holds every q4_0 block exactly, so one kernel multiplies both.
    fn q8_row<'a>(&self, file: &'a [u8], row: usize) -> Cow<'a, [u8]> {
        let stored = self.row(file, row);
        if self.storage == Storage::Q8 {
            return stored.into();
        }
        let mut widened = Vec::with_capacity(stored.len() / Q4_BYTES * Q8_BYTES);
        for block in stored.chunks(Q4_BYTES) {
            let (scale, pairs) = block.split_at(2);
            widened.extend(scale);
            widened.extend(pairs.iter().map(|pair| (pair & 0xf).wrapping_sub(8)));
            widened.extend(pairs.iter().map(|pair| (pair >> 4).wrapping_sub(8)));
        }
        widened.into()
    }

    pub fn read_row(&self, file: &[u8], row: usize, values: &mut [f32]) {
        let bytes = self.row(file, row);
        match self.storage {
            Storage::F32 => convert(bytes, values, f32::from_le_bytes),
            Storage::F16 => convert(bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32_const()),
            Storage::Bf16 => convert(bytes, values, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            Storage::Q8 | Storage::Q4 => {
                for (block, values) in self.q8_row(file, row).chunks(Q8_BYTES).zip(values.chunks_mut(DEPTH)) {
                    let scale = f16::from_le_bytes([block[0], block[1]]).to_f32_const();
                    convert(&block[2..], values, |[step]| scale * f32::from(step.cast_signed()));
                }
            }
        }
    }
}

fn convert<const BYTES: usize>(bytes: &[u8], values: &mut [f32], value_of: impl Fn([u8; BYTES]) -> f32) {
    for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = value_of(*bytes);
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_damaged_gguf_header_is_an_error_or_still_gives_whole_tensors() {
        let size = |size: u64| size.to_le_bytes().to_vec();
        let number = |number: u32| number.to_le_bytes().to_vec();
        let entry = [size(1), b"k".into(), number(9), number(8), size(1), size(2), b"ab".into()].concat();
        let tensor = [size(1), b"t".into(), number(2), size(2), size(3), number(0), size(0)].concat();
        let mut whole = [b"GGUF".into(), number(3), size(1), size(1), entry, tensor].concat();
        whole.resize(whole.len().next_multiple_of(32), 0);
        whole.extend([1.5_f32; 6].map(f32::to_le_bytes).as_flattened());
        let read = |bytes: &[u8]| -> Result<[f32; 2]> {
            let mut last = [0.0; 2];
            GgufIndex::parse(bytes)?.tensor("t", 3, 2)?.read_row(bytes, 2, &mut last);
            Ok(last)
        };
        assert_eq!(read(&whole).unwrap(), [1.5; 2]);
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..5000 {
            let mut damaged = whole.clone();
            damaged[random.random_range(0..whole.len())] = random.random();
            damaged.truncate(random.random_range(whole.len() / 2..2 * whole.len()));
            // Six values take 12 bytes at the least.
            assert!(read(&damaged).is_err() || damaged.len() >= whole.len() - 12);
        }
    }
}
