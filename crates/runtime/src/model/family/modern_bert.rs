//! ModernBERT: rotary positions, a gated MLP, and layers that see only nearby tokens.

use anyhow::Result;
use serde_json::Value;

use super::bert::BERT;
use crate::kernels::activation::Activation;
use crate::model::architecture::{Architecture, Entry, Family, Keys, Layer};
use crate::model::config_keys::{Config, is_plain_rope};
use crate::model::param::Module::*;

const HEAD: &[Entry] = &[
    Entry::new(Dense, &["head.dense"]),
    Entry::new(DenseNorm, &["head.norm"]),
    Entry::biased(Head, &["classifier"]),
];
const GLOBAL: &str = "full_attention";
const LOCAL: &str = "sliding_attention";

pub const MODERN_BERT: Family = Family {
    model_type: "modernbert",
    class: "ModernBert",
    gguf: "modern-bert",
    norm_after: false,
    gated: true,
    dense_activation: Activation::Gelu,
    prefix: "model.",
    layers: "layers",
    body: &[
        Entry::new(Embedding, &["embeddings.tok_embeddings"]),
        Entry::new(EmbeddingNorm, &["embeddings.norm"]),
        Entry::new(AttentionNorm, &["attn_norm"]),
        Entry::new(Qkv, &["attn.Wqkv"]),
        Entry::new(Output, &["attn.Wo"]),
        Entry::new(MlpNorm, &["mlp_norm"]),
        Entry::new(Up, &["mlp.Wi"]),
        Entry::new(Down, &["mlp.Wo"]),
        Entry::new(FinalNorm, &["final_norm"]),
    ],
    label_head: HEAD,
    tag_head: HEAD,
    keys: Keys { activation: "hidden_activation", norm_eps: ("norm_eps", 1e-5), ..BERT.keys },
    read,
    write,
    ..BERT
};

fn read(config: &Config, arch: &mut Architecture) -> Result<()> {
    config.require_off(&["attention_bias", "mlp_bias", "norm_bias", "rope_scaling"])?;
    // A checkpoint without a head may have any keys for one. It gets a new head, which `write` describes.
    if !arch.output.generates() {
        config.require_off(&["classifier_bias"])?;
        config.require("classifier_activation", |name| name == "gelu")?;
        config.require("classifier_pooling", |name| name == "cls" || name == "mean")?;
    }
    config.require("rope_parameters", |kinds| {
        kinds.as_object().is_some_and(|kinds| kinds.values().all(is_plain_rope))
    })?;
    config.require("layer_types", |types| {
        let known = |one: &Value| one == GLOBAL || one == LOCAL;
        types.as_array().is_some_and(|types| types.len() == arch.layers.len() && types.iter().all(known))
    })?;
    let theta = |kind: &str, key, default| {
        Config(&config.0["rope_parameters"][kind]).real("rope_theta", Some(config.real(key, Some(default))?))
    };
    let global = Layer { rope_theta: Some(theta(GLOBAL, "global_rope_theta", 160_000.0)?), window: None };
    let local = Layer {
        rope_theta: Some(theta(LOCAL, "local_rope_theta", 10_000.0)?),
        window: Some(config.size("local_attention", Some(128))? / 2),
    };
    let every = config.size("global_attn_every_n_layers", Some(3))?;
    for (number, layer) in arch.layers.iter_mut().enumerate() {
        let is_global =
            config.0["layer_types"][number].as_str().map_or(number % every == 0, |kind| kind == GLOBAL);
        *layer = if is_global { global } else { local };
    }
    Ok(())
}

fn write(arch: &Architecture, json: &mut Value) {
    for (key, own) in [("classifier_activation", Value::from("gelu")), ("classifier_bias", false.into())] {
        if let Some(value) = json.get_mut(key) {
            *value = own;
        }
    }
    json["layer_types"] = arch.layers.iter().map(|layer| layer.window.map_or(GLOBAL, |_| LOCAL)).collect();
}
