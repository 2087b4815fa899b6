//! GGUF version 3, with the keys and tensor names of llama.cpp's `llama` architecture.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use half::f16;
use serde_json::Value;

use super::quantize::{Q8_BLOCK, q8_0};
use crate::error::bad_input;
use crate::model::{Model, Part, Slot};
use crate::store::atomic;
use crate::task::bpe::Bpe;
use crate::task::prompt::chat_template;

const ALIGNMENT: usize = 32;

/// The values are ggml's type numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    F32 = 0,
    F16 = 1,
    Q8 = 8,
}

enum Meta {
    Count(usize),
    Real(f64),
    Flag(bool),
    Text(String),
    Texts(Vec<String>),
    Integers(Vec<i32>),
}

pub fn write(model: &Model, name: &str, context: usize, storage: Storage, path: &Path) -> Result<()> {
    let metadata = metadata(model, name, context, storage)?;
    let mut header = b"GGUF".to_vec();
    header.extend(3_u32.to_le_bytes());
    put_size(&mut header, model.weights.len());
    put_size(&mut header, metadata.len());
    for (key, value) in metadata {
        put_text(&mut header, key);
        value.put(&mut header);
    }
    let mut data = Vec::new();
    for (&slot, matrix) in &model.weights {
        let (rows, columns) = matrix.dim();
        // Blocks cannot span rows, so a width that they do not divide stays in f16, as in llama.cpp's own quantizer.
        let storage = match storage {
            _ if slot.is_norm() => Storage::F32,
            Storage::Q8 if columns % Q8_BLOCK != 0 => Storage::F16,
            storage => storage,
        };
        let dimensions = if slot.is_norm() { vec![columns] } else { vec![columns, rows] };
        put_text(&mut header, &tensor_name(slot));
        header.extend((dimensions.len() as u32).to_le_bytes());
        dimensions.into_iter().for_each(|size| put_size(&mut header, size));
        header.extend((storage as u32).to_le_bytes());
        put_size(&mut header, data.len());

        let values: Vec<f32> = (0..rows)
            .flat_map(|row| matrix.row(source_row(slot, row, model.architecture.head_dim)))
            .copied()
            .collect();
        ensure!(
            values.iter().all(|value| value.abs() <= f16::MAX.to_f32()),
            "{slot} holds a value too large for f16"
        );
        match storage {
            Storage::F32 => data.extend(values.iter().flat_map(|value| value.to_le_bytes())),
            Storage::F16 => data.extend(values.iter().flat_map(|value| f16::from_f32(*value).to_le_bytes())),
            Storage::Q8 => data.extend(q8_0(&values)),
        }
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    atomic::write_with(path, |file| Ok([header, data].iter().try_for_each(|bytes| file.write_all(bytes))?))
}

/// Transformers rotates a head's value `i` with `i + half`; llama.cpp rotates neighbours.
fn source_row(slot: Slot, row: usize, head_dim: usize) -> usize {
    let Slot::Layer(_, Part::Query | Part::Key) = slot else { return row };
    let within = row % head_dim;
    row - within + within / 2 + within % 2 * head_dim / 2
}

fn tensor_name(slot: Slot) -> String {
    let (layer, part) = match slot {
        Slot::Embedding => return "token_embd.weight".into(),
        Slot::FinalNorm => return "output_norm.weight".into(),
        Slot::Head => return "output.weight".into(),
        Slot::Layer(layer, part) => (layer, part),
    };
    let part = match part {
        Part::AttentionNorm => "attn_norm",
        Part::Query => "attn_q",
        Part::Key => "attn_k",
        Part::Value => "attn_v",
        Part::Output => "attn_output",
        Part::MlpNorm => "ffn_norm",
        Part::Gate => "ffn_gate",
        Part::Up => "ffn_up",
        Part::Down => "ffn_down",
    };
    format!("blk.{layer}.{part}.weight")
}

fn metadata(
    model: &Model,
    name: &str,
    context: usize,
    storage: Storage,
) -> Result<Vec<(&'static str, Meta)>> {
    use Meta::*;
    let (shape, bpe, eos) = (&model.architecture, &model.bpe, model.eos() as usize);
    // llama.cpp's token types: normal, control, user-defined.
    let types = bpe.tokens.iter().map(|token| match (&token.added, token.is_control()) {
        (None, _) => 1,
        (_, true) => 3,
        (_, false) => 4,
    });
    Ok(vec![
        ("general.architecture", Text("llama".into())),
        ("general.name", Text(name.into())),
        ("general.file_type", Count(if storage == Storage::Q8 { 7 } else { storage as usize })),
        ("general.quantization_version", Count(2)),
        // A stock server then decodes greedily unless a request says otherwise.
        ("general.sampling.temp", Real(0.0)),
        ("llama.vocab_size", Count(shape.vocab_size)),
        ("llama.context_length", Count(context)),
        ("llama.embedding_length", Count(shape.hidden_size)),
        ("llama.feed_forward_length", Count(shape.intermediate_size)),
        ("llama.block_count", Count(shape.num_hidden_layers)),
        ("llama.attention.head_count", Count(shape.num_attention_heads)),
        ("llama.attention.head_count_kv", Count(shape.num_key_value_heads)),
        ("llama.attention.key_length", Count(shape.head_dim)),
        ("llama.attention.value_length", Count(shape.head_dim)),
        ("llama.attention.layer_norm_rms_epsilon", Real(shape.rms_norm_eps)),
        ("llama.rope.dimension_count", Count(shape.head_dim)),
        ("llama.rope.freq_base", Real(shape.rope_theta)),
        ("tokenizer.ggml.model", Text("gpt2".into())),
        ("tokenizer.ggml.pre", Text(pre_tokenizer(bpe)?.into())),
        ("tokenizer.ggml.tokens", Texts(bpe.tokens.iter().map(|token| token.text.clone()).collect())),
        ("tokenizer.ggml.token_type", Integers(types.collect())),
        (
            "tokenizer.ggml.merges",
            Texts(bpe.merges.iter().map(|(left, right)| format!("{left} {right}")).collect()),
        ),
        // Left out, BOS would default to id 11, which is some ordinary token here.
        ("tokenizer.ggml.bos_token_id", Count(model.bos().map_or(eos, |bos| bos as usize))),
        ("tokenizer.ggml.eos_token_id", Count(eos)),
        ("tokenizer.ggml.padding_token_id", Count(eos)),
        ("tokenizer.ggml.add_bos_token", Flag(bpe.bos.is_some())),
        ("tokenizer.ggml.add_eos_token", Flag(false)),
        ("tokenizer.chat_template", Text(chat_template(bpe.bos.is_some()))),
    ])
}

/// llama.cpp knows ways of splitting a text by name only.
pub fn pre_tokenizer(bpe: &Bpe) -> Result<&'static str> {
    let splits_as = |step: &Value, digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        step["pattern"]["Regex"] == pattern
    };
    let gpt2 = |step: &Value| step["type"] == "ByteLevel" && step["use_regex"] != false;
    match (&bpe.pre_tokenizers()[..], bpe.json["model"]["ignore_merges"] == true) {
        ([bytes], false) if gpt2(bytes) => Ok("gpt-2"),
        ([digits, bytes], false) if digits["individual_digits"] == true && gpt2(bytes) => Ok("smollm"),
        ([split, bytes], false) if splits_as(split, r"\p{N}") && !gpt2(bytes) => Ok("qwen2"),
        ([split, bytes], true) if splits_as(split, r"\p{N}{1,3}") && !gpt2(bytes) => Ok("llama-bpe"),
        _ => Err(bad_input(
            "the pre_tokenizer in the base's tokenizer.json has no known counterpart in llama.cpp",
            "remove the gguf entries from `exports`, or choose another base",
        )),
    }
}

impl Meta {
    /// A value is its type's number, then its bytes. An array is 9, its items' type and their count.
    fn put(&self, out: &mut Vec<u8>) {
        let types: &[u32] = match self {
            Self::Count(_) => &[4],
            Self::Real(_) => &[6],
            Self::Flag(_) => &[7],
            Self::Text(_) => &[8],
            Self::Texts(_) => &[9, 8],
            Self::Integers(_) => &[9, 5],
        };
        out.extend(types.iter().flat_map(|number| number.to_le_bytes()));
        match self {
            Self::Count(count) => out.extend((*count as u32).to_le_bytes()),
            Self::Real(real) => out.extend((*real as f32).to_le_bytes()),
            Self::Flag(flag) => out.push(u8::from(*flag)),
            Self::Text(text) => put_text(out, text),
            Self::Texts(texts) => {
                put_size(out, texts.len());
                texts.iter().for_each(|text| put_text(out, text));
            }
            Self::Integers(integers) => {
                put_size(out, integers.len());
                out.extend(integers.iter().flat_map(|integer| integer.to_le_bytes()));
            }
        }
    }
}

fn put_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_le_bytes());
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_size(out, text.len());
    out.extend(text.as_bytes());
}
