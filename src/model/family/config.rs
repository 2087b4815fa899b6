//! `config.json` to an [`Architecture`] and back. A setting that is not implemented is refused, never ignored.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::FAMILIES;
use crate::error::bad_input;
use crate::model::ops::Activation;
use crate::model::{Architecture, Layer, Output};
use crate::store;

const GET_IT_AGAIN: &str = "a base needs the config.json that Transformers writes; download or save it again";

pub struct Config<'a>(pub &'a Value);

impl Config<'_> {
    pub fn invalid(&self, key: &str) -> anyhow::Error {
        bad_input(format!("{key} is {}, which cannot be used", self.0[key]), GET_IT_AGAIN)
    }

    pub fn size(&self, key: &str, default: Option<usize>) -> Result<usize> {
        let size = match &self.0[key] {
            Value::Null => default,
            value => value.as_u64().map(|size| size as usize),
        };
        size.filter(|size| (1..1 << 24).contains(size)).ok_or_else(|| self.invalid(key))
    }

    pub fn real(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let real = if self.0[key].is_null() { default } else { self.0[key].as_f64() };
        real.filter(|real| *real > 0.0).ok_or_else(|| self.invalid(key))
    }

    /// Absent or `null` is always the plain case.
    pub fn require(&self, key: &str, implemented: impl Fn(&Value) -> bool) -> Result<()> {
        let value = &self.0[key];
        if value.is_null() || implemented(value) {
            return Ok(());
        }
        let help = "choose a base without this setting; ignoring it would give a different model";
        Err(bad_input(format!("{key} = {value} is not implemented"), help))
    }

    pub fn require_off(&self, keys: &[&str]) -> Result<()> {
        keys.iter().try_for_each(|key| self.require(key, |value| value == false))
    }
}

/// Whether a table of rotary settings asks for no more than a base for the angles.
pub fn is_plain_rope(rope: &Value) -> bool {
    let plain = |(key, value): (&String, &Value)| match key.as_str() {
        "rope_theta" => true,
        "rope_type" | "type" => value == "default",
        "partial_rotary_factor" => value.as_f64() == Some(1.0),
        _ => value.is_null(),
    };
    rope.as_object().is_some_and(|rope| rope.iter().all(plain))
}

pub fn read(path: &Path) -> Result<Architecture> {
    parse(store::read_input_json(path, GET_IT_AGAIN)?)
        .map_err(|error| error.context(path.display().to_string()))
}

pub fn parse(json: Value) -> Result<Architecture> {
    let json = Arc::new(json);
    let config = Config(&json);
    let family =
        FAMILIES.into_iter().find(|family| json["model_type"] == family.model_type).ok_or_else(|| {
            let supported = FAMILIES.map(|family| family.model_type).join(", ");
            bad_input(
                format!("model_type {} is not supported", json["model_type"]),
                format!("supported: {supported}"),
            )
        })?;
    let keys = &family.keys;
    config.require_off(&["quantization_config"])?;
    config.require(keys.activation, |name| match family.activation {
        Activation::Silu => name == "silu" || name == "swish",
        _ => name == "gelu",
    })?;
    let (hidden_size, heads) = (config.size(keys.hidden_size, None)?, config.size(keys.heads, None)?);
    let depth = Some(config.size(keys.layers, None)?).filter(|depth| *depth <= 1024);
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
        norm_eps: config.real(keys.norm_eps.0, Some(keys.norm_eps.1))?,
        layers: vec![Layer::default(); depth.ok_or_else(|| config.invalid(keys.layers))?],
        rope_scaling: None,
        causal: family.decoder && json["is_causal"] != false,
        tie_word_embeddings: json["tie_word_embeddings"] == true,
        pooling: family.pooling,
        output: output(&config)?,
        config: json.clone(),
    };
    (family.read)(&config, &mut architecture)?;
    let Architecture { num_key_value_heads, head_dim, .. } = architecture;
    if heads % num_key_value_heads != 0 {
        return Err(bad_input("num_key_value_heads does not divide num_attention_heads", GET_IT_AGAIN));
    } else if head_dim == 0 || (head_dim % 2 == 1 && architecture.layers[0].rope_theta.is_some()) {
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
        Output::Tags(names()?)
    } else if class.ends_with("ForSequenceClassification") && (several || names()?.len() > 1) {
        Output::Label { labels: names()?, several }
    } else {
        Output::Tokens
    })
}

/// `tokens` gives the ids of the special tokens, by key.
pub fn to_json(architecture: &Architecture, tokens: &[(&str, Option<usize>)]) -> Value {
    const OUTDATED: &str = "_name_or_path _num_labels auto_map finetuning_task id2label is_causal label2id \
        num_labels problem_type torch_dtype transformers.js_config transformers_version";
    let (family, mut kept) =
        (architecture.family, architecture.config.as_object().cloned().unwrap_or_default());
    kept.retain(|key, _| !key.ends_with("_token_id") && !OUTDATED.split(' ').any(|outdated| outdated == key));
    kept.extend(tokens.iter().map(|(key, id)| ((*key).to_owned(), json!(id))));
    let mut json = Value::Object(kept);
    let (class, names) = match &architecture.output {
        Output::Tokens => ("ForCausalLM", &[][..]),
        Output::Tags(tags) => ("ForTokenClassification", &tags[..]),
        Output::Label { labels, several } => {
            json["problem_type"] =
                format!("{}_label_classification", if *several { "multi" } else { "single" }).into();
            ("ForSequenceClassification", &labels[..])
        }
    };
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
    json["architectures"] = json!([format!("{}{class}", family.class)]);
    json["vocab_size"] = architecture.vocab_size.into();
    json[family.keys.layers] = architecture.layers.len().into();
    json[family.keys.intermediate_size] = architecture.intermediate_size.into();
    json["max_position_embeddings"] = (architecture.position_offset + architecture.positions).into();
    json["dtype"] = "float32".into();
    (family.write)(architecture, &mut json);
    json
}
