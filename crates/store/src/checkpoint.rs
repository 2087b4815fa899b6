//! Writes a model as a folder that Transformers loads.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::config;
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::text::prompt::chat_template;

use crate::atomic;

/// Writes f32 tensors one at a time, so that they need not all be in memory: `values` gives each as it is due.
/// The `safetensors` crate's writer would reorder them, and cannot report a failed read from a GPU.
pub fn write_tensors(
    path: &Path,
    shapes: Vec<(String, Vec<usize>)>,
    note: (&str, String),
    values: impl IntoIterator<Item = Result<Matrix>>,
) -> Result<()> {
    let mut header = json!({"__metadata__": {note.0: note.1}});
    let mut end = 0;
    for (name, shape) in shapes {
        let start = end;
        end += 4 * shape.iter().product::<usize>();
        header[name] = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, end]});
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    atomic::write_with(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        for matrix in values {
            for row in matrix?.rows() {
                let bytes: Vec<[u8; 4]> = row.iter().map(|value| value.to_le_bytes()).collect();
                file.write_all(bytes.as_flattened())?;
            }
        }
        Ok(())
    })
}

pub fn write_params(model: &Model, file: &Path, params: Vec<ParamId>) -> Result<()> {
    let mut shapes = Vec::new();
    let mut views = Vec::new();
    for param in params {
        for (name, view) in model.unstacked(param) {
            let shape = if param.is_vector() { vec![view.ncols()] } else { view.shape().to_vec() };
            shapes.push((name, shape));
            views.push(view);
        }
    }
    write_tensors(file, shapes, ("format", "pt".into()), views.into_iter().map(|view| Ok(view.to_owned())))
}

pub fn save(model: &Model, folder: &Path, max_answer: usize) -> Result<()> {
    let arch = &model.architecture;
    let special = special_tokens(model);
    let keys: Vec<String> = special.iter().map(|(name, _)| format!("{name}_token_id")).collect();
    let mut ids = Vec::new();
    for (key, (_, text)) in keys.iter().zip(&special) {
        ids.push((key.as_str(), text.and_then(|text| model.vocab.id(text))));
    }
    if arch.output.generates() {
        let mut generation = json!({"do_sample": false, "max_new_tokens": max_answer});
        for (key, id) in &ids {
            generation[key] = json!(id);
        }
        atomic::write_json(&folder.join("generation_config.json"), &generation)?;
    }
    atomic::write_json(&folder.join(Model::CONFIG), &config::to_json(arch, &ids))?;
    atomic::write_json(&folder.join(Model::TOKENIZER_CONFIG), &tokenizer_config(model))?;
    let vocab = &model.vocab;
    let tokenizer = if arch.pair_separator.is_some() { vocab.to_json_for_pairs() } else { vocab.to_json() };
    atomic::write(&folder.join(Model::TOKENIZER), tokenizer.to_string())?;
    write_params(model, &folder.join(Model::WEIGHTS), arch.params())
}

/// Transformers' name for each role, and the token that has it, if any.
fn special_tokens(model: &Model) -> Vec<(&str, Option<&str>)> {
    let vocab = &model.vocab;
    let start = vocab.before.as_deref();
    let end = vocab.end(model.architecture.output.generates());
    let mut special = vec![("bos", start), ("eos", end), ("pad", vocab.padding.as_deref())];
    if !model.architecture.family.decoder {
        special.extend([("cls", start), ("sep", end)]);
    }
    special
}

fn tokenizer_config(model: &Model) -> Value {
    let arch = &model.architecture;
    let mut inputs = vec!["input_ids", "attention_mask"];
    if arch.takes_token_types() {
        inputs.push("token_type_ids");
    }
    let mut config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": false,
        "model_input_names": inputs,
        "model_max_length": arch.positions,
    });
    let unknown = ("unk", model.vocab.unknown.as_deref());
    for (name, text) in special_tokens(model).into_iter().chain([unknown]) {
        if let Some(text) = text {
            config[format!("{name}_token")] = text.into();
        }
    }
    if arch.output.generates() {
        config["padding_side"] = "left".into();
        config["chat_template"] = chat_template(model.vocab.before.is_some(), &[]).into();
    }
    config
}
