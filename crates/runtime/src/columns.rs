//! How the rows that a model was trained on were laid out, so that new files are read in the same way.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::text::rule::TextRule;
use crate::typed::Types;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Classify,
    Extract,
    /// A label and fields, from one pass.
    Joint,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Offsets {
    #[default]
    CodePoints,
    Utf16,
    Bytes,
}

/// How a model's training rows were laid out.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Columns {
    pub kind: Kind,
    /// With several, the first.
    pub text: String,
    /// All the text columns, where there are several or a template. A classifier reads two as a pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub texts: Option<Vec<String>>,
    /// How they are joined, if not as a pair or line by line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Columns that each say whether one label applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_separator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Offsets>,
    /// In a joint task, the column of the spans or fields, where the usual names would not find it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spans: Option<String>,
    #[serde(flatten)]
    pub types: Types,
}

impl Columns {
    pub fn text_rule(&self) -> Result<TextRule> {
        match &self.template {
            Some(template) => TextRule::of_template(template),
            None => Ok(TextRule::of_columns(self.texts.clone().unwrap_or_else(|| vec![self.text.clone()]))),
        }
    }
}
