//! Typed fields: the text of a value, read into standard form. What cannot be read with certainty gets a reason.

pub mod date;
mod figure;
pub mod locale;
pub mod number;

use std::collections::BTreeMap;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::locale::Locale;
use crate::row::folded;
use crate::text::offsets::occurrences;

/// No date or number is longer, in bytes.
pub const LONGEST: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected \"integer\", \"number\", \"date\", \"boolean\", \"choice\", \"text\", or a list of choices in quotes"
)]
pub enum FieldType {
    Named(NamedType),
    Choices(Vec<String>),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NamedType {
    Integer,
    Number,
    Date,
    Boolean,
    /// One of the values that the training rows have.
    Choice,
    /// Copied as it stands.
    Text,
}

impl FieldType {
    pub fn needs_locale(&self) -> bool {
        matches!(self, Self::Named(NamedType::Integer | NamedType::Number | NamedType::Date))
    }

    /// A value's standard form, or why it has none.
    pub fn read(&self, text: &str, locale: &Locale) -> Result<Value, String> {
        self.read_within(text, 0..text.len(), locale)
    }

    fn read_within(&self, whole: &str, range: Range<usize>, locale: &Locale) -> Result<Value, String> {
        let text = &whole[range.clone()];
        match self {
            _ if self.needs_locale() && text.len() > LONGEST => Err("it is too long".into()),
            Self::Named(NamedType::Integer) => {
                number::within(whole, range, locale).and_then(number::whole).map(Value::from)
            }
            Self::Named(NamedType::Number) => number::within(whole, range, locale).map(Value::from),
            Self::Named(NamedType::Date) => date::read(text, locale).map(|date| date.to_string().into()),
            Self::Named(NamedType::Boolean) => boolean(text, locale).map(Value::from),
            Self::Named(NamedType::Choice | NamedType::Text) => Ok(text.into()),
            Self::Choices(choices) => {
                let wanted = folded(text);
                let found = choices.iter().find(|choice| folded(choice) == wanted);
                found.map(|choice| choice.as_str().into()).ok_or_else(|| "it is not among the choices".into())
            }
        }
    }
}

fn boolean(text: &str, locale: &Locale) -> Result<bool, String> {
    let word = folded(text);
    if ["true", "yes", "y", "1", "1.0"].contains(&word.as_str()) || locale.yes.contains(&word) {
        Ok(true)
    } else if ["false", "no", "n", "0", "0.0"].contains(&word.as_str()) || locale.no.contains(&word) {
        Ok(false)
    } else {
        Err("it is neither yes nor no".into())
    }
}

/// A task's typed fields, and how its texts write them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Types {
    #[serde(rename = "types", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, FieldType>,
    #[serde(default, skip_serializing_if = "Locale::is_unstated")]
    pub locale: Locale,
}

impl Types {
    /// The standard form of a `value` that starts at a byte of `text`, or else stands where it first does. `None` for a
    /// field that has no type, or is plain text.
    pub fn read(
        &self,
        field: &str,
        value: &str,
        text: &str,
        start: Option<usize>,
    ) -> Option<Result<Value, String>> {
        let own = self.fields.get(field).filter(|own| **own != FieldType::Named(NamedType::Text))?;
        Some(match start.or_else(|| Some(occurrences(text, value).first()?.start)) {
            Some(start) => own.read_within(text, start..start + value.len(), &self.locale),
            None => own.read(value, &self.locale),
        })
    }
}
