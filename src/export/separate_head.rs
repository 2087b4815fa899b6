//! The head of a GGUF bundle, in a file of its own. llama.cpp has no tag head, and label heads for only some
//! families and in only some forms.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::manifest::{HEAD_FILE, SeparateHead};
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_store::checkpoint::write_params;

pub fn write(model: &Model, folder: &Path) -> Result<SeparateHead> {
    let arch = &model.architecture;
    write_params(model, &folder.join(HEAD_FILE), arch.classifier_params())?;
    Ok(SeparateHead { file: HEAD_FILE.into(), steps: steps(arch) })
}

/// How a client applies the head, in pseudocode.
fn steps(arch: &Architecture) -> Vec<String> {
    let state = match (arch.output.reads, arch.pooling) {
        (Reads::EachToken, _) => "each token's hidden state",
        (_, Pooling::First) => "the first token's hidden state",
        (_, Pooling::Last) => "the last token's hidden state",
        (_, Pooling::Mean) => "the mean of the tokens' hidden states",
    };
    let mut steps =
        vec![format!("x = {state}, from llama.cpp with embeddings on, no pooling and no normalization")];
    if arch.has(Module::Dense.param()) {
        steps.push(format!("x = {}({})", arch.family.dense_activation, linear(arch, Module::Dense)));
    }
    if arch.has(Module::DenseNorm.param()) {
        let weight = tensor_name(arch, Module::DenseNorm.param());
        steps.push(format!("x = layer_norm(x, eps={:e}) * {weight}", arch.norm_eps));
    }
    steps.push(format!("logits = {}", linear(arch, Module::Head)));
    steps
}

fn linear(arch: &Architecture, module: Module) -> String {
    let product = format!("x @ {}.T", tensor_name(arch, module.param()));
    let bias = module.param().with(ParamKind::Bias);
    if arch.has(bias) { format!("{product} + {}", tensor_name(arch, bias)) } else { product }
}

fn tensor_name(arch: &Architecture, param: ParamId) -> String {
    let (name, _shape) = arch.stored(param).remove(0);
    name
}
