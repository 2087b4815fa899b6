//! One model in one export, and the settings that it takes from its task, its model and its export.

use std::fmt;

use toolkit_runtime::choices::Export;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::engine::runtime::Runtime;

use super::digest::SettingsJson;
use super::gates::Gates;
use super::metric::Metric;
use super::settings::{ExportSettings, Lane, ModelSettings, TaskSettings};

#[derive(Clone, Copy)]
pub struct Artifact<'a> {
    pub model_name: &'a str,
    pub model: &'a ModelSettings,
    pub task: &'a TaskSettings,
    pub export: Export,
}

impl Artifact<'_> {
    fn own_settings(&self) -> Option<&ExportSettings> {
        self.model.export.get(&self.export)
    }

    pub fn lane(&self) -> Lane {
        self.own_settings().and_then(|own| own.lane).unwrap_or(Lane::Quality)
    }

    pub fn runtime(&self) -> Runtime {
        self.own_settings().and_then(|own| own.runtime).unwrap_or(Runtime::of(self.export))
    }

    pub fn reduce_range(&self) -> bool {
        self.own_settings().and_then(|own| own.reduce_range).unwrap_or(true)
    }

    /// The task's gates, overridden key by key by the model's and then by the export's.
    pub fn gates(&self) -> Gates {
        let mut gates = self.task.gates.clone();
        gates.extend(&self.model.gates);
        if let Some(own) = self.own_settings() {
            gates.extend(&own.gates);
        }
        gates
    }

    /// The path of keys at which a gate of this artifact is written.
    pub fn gate_keys(&self, metric: Metric) -> Option<Vec<String>> {
        let export = self.export.to_string();
        let table = if self.own_settings().is_some_and(|own| own.gates.contains_key(&metric)) {
            vec!["models", self.model_name, "export", export.as_str()]
        } else if self.model.gates.contains_key(&metric) {
            vec!["models", self.model_name]
        } else if self.task.gates.contains_key(&metric) {
            vec!["tasks", self.model.task.as_str()]
        } else {
            return None;
        };
        Some(table.into_iter().chain(["gates", metric.name()]).map(str::to_owned).collect())
    }

    /// Covers what the recipe says of this artifact, and nothing that it says only of others.
    pub fn settings_digest(&self) -> Digest {
        self.settings_json().digest()
    }

    /// Whether a digest from a `selected.json`, in either of its forms, is that of these settings.
    pub fn has_settings(&self, stored: &Digest) -> bool {
        let settings = self.settings_json();
        settings.digest() == *stored || settings.v1_digest().as_ref() == Some(stored)
    }

    fn settings_json(&self) -> SettingsJson {
        SettingsJson::new(self.task, self.model, self.own_settings())
    }
}

impl fmt::Display for Artifact<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.model_name, self.export)
    }
}
