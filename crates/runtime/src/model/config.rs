//! `config.json` to an [`Architecture`] and back. A setting that is not implemented is refused, never ignored.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::error::bad_input;
use crate::files::read_input_json;
use crate::kernels::activation::Activation;
use crate::model::architecture::{Architecture, Family, Layer, Pooling};
use crate::model::config_keys::{Config, GET_IT_AGAIN};
use crate::model::family::FAMILIES;
use crate::model::output::{Loss, Output, Reads};

const MOST_LAYERS: usize = 1024;

pub fn read(path: &Path) -> Result<Architecture> {
    parse(read_input_json(path, GET_IT_AGAIN)?).with_context(|| path.display().to_string())
}

fn family(model_type: &Value) -> Result<&'static Family> {
    FAMILIES.into_iter().find(|family| model_type == family.model_type).ok_or_else(|| {
        let supported = FAMILIES.map(|family| family.model_type).join(", ");
        bad_input(format!("model_type {model_type} is not supported"), format!("supported: {supported}"))
    })
}

pub fn parse(json: Value) -> Result<Architecture> {
    let json = Arc::new(json);
    let config = Config(&json);
    let family = family(&json["model_type"])?;
    let keys = &family.keys;
    config.require_off(&["quantization_config"])?;
    config.require(keys.activation, |name| match family.activation {
        Activation::Silu => name == "silu" || name == "swish",
        _ => name == "gelu",
    })?;
    let hidden_size = config.size(keys.hidden_size, None)?;
    let heads = config.size(keys.heads, None)?;
    let depth = config.size(keys.layers, None)?;
    if depth > MOST_LAYERS {
        return Err(config.invalid(keys.layers));
    }
    let mut architecture = Architecture {
        family,
        vocab_size: config.size("vocab_size", None)?,
        hidden_size,
        intermediate_size: config.size(keys.intermediate_size, None)?,
        num_attention_heads: heads,
        num_key_value_heads: heads,
        head_dim: hidden_size / heads,
        positions: config.size("max_position_embeddings", Some(if family.decoder { 2048 } else { 512 }))?,
        position_offset: 0,
        type_vocab_size: 0,
        pair_separator: json["sep_token_id"]
            .as_u64()
            .filter(|_| json["reads_pairs"] == true)
            .map(|id| id as u32),
        norm_eps: config.real(keys.norm_eps.0, Some(keys.norm_eps.1))?,
        layers: vec![Layer::default(); depth],
        rope_scaling: None,
        causal: family.decoder && json["is_causal"] != false,
        tie_word_embeddings: json["tie_word_embeddings"] == true,
        pooling: if !family.decoder && json["classifier_pooling"] == "mean" {
            Pooling::Mean
        } else {
            family.pooling
        },
        output: output(&config)?,
        config: json.clone(),
    };
    (family.read)(&config, &mut architecture)?;
    let Architecture { num_key_value_heads, head_dim, .. } = architecture;
    if heads % num_key_value_heads != 0 {
        return Err(bad_input("num_key_value_heads does not divide num_attention_heads", GET_IT_AGAIN));
    }
    if head_dim == 0 || (head_dim % 2 == 1 && architecture.layers[0].rope_theta.is_some()) {
        return Err(bad_input(format!("head_dim {head_dim} is not a positive even number"), GET_IT_AGAIN));
    }
    Ok(architecture)
}

/// The head that the checkpoint was saved with. One that gives a single number, such as a reranker's, is none.
fn output(config: &Config) -> Result<Output> {
    let class = config.0["architectures"][0].as_str().unwrap_or_default();
    let names = || -> Result<Vec<String>> {
        let Some(given) = config.0["id2label"].as_object() else {
            return Ok((0..config.size("num_labels", Some(2))?).map(|id| format!("LABEL_{id}")).collect());
        };
        let name = |id: usize| Some(given.get(&id.to_string())?.as_str()?.to_owned());
        (0..given.len()).map(name).collect::<Option<_>>().ok_or_else(|| config.invalid("id2label"))
    };
    let several = config.0["problem_type"] == "multi_label_classification";
    Ok(if class.ends_with("ForTokenClassification") {
        Output::each_token(names()?)
    } else if class.ends_with("ForSequenceClassification") && (several || names()?.len() > 1) {
        Output::pooled(names()?, if several { Loss::Sigmoid } else { Loss::Softmax })
    } else {
        Output::next_token()
    })
}

/// `tokens` gives the ids of the special tokens, by key.
pub fn to_json(architecture: &Architecture, tokens: &[(&str, Option<usize>)]) -> Value {
    const OUTDATED: &str = "_name_or_path _num_labels auto_map finetuning_task id2label is_causal label2id \
        num_labels problem_type reads_pairs torch_dtype transformers.js_config transformers_version";
    let family = architecture.family;
    let mut kept = architecture.config.as_object().cloned().unwrap_or_default();
    kept.retain(|key, _| !key.ends_with("_token_id") && !OUTDATED.split(' ').any(|outdated| outdated == key));
    kept.extend(tokens.iter().map(|(key, id)| ((*key).to_owned(), json!(id))));
    let mut json = Value::Object(kept);
    let output = &architecture.output;
    let class = match output.reads {
        Reads::NextToken => "ForCausalLM",
        Reads::EachToken => "ForTokenClassification",
        Reads::Pooled => "ForSequenceClassification",
    };
    if output.reads == Reads::Pooled {
        json["problem_type"] = match output.loss {
            Loss::Softmax => "single_label_classification".into(),
            Loss::Sigmoid => "multi_label_classification".into(),
        };
    }
    let names = &output.classes;
    if !names.is_empty() {
        let numbered = || names.iter().enumerate();
        json["id2label"] =
            numbered().map(|(id, name)| (id.to_string(), json!(name))).collect::<Map<_, _>>().into();
        json["label2id"] =
            numbered().map(|(id, name)| (name.clone(), json!(id))).collect::<Map<_, _>>().into();
    }
    if family.decoder && !architecture.causal {
        json["is_causal"] = false.into();
    }
    // Of Transformers' classifiers, only ModernBERT's reads this key.
    if architecture.pooling == Pooling::Mean {
        json["classifier_pooling"] = "mean".into();
    } else if json["classifier_pooling"] == "mean" {
        json["classifier_pooling"] = "cls".into();
    }
    if architecture.pair_separator.is_some() {
        json["reads_pairs"] = true.into();
    }
    json["architectures"] = json!([format!("{}{class}", family.class)]);
    json["vocab_size"] = architecture.vocab_size.into();
    json[family.keys.layers] = architecture.layers.len().into();
    json[family.keys.intermediate_size] = architecture.intermediate_size.into();
    json["max_position_embeddings"] = (architecture.position_offset + architecture.positions).into();
    json["dtype"] = "float32".into();
    (family.write)(architecture, &mut json);
    json
}
