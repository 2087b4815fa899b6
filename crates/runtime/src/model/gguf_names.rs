//! llama.cpp's names for a model's tensors, and the order of their rows.

use crate::model::architecture::Architecture;
use crate::model::param::{Module, ParamId, ParamKind};

/// The rows of a checkpoint's tensor that llama.cpp takes, in its order.
pub fn row_order(arch: &Architecture, name: &str, rows: usize, context: usize) -> Vec<usize> {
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

pub fn full_name(param: ParamId, name: &str) -> String {
    let kind = if param.kind == ParamKind::Bias { "bias" } else { "weight" };
    match param.layer {
        Some(layer) => format!("blk.{layer}.{name}.{kind}"),
        None => format!("{name}.{kind}"),
    }
}

/// For a module that the checkpoint stores as `count` tensors.
pub fn names(arch: &Architecture, module: Module, count: usize) -> &'static [&'static str] {
    let norm_after = arch.family.norm_after;
    match module {
        Module::Embedding => &["token_embd"],
        Module::Positions => &["position_embd"],
        Module::DistanceBias => &["attn_rel_b"],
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
