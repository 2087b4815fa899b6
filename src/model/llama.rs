//! The Llama family: its `config.json` to an [`Architecture`] and back.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Architecture;
use crate::error::bad_input;
use crate::store;

pub struct Config {
    pub architecture: Architecture,
    pub bos_token_id: Option<usize>,
    pub eos_token_id: Option<usize>,
}

const GET_IT_AGAIN: &str = "a base needs the config.json that Transformers writes; download or save it again";

pub fn read(path: &Path) -> Result<Config> {
    let config: Value = store::read_input_json(path, GET_IT_AGAIN)?;
    parse(&config).map_err(|error| error.context(path.display().to_string()))
}

fn parse(config: &Value) -> Result<Config> {
    if config["model_type"] != "llama" {
        let help = "supported: llama (such as HuggingFaceTB/SmolLM2-135M-Instruct)";
        return Err(bad_input(format!("model_type {} is not supported", config["model_type"]), help));
    }
    refuse_unimplemented(config)?;
    let invalid =
        |key: &str| bad_input(format!("{key} is {}, not a usable number", config[key]), GET_IT_AGAIN);
    let size = |key: &str, default: Option<usize>| match &config[key] {
        Value::Null => default.ok_or_else(|| invalid(key)),
        value => value
            .as_u64()
            .filter(|size| (1..1 << 28).contains(size))
            .map(|n| n as usize)
            .ok_or_else(|| invalid(key)),
    };
    let real = |value: &Value, key: &str, default: f64| match value {
        Value::Null => Ok(default),
        value => value.as_f64().filter(|value| *value > 0.0).ok_or_else(|| invalid(key)),
    };
    let (hidden_size, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
    // Transformers 5 moved the base of the rotary angles into `rope_parameters`.
    let nested = ["/rope_parameters/rope_theta", "/rope_scaling/rope_theta"]
        .iter()
        .find_map(|key| config.pointer(key));
    let architecture = Architecture {
        vocab_size: size("vocab_size", None)?,
        hidden_size,
        intermediate_size: size("intermediate_size", None)?,
        num_hidden_layers: size("num_hidden_layers", None)?,
        num_attention_heads: heads,
        num_key_value_heads: size("num_key_value_heads", Some(heads))?,
        head_dim: size("head_dim", Some(hidden_size / heads))?,
        max_position_embeddings: size("max_position_embeddings", Some(2048))?,
        rms_norm_eps: real(&config["rms_norm_eps"], "rms_norm_eps", 1e-6)?,
        rope_theta: real(nested.unwrap_or(&config["rope_theta"]), "rope_theta", 10_000.0)?,
        tie_word_embeddings: config["tie_word_embeddings"] == true,
    };
    if heads % architecture.num_key_value_heads != 0 {
        return Err(bad_input("num_key_value_heads does not divide num_attention_heads", GET_IT_AGAIN));
    } else if architecture.head_dim == 0 || !architecture.head_dim.is_multiple_of(2) {
        return Err(bad_input(
            format!("head_dim {} is not a positive even number", architecture.head_dim),
            GET_IT_AGAIN,
        ));
    }
    let token = |key: &str| {
        let id = config[key].as_u64().or(config[key][0].as_u64())? as usize;
        (id < architecture.vocab_size).then_some(id)
    };
    Ok(Config { bos_token_id: token("bos_token_id"), eos_token_id: token("eos_token_id"), architecture })
}

/// Each of these changes what the model computes. Absent or `null` is always the plain case.
fn refuse_unimplemented(config: &Value) -> Result<()> {
    let plain_rope = |rope: &Value| {
        let plain = |(key, value): (&String, &Value)| match key.as_str() {
            "rope_theta" => true,
            "rope_type" | "type" => value == "default",
            "partial_rotary_factor" => value.as_f64() == Some(1.0),
            _ => value.is_null(),
        };
        rope.as_object().is_some_and(|rope| rope.iter().all(plain))
    };
    for (key, value) in config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let implemented = match key.as_str() {
            "rope_scaling" | "rope_parameters" => plain_rope(value),
            "attention_bias" | "mlp_bias" | "rope_interleaved" => value == false,
            "attention_dropout" => value.as_f64() == Some(0.0),
            "partial_rotary_factor" => value.as_f64() == Some(1.0),
            "hidden_act" => value == "silu" || value == "swish",
            "quantization_config" | "sliding_window" => false,
            _ => true,
        };
        if !implemented {
            let help = "choose a base without this setting; ignoring it would give a different model";
            return Err(bad_input(format!("{key} = {value} is not implemented"), help));
        }
    }
    Ok(())
}

pub fn to_json(architecture: &Architecture, bos: Option<u32>, eos: u32) -> Value {
    json!({
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": architecture.vocab_size,
        "hidden_size": architecture.hidden_size,
        "intermediate_size": architecture.intermediate_size,
        "num_hidden_layers": architecture.num_hidden_layers,
        "num_attention_heads": architecture.num_attention_heads,
        "num_key_value_heads": architecture.num_key_value_heads,
        "head_dim": architecture.head_dim,
        "max_position_embeddings": architecture.max_position_embeddings,
        "rms_norm_eps": architecture.rms_norm_eps,
        "rope_theta": architecture.rope_theta,
        "tie_word_embeddings": architecture.tie_word_embeddings,
        "hidden_act": "silu",
        "bos_token_id": bos,
        "eos_token_id": eos,
        "dtype": "float32",
        "use_cache": true,
    })
}
