//! A recipe whose every key has been checked.

mod check;
mod figures;
mod fitted;
mod matrix;
mod settings;
mod source;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use figures::*;
pub use fitted::fitted;
pub use settings::*;
pub use source::Source;

use crate::store::Digest;

#[derive(Clone)]
pub struct Recipe {
    pub tasks: BTreeMap<String, TaskSettings>,
    pub models: BTreeMap<String, ModelSettings>,
    pub measure: MeasureSettings,
    pub slurm: BTreeMap<SlurmScope, Resources>,
    pub source: Source,
}

/// One model in one export.
#[derive(Clone, Copy)]
pub struct Artifact<'a> {
    pub model_name: &'a str,
    pub model: &'a ModelSettings,
    pub task: &'a TaskSettings,
    pub export: Export,
}

impl Recipe {
    pub fn load(path: &Path, sets: &[String]) -> Result<Self> {
        Self::of(Source::read(path, sets)?)
    }

    pub fn of(mut source: Source) -> Result<Self> {
        let mut table = source.table()?;
        let groups = matrix::expand(&mut table, &mut source)?;
        let document: Document = source.parse(table)?;
        check::document(&document, &source)?;
        let Document { tasks, mut models, measure, slurm, .. } = document;
        models.iter_mut().for_each(|(name, model)| model.seed_group = groups.get(name).cloned());
        Ok(Self { tasks, models, measure, slurm, source })
    }

    /// A path written in the recipe, as seen from the working folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let joined = Some(self.source.folder().join(path)).filter(|joined| joined.exists());
        // A recipe from Windows may part its folders with backslashes.
        let joined =
            joined.unwrap_or_else(|| self.source.folder().join(path.to_string_lossy().replace('\\', "/")));
        let (Ok(real), Ok(here)) = (joined.canonicalize(), std::env::current_dir()) else { return joined };
        real.strip_prefix(here).ok().filter(|rest| !rest.as_os_str().is_empty()).unwrap_or(&real).to_owned()
    }

    pub fn artifacts(&self) -> impl Iterator<Item = Artifact<'_>> {
        self.models.iter().flat_map(|(model_name, model)| {
            let task = &self.tasks[&model.task];
            model.exports.iter().map(move |&export| Artifact { model_name, model, task, export })
        })
    }
}

impl Artifact<'_> {
    fn own_settings(&self) -> Option<&ExportSettings> {
        self.model.export.get(&self.export)
    }

    pub fn lane(&self) -> Lane {
        self.own_settings().and_then(|own| own.lane).unwrap_or(Lane::Quality)
    }

    pub fn reduce_range(&self) -> bool {
        self.own_settings().and_then(|own| own.reduce_range).unwrap_or(true)
    }

    /// The task's gates, overridden key by key by the model's and then by the export's.
    pub fn gates(&self) -> Gates {
        let own = self.own_settings().into_iter().flat_map(|own| &own.gates);
        self.task
            .gates
            .iter()
            .chain(&self.model.gates)
            .chain(own)
            .map(|(key, limit)| (key.clone(), *limit))
            .collect()
    }

    /// The path of keys at which a gate of this artifact is written.
    pub fn gate_keys(&self, gate: &str) -> Option<Vec<String>> {
        let export = self.export.to_string();
        let tables = [
            (self.own_settings().map(|own| &own.gates), vec!["models", self.model_name, "export", &export]),
            (Some(&self.model.gates), vec!["models", self.model_name]),
            (Some(&self.task.gates), vec!["tasks", &self.model.task]),
        ];
        let (_, keys) =
            tables.into_iter().find(|(gates, _)| gates.is_some_and(|gates| gates.contains_key(gate)))?;
        Some(keys.into_iter().chain(["gates", gate]).map(str::to_owned).collect())
    }

    /// Covers what the recipe says of this artifact, and nothing that it says only of others.
    pub fn settings_digest(&self) -> Digest {
        let model = ModelSettings { exports: Vec::new(), export: BTreeMap::new(), ..self.model.clone() };
        Digest::of_json(&(self.task, model, self.own_settings()))
    }
}

impl fmt::Display for Artifact<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.model_name, self.export)
    }
}
