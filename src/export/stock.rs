//! What an export changes so that a stock client answers as `predict` does.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::head::Head;
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::prompt::chat_template;
use toolkit_store::{self as store, atomic};

/// Divides the head by its temperature, so that the softmax of its logits gives the calibrated scores.
pub fn fold_temperature(model: &mut Model, task: &mut Task) {
    let Some(temperature) = task.head.temperature() else { return };
    for kind in [ParamKind::Weight, ParamKind::Bias] {
        model
            .weights
            .entry(Module::Head.param().with(kind))
            .and_modify(|values| *values /= temperature as f32);
    }
    task.head.fold_temperature();
    task.novelty = task.novelty.take().map(|novelty| novelty.with_temperature(temperature));
}

/// Has the tokenizer's files in `folder` state the length that the model reads, and its own prompt.
pub fn describe_tokenizer(model: &Model, head: &Head, folder: &Path) -> Result<()> {
    let lengths = head.lengths();
    let longest = lengths.context - lengths.max_answer;
    edit_json(&folder.join(Model::TOKENIZER_CONFIG), |config| {
        config["model_max_length"] = longest.into();
        if head.generates() {
            config["chat_template"] = chat_template(model.vocab.before.is_some(), head.prompts()).into();
        }
        format!("{config:#}\n")
    })?;
    // Cutting a prompt would take off its end, which asks for the answer.
    if head.generates() {
        return Ok(());
    }
    edit_json(&folder.join(Model::TOKENIZER), |tokenizer| {
        tokenizer["truncation"] =
            json!({"direction": "Right", "max_length": longest, "strategy": "LongestFirst", "stride": 0});
        tokenizer.to_string()
    })
}

fn edit_json(path: &Path, edit: impl FnOnce(&mut Value) -> String) -> Result<()> {
    atomic::write(path, edit(&mut store::read_json(path)?))
}
