//! A family is data: the keys of its `config.json` and the names of its tensors, mapped onto an architecture.

mod bert;
mod llama;
mod modern_bert;
mod mpnet;

use crate::model::architecture::Family;

pub const FAMILIES: [&Family; 10] = [
    &llama::LLAMA,
    &llama::MISTRAL,
    &llama::QWEN2,
    &llama::QWEN3,
    &bert::BERT,
    &bert::DISTILBERT,
    &bert::ROBERTA,
    &bert::XLM_ROBERTA,
    &modern_bert::MODERN_BERT,
    &mpnet::MPNET,
];
