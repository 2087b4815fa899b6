//! The recipe's choices that a manifest records. Each is spelled the same in a recipe, in JSON and in messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

/// How a text is put to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "Format")]
pub enum PromptFormat {
    Raw,
    Chat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Decoding {
    Constrained,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
pub enum Export {
    #[serde(rename = "onnx-int8")]
    #[strum(to_string = "onnx-int8")]
    OnnxInt8,
    #[serde(rename = "onnx-f32")]
    #[strum(to_string = "onnx-f32")]
    OnnxF32,
    #[serde(rename = "gguf-q8_0")]
    #[strum(to_string = "gguf-q8_0")]
    GgufQ8,
    #[serde(rename = "gguf-f16")]
    #[strum(to_string = "gguf-f16")]
    GgufF16,
    #[serde(rename = "gguf-bf16")]
    #[strum(to_string = "gguf-bf16")]
    GgufBf16,
    #[serde(rename = "gguf-q4_k_m")]
    #[strum(to_string = "gguf-q4_k_m")]
    GgufQ4,
    #[serde(rename = "safetensors")]
    #[strum(to_string = "safetensors")]
    Safetensors,
}
