//! GGUF version 3, with llama.cpp's keys and tensor names. A label or tag head is not in the file.

mod header;
mod metadata;
mod pairs;
mod storage;
mod tensors;
pub mod tokenizer;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use toolkit_runtime::head::Head;
use toolkit_runtime::model::trained::Model;
use toolkit_store::atomic;

pub use storage::Storage;
use tensors::Tensor;
pub use tensors::fallbacks;

const VERSION: u32 = 3;
const ALIGNMENT: usize = 32;

pub fn write(model: &Model, name: &str, head: &Head, storage: Storage, path: &Path) -> Result<()> {
    let with_second_texts = pairs::with_second_texts(model)?;
    let model = with_second_texts.as_ref().unwrap_or(model);
    let metadata = metadata::all(model, name, head, storage)?;
    let tensors = tensors::all(model, head.lengths().context, storage);

    let mut start = b"GGUF".to_vec();
    start.extend(VERSION.to_le_bytes());
    start.extend(header::size(tensors.len()));
    start.extend(header::size(metadata.len()));
    for (key, value) in metadata {
        start.extend(header::text(&key));
        value.put(&mut start);
    }
    let mut data = Vec::new();
    for tensor in tensors {
        let fits = tensor.storage.can_hold(&tensor.values);
        ensure!(fits, "{} holds a value too large for f16; export gguf-bf16", tensor.name);
        put_tensor_info(&tensor, data.len(), &mut start);
        data.extend(tensor.storage.encode(&tensor.values)?);
        align(&mut data);
    }
    align(&mut start);
    atomic::write_with(path, |file| {
        file.write_all(&start)?;
        file.write_all(&data)?;
        Ok(())
    })
}

/// `offset` counts from the start of the data.
fn put_tensor_info(tensor: &Tensor, offset: usize, start: &mut Vec<u8>) {
    // ggml lists the innermost dimension first.
    let mut dimensions = vec![tensor.values.ncols()];
    if !tensor.is_vector {
        dimensions.push(tensor.values.nrows());
    }
    start.extend(header::text(&tensor.name));
    start.extend((dimensions.len() as u32).to_le_bytes());
    start.extend(dimensions.into_iter().flat_map(header::size));
    start.extend((tensor.storage as u32).to_le_bytes());
    start.extend(header::size(offset));
}

fn align(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
}
