//! What a step's result depends on, by name. Its digest is the step's key, and its names explain staleness.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::store::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs(BTreeMap<String, Value>);

impl Inputs {
    /// `logic` is raised by any change to the code that gives the step another result from the same inputs.
    pub fn new(logic: u32) -> Self {
        Self(BTreeMap::new()).with("the step's logic", logic)
    }

    /// A table is entered key by key, as `name.key`. An absent value is left out, so that a later release
    /// can add an optional setting without making finished work stale.
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        match json!(value) {
            Value::Null => {}
            Value::Object(table) => {
                return table
                    .into_iter()
                    .fold(self, |all, (key, value)| all.with(&format!("{name}.{key}"), value));
            }
            value => drop(self.0.insert(name.to_owned(), value)),
        }
        self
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
        let changed = names.into_iter().filter(|name| self.0.get(*name) != before.0.get(*name)).map(|name| {
            let [old, new] =
                [before, self].map(|inputs| inputs.0.get(name).map_or("unset".into(), Value::to_string));
            if old.len().max(new.len()) > 40 {
                format!("{name} changed")
            } else {
                format!("{name} changed from {old} to {new}")
            }
        });
        changed.collect::<Vec<_>>().join("; ")
    }
}
