//! GGUF version 3, with llama.cpp's keys and tensor names. A label or tag head is not in the file.

mod header;
mod storage;
pub mod tokenizer;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use half::f16;
use ndarray::Axis;

use crate::model::ops::NormKind;
use crate::model::{Architecture, Matrix, Model, Output, Part, Role, Slot};
use crate::store::atomic;
use crate::task::prompt::chat_template;
use header::Meta::{self, *};
pub use storage::Storage;

const ALIGNMENT: usize = 32;

struct Tensor {
    name: String,
    values: Matrix,
    storage: Storage,
    is_vector: bool,
}

pub fn write(model: &Model, name: &str, context: usize, storage: Storage, path: &Path) -> Result<()> {
    let (metadata, tensors) = (metadata(model, name, context, storage)?, tensors(model, context, storage));
    let (mut head, mut data) = ([&b"GGUF"[..], &3_u32.to_le_bytes()].concat(), Vec::new());
    head.extend([tensors.len(), metadata.len()].into_iter().flat_map(header::size));
    for (key, value) in metadata {
        head.extend(header::text(&key));
        value.put(&mut head);
    }
    for Tensor { name, values, storage, is_vector } in tensors {
        let fits = matches!(storage, Storage::F32 | Storage::Bf16)
            || values.iter().all(|value| value.abs() <= f16::MAX.to_f32());
        ensure!(fits, "{name} holds a value too large for f16; export gguf-bf16");
        let dimensions = &[values.ncols(), values.nrows()][..if is_vector { 1 } else { 2 }];
        head.extend(header::text(&name));
        head.extend((dimensions.len() as u32).to_le_bytes());
        head.extend(dimensions.iter().copied().flat_map(header::size));
        head.extend((storage as u32).to_le_bytes());
        head.extend(header::size(data.len()));
        data.extend(storage.encode(&values));
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    head.resize(head.len().next_multiple_of(ALIGNMENT), 0);
    atomic::write_with(path, |file| Ok([head, data].iter().try_for_each(|bytes| file.write_all(bytes))?))
}

fn tensors(model: &Model, context: usize, storage: Storage) -> Vec<Tensor> {
    let (shape, mut tensors) = (&model.architecture, Vec::new());
    for slot in shape.slots().into_iter().filter(|slot| !shape.is_classifier(*slot)) {
        let parts: Vec<_> = model.unstacked(slot).map(|(_, values)| values).collect();
        for (name, values) in names(shape, slot.part, parts.len()).iter().zip(parts) {
            let rows: Vec<usize> = match *name {
                // Transformers rotates a head's value `i` with `i + half`; llama.cpp's `llama` rotates neighbours.
                "attn_q" | "attn_k" if shape.family.gguf == "llama" => {
                    let size = shape.head_dim;
                    (0..values.nrows())
                        .map(|row| row - row % size + row % size / 2 + row % 2 * size / 2)
                        .collect()
                }
                "position_embd" => (shape.position_offset..shape.position_offset + context).collect(),
                _ => (0..values.nrows()).collect(),
            };
            let layer = slot.layer.map(|layer| format!("blk.{layer}.")).unwrap_or_default();
            tensors.push(Tensor {
                name: format!("{layer}{name}.{}", if slot.role == Role::Bias { "bias" } else { "weight" }),
                storage: storage_of(shape, slot, name, storage).fitted_to(values.ncols()),
                values: values.select(Axis(0), &rows),
                is_vector: slot.is_vector(),
            });
        }
    }
    if let (Some(_), Some(theta)) = (shape.rope_scaling, shape.layers[0].rope_theta) {
        let factors = ndarray::Array1::from_iter(shape.rotations(theta).map(|(_, slowing)| slowing as f32));
        let values = factors.insert_axis(Axis(0));
        tensors.push(Tensor {
            name: "rope_freqs.weight".into(),
            values,
            storage: Storage::F32,
            is_vector: true,
        });
    }
    tensors
}

/// q4_k_m is llama.cpp's mix: six bits for the output, and for values and MLP outputs in half of the layers.
fn storage_of(shape: &Architecture, slot: Slot, name: &str, storage: Storage) -> Storage {
    let (layer, depth) = (slot.layer.unwrap_or(0), shape.layers.len());
    let favoured = layer < depth / 8 || layer >= 7 * depth / 8 || (layer - depth / 8) % 3 == 2;
    match (storage, name) {
        _ if slot.is_vector() || slot.part == Part::TokenTypes => Storage::F32,
        (Storage::Q4K, "attn_v" | "attn_qkv" | "ffn_down") if favoured => Storage::Q6K,
        (Storage::Q4K, _) if slot.layer.is_none() && (slot == shape.head() || !shape.family.decoder) => {
            Storage::Q6K
        }
        _ => storage,
    }
}

/// For a part that the checkpoint stores as `count` tensors.
fn names(shape: &Architecture, part: Part, count: usize) -> &'static [&'static str] {
    match (part, shape.family.norm_after) {
        (Part::Embedding, _) => &["token_embd"],
        (Part::Positions, _) => &["position_embd"],
        (Part::TokenTypes, _) => &["token_types"],
        (Part::EmbeddingNorm, _) => &["token_embd_norm"],
        (Part::AttentionNorm, false) => &["attn_norm"],
        (Part::AttentionNorm, true) => &["attn_output_norm"],
        (Part::Qkv, _) if count == 1 => &["attn_qkv"],
        (Part::Qkv, _) => &["attn_q", "attn_k", "attn_v"],
        (Part::QueryNorm, _) => &["attn_q_norm"],
        (Part::KeyNorm, _) => &["attn_k_norm"],
        (Part::Output, _) => &["attn_output"],
        (Part::MlpNorm, false) => &["ffn_norm"],
        (Part::MlpNorm, true) => &["layer_output_norm"],
        (Part::Up, _) if count == 1 => &["ffn_up"],
        (Part::Up, _) => &["ffn_gate", "ffn_up"],
        (Part::Down, _) => &["ffn_down"],
        (Part::FinalNorm, _) => &["output_norm"],
        (Part::Dense | Part::DenseNorm | Part::Head, _) => &["output"],
    }
}

/// llama.cpp has a silent default for most of these, so all are written.
fn metadata(model: &Model, name: &str, context: usize, storage: Storage) -> Result<Vec<(String, Meta)>> {
    let (shape, generates) = (&model.architecture, model.architecture.output == Output::Tokens);
    let mut general = vec![
        ("architecture", Text(shape.family.gguf.into())),
        // llama.cpp changes how it tokenizes for a `name` that holds certain words, so the user's goes in `basename`.
        ("name", Text("toolkit model".into())),
        ("basename", Text(name.into())),
        ("file_type", Count(storage.file_type())),
        ("quantization_version", Count(2)),
    ];
    let epsilon = if shape.family.norm == NormKind::Rms {
        "attention.layer_norm_rms_epsilon"
    } else {
        "attention.layer_norm_epsilon"
    };
    let mut own = vec![
        ("vocab_size", Count(shape.vocab_size)),
        ("context_length", Count(context)),
        ("embedding_length", Count(shape.hidden_size)),
        ("feed_forward_length", Count(shape.intermediate_size)),
        ("block_count", Count(shape.layers.len())),
        ("attention.head_count", Count(shape.num_attention_heads)),
        ("attention.head_count_kv", Count(shape.num_key_value_heads)),
        ("attention.key_length", Count(shape.head_dim)),
        ("attention.value_length", Count(shape.head_dim)),
        ("attention.causal", Flag(shape.causal)),
        (epsilon, Real(shape.norm_eps)),
    ];
    let (near, far): (Vec<&crate::model::Layer>, Vec<_>) =
        shape.layers.iter().partition(|layer| layer.reach.is_some());
    if let Some(theta) = far.iter().chain(&near).find_map(|layer| layer.rope_theta) {
        own.extend([("rope.dimension_count", Count(shape.head_dim)), ("rope.freq_base", Real(theta))]);
    }
    if let Some((reach, theta)) = near.first().and_then(|layer| layer.reach.zip(layer.rope_theta)) {
        own.extend([
            ("attention.sliding_window", Count(2 * reach)),
            (
                "attention.sliding_window_pattern",
                Flags(shape.layers.iter().map(|layer| layer.reach.is_some()).collect()),
            ),
            ("rope.freq_base_swa", Real(theta)),
        ]);
    }
    let (mut words, mut chat) = (tokenizer::keys(&model.vocab, generates)?, Vec::new());
    if generates {
        // A stock server then decodes greedily unless a request says otherwise.
        general.push(("sampling.temp", Real(0.0)));
        chat.push(("chat_template", Text(chat_template(model.vocab.before.is_some()))));
    } else {
        own.push(("pooling_type", Count(0)));
        words.push(("token_type_count", Count(shape.type_vocab_size.max(1))));
    }
    let groups =
        [("general", general), (shape.family.gguf, own), ("tokenizer.ggml", words), ("tokenizer", chat)];
    Ok(groups
        .into_iter()
        .flat_map(|(group, keys)| keys.into_iter().map(move |(key, value)| (format!("{group}.{key}"), value)))
        .collect())
}
