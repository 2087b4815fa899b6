//! Llama, and the decoders that differ from it in a detail or two.

use anyhow::Result;
use serde_json::Value;

use crate::kernels::activation::Activation;
use crate::kernels::norm::NormKind;
use crate::model::architecture::{Architecture, Entry, Family, Keys, Pooling, RopeScaling};
use crate::model::config_keys::{Config, is_plain_rope};
use crate::model::param::Module::*;

macro_rules! body {
    ($qkv:ident $(, $more:expr)*) => {
        &[
            Entry::new(Embedding, &["embed_tokens"]),
            Entry::new(AttentionNorm, &["input_layernorm"]),
            Entry::$qkv(Qkv, &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
            Entry::new(Output, &["self_attn.o_proj"]),
            Entry::new(MlpNorm, &["post_attention_layernorm"]),
            Entry::new(Up, &["mlp.gate_proj", "mlp.up_proj"]),
            Entry::new(Down, &["mlp.down_proj"]),
            Entry::new(FinalNorm, &["norm"]),
            $($more),*
        ]
    };
}

pub const LLAMA: Family = Family {
    model_type: "llama",
    class: "Llama",
    gguf: "llama",
    runs_in_llama: true,
    decoder: true,
    norm: NormKind::Rms,
    norm_after: false,
    activation: Activation::Silu,
    gated: true,
    dense_activation: Activation::Silu,
    pooling: Pooling::Last,
    prefix: "model.",
    layers: "layers",
    body: body!(new),
    label_head: &[Entry::new(Head, &["score"])],
    tag_head: &[Entry::biased(Head, &["score"])],
    keys: Keys {
        hidden_size: "hidden_size",
        intermediate_size: "intermediate_size",
        layers: "num_hidden_layers",
        heads: "num_attention_heads",
        activation: "hidden_act",
        norm_eps: ("rms_norm_eps", 1e-6),
    },
    read,
    write,
};

pub const MISTRAL: Family = Family {
    model_type: "mistral",
    class: "Mistral",
    // Within the window, sliding attention is plain attention, so sequences are kept within it.
    read: |config, arch| {
        if config.0.get("sliding_window") != Some(&Value::Null) {
            arch.positions = arch.positions.min(config.size("sliding_window", Some(4096))?);
        }
        read(config, arch)
    },
    ..LLAMA
};

pub const QWEN2: Family =
    Family { model_type: "qwen2", class: "Qwen2", gguf: "qwen2", body: body!(biased), ..LLAMA };

pub const QWEN3: Family = Family {
    model_type: "qwen3",
    class: "Qwen3",
    gguf: "qwen3",
    body: body!(
        new,
        Entry::new(QueryNorm, &["self_attn.q_norm"]),
        Entry::new(KeyNorm, &["self_attn.k_norm"])
    ),
    read: |config, arch| {
        arch.head_dim = 128;
        read(config, arch)
    },
    ..LLAMA
};

fn read(config: &Config, arch: &mut Architecture) -> Result<()> {
    config.require_off(&["attention_bias", "mlp_bias", "rope_interleaved", "use_sliding_window"])?;
    config.require("partial_rotary_factor", |factor| factor.as_f64() == Some(1.0))?;
    config.require("token_classification_bias", |bias| bias == true)?;
    config.require("layer_types", |types| {
        types.as_array().is_some_and(|types| types.iter().all(|one| one == "full_attention"))
    })?;
    arch.num_key_value_heads = config.size("num_key_value_heads", Some(arch.num_attention_heads))?;
    arch.head_dim = config.size("head_dim", Some(arch.head_dim))?;

    // Transformers 5 moved the base of the angles into `rope_parameters`, and the scaling with it.
    let mut theta = config.real("rope_theta", Some(10_000.0))?;
    for key in ["rope_parameters", "rope_scaling"] {
        let rope = Config(&config.0[key]);
        let is_llama3 = rope.0["rope_type"] == "llama3" || rope.0["type"] == "llama3";
        // llama.cpp takes a table of factors for its `llama` architecture only.
        let scaling = if is_llama3 && arch.family.gguf == "llama" { llama3(&rope) } else { None };
        config.require(key, |rope| scaling.is_some() || is_plain_rope(rope))?;
        arch.rope_scaling = scaling.or(arch.rope_scaling);
        theta = rope.real("rope_theta", Some(theta))?;
    }
    for layer in &mut arch.layers {
        layer.rope_theta = Some(theta);
    }
    Ok(())
}

fn llama3(rope: &Config) -> Option<RopeScaling> {
    let real = |key| rope.real(key, None).ok();
    let scaling = RopeScaling {
        factor: real("factor")?,
        low_freq_factor: real("low_freq_factor")?,
        high_freq_factor: real("high_freq_factor")?,
        original_positions: real("original_max_position_embeddings")?,
    };
    let whole = real("partial_rotary_factor").is_none_or(|factor| factor == 1.0);
    (whole && scaling.low_freq_factor < scaling.high_freq_factor).then_some(scaling)
}

fn write(arch: &Architecture, json: &mut Value) {
    if let Some(types) = json.get_mut("layer_types") {
        *types = vec!["full_attention"; arch.layers.len()].into();
    }
    json["num_key_value_heads"] = arch.num_key_value_heads.into();
    json["head_dim"] = arch.head_dim.into();
    json["rope_theta"] = arch.layers[0].rope_theta.into();
    json["tie_word_embeddings"] = arch.tie_word_embeddings.into();
    json["use_cache"] = arch.causal.into();
}
