//! The keys of a GGUF header. llama.cpp has a silent default for most of these, so all are written.

use anyhow::Result;
use toolkit_runtime::head::Head;
use toolkit_runtime::kernels::norm::NormKind;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::prompt::chat_template;

use super::header::Meta::{Count, Flag, Flags, Real, Text};
use super::header::{Keys, Meta};
use super::storage::Storage;
use super::tokenizer;

pub fn all(model: &Model, name: &str, head: &Head, storage: Storage) -> Result<Vec<(String, Meta)>> {
    let arch = &model.architecture;
    let generates = arch.output.generates();
    let mut general = general_keys(arch, name, storage);
    let mut family = size_keys(arch, head.lengths().context);
    family.extend(rope_keys(arch));
    let mut vocabulary = tokenizer::keys(&model.vocab, generates)?;
    let mut chat = Vec::new();
    if generates {
        // A stock server then decodes greedily unless a request says otherwise.
        general.push(("sampling.temp", Real(0.0)));
        chat.push(("chat_template", Text(chat_template(model.vocab.before.is_some(), head.prompts()))));
    } else {
        family.push(("pooling_type", Count(0)));
        vocabulary.push(("token_type_count", Count(arch.type_vocab_size.max(1))));
    }

    let groups = [
        ("general", general),
        (arch.family.gguf, family),
        ("tokenizer.ggml", vocabulary),
        ("tokenizer", chat),
    ];
    let mut metadata = Vec::new();
    for (group, keys) in groups {
        for (key, value) in keys {
            metadata.push((format!("{group}.{key}"), value));
        }
    }
    Ok(metadata)
}

fn general_keys(arch: &Architecture, name: &str, storage: Storage) -> Keys {
    vec![
        ("architecture", Text(arch.family.gguf.into())),
        // llama.cpp changes how it tokenizes for a `name` that holds certain words, so the user's goes in `basename`.
        ("name", Text("toolkit model".into())),
        ("basename", Text(name.into())),
        ("file_type", Count(storage.file_type())),
        ("quantization_version", Count(2)),
    ]
}

fn size_keys(arch: &Architecture, context: usize) -> Keys {
    let epsilon = match arch.family.norm {
        NormKind::Rms => "attention.layer_norm_rms_epsilon",
        NormKind::Layer => "attention.layer_norm_epsilon",
    };
    vec![
        ("vocab_size", Count(arch.vocab_size)),
        ("context_length", Count(context)),
        ("embedding_length", Count(arch.hidden_size)),
        ("feed_forward_length", Count(arch.intermediate_size)),
        ("block_count", Count(arch.layers.len())),
        ("attention.head_count", Count(arch.num_attention_heads)),
        ("attention.head_count_kv", Count(arch.num_key_value_heads)),
        ("attention.key_length", Count(arch.head_dim)),
        ("attention.value_length", Count(arch.head_dim)),
        ("attention.causal", Flag(arch.causal)),
        (epsilon, Real(arch.norm_eps)),
    ]
}

/// Layers with a sliding window have a base of their own.
fn rope_keys(arch: &Architecture) -> Keys {
    let global = arch.layers.iter().filter(|layer| layer.window.is_none());
    let mut sliding = arch.layers.iter().filter(|layer| layer.window.is_some());
    let mut keys = Vec::new();
    if let Some(theta) = global.chain(sliding.clone()).find_map(|layer| layer.rope_theta) {
        keys.push(("rope.dimension_count", Count(arch.head_dim)));
        keys.push(("rope.freq_base", Real(theta)));
    }
    if let Some(layer) = sliding.next()
        && let Some(window) = layer.window
        && let Some(theta) = layer.rope_theta
    {
        let pattern = arch.layers.iter().map(|layer| layer.window.is_some()).collect();
        keys.push(("attention.sliding_window", Count(2 * window)));
        keys.push(("attention.sliding_window_pattern", Flags(pattern)));
        keys.push(("rope.freq_base_swa", Real(theta)));
    }
    keys
}
