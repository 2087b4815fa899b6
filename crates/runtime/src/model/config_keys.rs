//! The keys of a `config.json`, read with their defaults and limits.

use anyhow::Result;
use serde_json::Value;

use crate::error::bad_input;

pub const GET_IT_AGAIN: &str =
    "a base needs the config.json that Transformers writes; download or save it again";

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
