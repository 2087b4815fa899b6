//! The recipe's choices that a manifest records. Each is spelled the same in a recipe, in JSON and in messages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

/// A prompt's name: `raw`, `chat`, or `template1` and so on for a recipe's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(into = "String", try_from = "String")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "Format", with = "String")]
pub enum PromptFormat {
    Raw,
    Chat,
    #[strum(to_string = "template{0}")]
    Template(usize),
}

impl From<PromptFormat> for String {
    fn from(format: PromptFormat) -> Self {
        format.to_string()
    }
}

impl TryFrom<String> for PromptFormat {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "raw" => Ok(Self::Raw),
            "chat" => Ok(Self::Chat),
            _ => {
                let number = name.strip_prefix("template").and_then(|number| number.parse().ok());
                number.map(Self::Template).ok_or(format!("`{name}` is no prompt format"))
            }
        }
    }
}

/// How a text is put to a generator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PromptChoice {
    Raw,
    Chat,
    /// With `{text}` for the text.
    #[serde(untagged)]
    Template(String),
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
    #[serde(rename = "onnx-int4")]
    #[strum(to_string = "onnx-int4")]
    OnnxInt4,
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
    #[serde(rename = "gguf-q4_0")]
    #[strum(to_string = "gguf-q4_0")]
    GgufQ4Zero,
    #[serde(rename = "safetensors")]
    #[strum(to_string = "safetensors")]
    Safetensors,
}

impl Export {
    pub fn is_gguf(self) -> bool {
        matches!(self, Self::GgufQ8 | Self::GgufF16 | Self::GgufBf16 | Self::GgufQ4 | Self::GgufQ4Zero)
    }

    pub fn is_onnx(self) -> bool {
        matches!(self, Self::OnnxInt8 | Self::OnnxInt4 | Self::OnnxF32)
    }
}

/// What a classifier reads of a text that is longer than `max_length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LongTexts {
    Start,
    /// Three quarters from its start, and a quarter from its end.
    Ends,
    /// Several windows, whose logits are averaged.
    Windows,
}
