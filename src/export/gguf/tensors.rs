//! A model's tensors under llama.cpp's names, each with the type that it is stored in.

use ndarray::{Array1, Axis};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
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

/// The rows of a checkpoint's tensor that llama.cpp takes, in its order.
fn row_order(arch: &Architecture, name: &str, rows: usize, context: usize) -> Vec<usize> {
    match name {
        // Transformers rotates a head's value `i` with `i + half`; llama.cpp's `llama` rotates neighbours.
        "attn_q" | "attn_k" if arch.family.gguf == "llama" => {
            let size = arch.head_dim;
            (0..rows).map(|row| row - row % size + row % size / 2 + row % 2 * size / 2).collect()
        }
        "position_embd" => (arch.position_offset..arch.position_offset + context).collect(),
        _ => (0..rows).collect(),
    }
}

/// What rope scaling divides each frequency by.
fn rope_factors(arch: &Architecture, theta: f64) -> Tensor {
    let factors: Array1<f32> = arch.rotations(theta).map(|(_, slowing)| slowing as f32).collect();
    let values = factors.insert_axis(Axis(0));
    Tensor { name: "rope_freqs.weight".into(), values, storage: Storage::F32, is_vector: true }
}

/// q4_k_m is llama.cpp's mix: six bits for the output, and for values and MLP outputs in half of the layers.
fn storage_of(arch: &Architecture, param: ParamId, name: &str, storage: Storage) -> Storage {
    if param.is_vector() || param.module == Module::TokenTypes {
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

fn full_name(param: ParamId, name: &str) -> String {
    let kind = if param.kind == ParamKind::Bias { "bias" } else { "weight" };
    match param.layer {
        Some(layer) => format!("blk.{layer}.{name}.{kind}"),
        None => format!("{name}.{kind}"),
    }
}

/// For a module that the checkpoint stores as `count` tensors.
fn names(arch: &Architecture, module: Module, count: usize) -> &'static [&'static str] {
    let norm_after = arch.family.norm_after;
    match module {
        Module::Embedding => &["token_embd"],
        Module::Positions => &["position_embd"],
        Module::TokenTypes => &["token_types"],
        Module::EmbeddingNorm => &["token_embd_norm"],
        Module::AttentionNorm if norm_after => &["attn_output_norm"],
        Module::AttentionNorm => &["attn_norm"],
        Module::Qkv if count == 1 => &["attn_qkv"],
        Module::Qkv => &["attn_q", "attn_k", "attn_v"],
        Module::QueryNorm => &["attn_q_norm"],
        Module::KeyNorm => &["attn_k_norm"],
        Module::Output => &["attn_output"],
        Module::MlpNorm if norm_after => &["layer_output_norm"],
        Module::MlpNorm => &["ffn_norm"],
        Module::Up if count == 1 => &["ffn_up"],
        Module::Up => &["ffn_gate", "ffn_up"],
        Module::Down => &["ffn_down"],
        Module::FinalNorm => &["output_norm"],
        Module::Dense | Module::DenseNorm | Module::Head => &["output"],
    }
}
