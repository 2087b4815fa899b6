//! A model's tensors under llama.cpp's names, each with the type that it is stored in.

use std::collections::BTreeMap;

use ndarray::{Array1, Axis};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::gguf_names::{full_name, names, row_order};
use toolkit_runtime::model::param::{Module, ParamId};
use toolkit_runtime::model::trained::Model;

use super::storage::Storage;

pub struct Tensor {
    pub name: String,
    pub values: Matrix,
    pub storage: Storage,
    pub is_vector: bool,
}

pub fn all(model: &Model, context: usize, storage: Storage) -> Vec<Tensor> {
    let arch = &model.architecture;
    let mut tensors = Vec::new();
    for param in arch.params() {
        if arch.is_classifier(param) {
            continue;
        }
        let parts: Vec<_> = model.unstacked(param).map(|(_, values)| values).collect();
        for (name, values) in names(arch, param.module, parts.len()).iter().zip(parts) {
            let rows = row_order(arch, name, values.nrows(), context);
            tensors.push(Tensor {
                name: full_name(param, name),
                values: values.select(Axis(0), &rows),
                storage: storage_of(arch, param, name, storage).fitted_to(values.ncols()),
                is_vector: param.is_vector(),
            });
        }
    }
    if arch.rope_scaling.is_some()
        && let Some(theta) = arch.layers[0].rope_theta
    {
        tensors.push(rope_factors(arch, theta));
    }
    tensors
}

/// The tensors whose width the blocks of their type do not divide, each with the type that it gets instead.
pub fn fallbacks(arch: &Architecture, storage: Storage) -> BTreeMap<String, String> {
    let mut fallbacks = BTreeMap::new();
    for param in arch.params().into_iter().filter(|param| !arch.is_classifier(*param)) {
        for name in names(arch, param.module, arch.stored(param).len()) {
            let wanted = storage_of(arch, param, name, storage);
            let fitted = wanted.fitted_to(arch.shape(param)[1]);
            if fitted != wanted {
                fallbacks.insert(full_name(param, name), fitted.to_string());
            }
        }
    }
    fallbacks
}

/// What rope scaling divides each frequency by.
fn rope_factors(arch: &Architecture, theta: f64) -> Tensor {
    let factors: Array1<f32> = arch.rotations(theta).map(|(_, slowing)| slowing as f32).collect();
    let values = factors.insert_axis(Axis(0));
    Tensor { name: "rope_freqs.weight".into(), values, storage: Storage::F32, is_vector: true }
}

/// q4_k_m is llama.cpp's mix: six bits for the output, and for values and MLP outputs in half of the layers.
fn storage_of(arch: &Architecture, param: ParamId, name: &str, storage: Storage) -> Storage {
    if param.is_vector() || matches!(param.module, Module::DistanceBias | Module::TokenTypes) {
        return Storage::F32;
    }
    if storage != Storage::Q4K {
        return storage;
    }
    let more_bits = match param.layer {
        Some(layer) => {
            matches!(name, "attn_v" | "attn_qkv" | "ffn_down") && is_favoured(layer, arch.layers.len())
        }
        None => param == arch.head() || !arch.family.decoder,
    };
    if more_bits { Storage::Q6K } else { Storage::Q4K }
}

/// The first and the last eighth of the layers, and every third between them.
fn is_favoured(layer: usize, depth: usize) -> bool {
    layer < depth / 8 || layer >= 7 * depth / 8 || (layer - depth / 8) % 3 == 2
}
