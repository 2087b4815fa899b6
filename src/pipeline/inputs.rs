//! What a step's result depends on, by name. Its digest is the step's key, and its names explain staleness.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkit_runtime::digest::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<String, Value>);

impl Inputs {
    /// `version` is raised by any change to the code that gives the step another result from the same inputs.
    /// Each field of `settings` is entered under its own name.
    pub fn new(version: u32, settings: &impl Serialize) -> Self {
        let mut inputs = Self(BTreeMap::new()).with("the step's logic", version);
        if let Value::Object(fields) = json!(settings) {
            for (name, value) in fields {
                inputs.insert(name, value);
            }
        }
        inputs
    }

    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.insert(name.to_owned(), json!(value));
        self
    }

    /// A table is entered key by key, as `name.key`. An absent value is left out, so that a later release
    /// can add an optional setting without making finished work stale.
    fn insert(&mut self, name: String, value: Value) {
        match value {
            Value::Null => {}
            Value::Object(table) => {
                for (key, value) in table {
                    self.insert(format!("{name}.{key}"), value);
                }
            }
            value => {
                self.0.insert(name, value);
            }
        }
    }

    /// What was entered under a name.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let members = self
            .0
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(name)?.strip_prefix('.')?, value.clone())));
        Ok(serde_json::from_value(self.0.get(name).cloned().unwrap_or_else(|| members.collect()))?)
    }

    pub fn key(&self) -> Digest {
        Digest::of_json(self)
    }

    pub fn changes_since(&self, before: &Self) -> String {
        let names: BTreeSet<&String> = self.0.keys().chain(before.0.keys()).collect();
        let mut changes = Vec::new();
        for name in names.into_iter().filter(|name| self.0.get(*name) != before.0.get(*name)) {
            let old = before.spelled(name);
            let new = self.spelled(name);
            if old.len().max(new.len()) > 40 {
                changes.push(format!("{name} changed"));
            } else {
                changes.push(format!("{name} changed from {old} to {new}"));
            }
        }
        changes.join("; ")
    }

    fn spelled(&self, name: &str) -> String {
        self.0.get(name).map_or("unset".into(), Value::to_string)
    }
}
