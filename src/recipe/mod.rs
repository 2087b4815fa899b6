//! A recipe whose every key has been checked.

mod abstain;
mod artifact;
mod check;
mod digest;
mod gates;
mod generate;
mod matrix;
mod metric;
mod section;
mod settings;
mod source;
mod suited_base;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use toolkit_runtime::error::{bad_input, suggest};

pub use abstain::{Abstain, Promise};
pub use artifact::Artifact;
pub use gates::{Gates, Limit};
pub use generate::{DataFiles, generate_recipe};
pub use metric::Metric;
pub use settings::*;
pub use source::Source;
pub use suited_base::{SuitedBase, needs_no_writing};

#[derive(Clone)]
pub struct Recipe {
    pub tasks: BTreeMap<String, TaskSettings>,
    pub models: BTreeMap<String, ModelSettings>,
    pub measure: MeasureSettings,
    pub slurm: BTreeMap<SlurmScope, Resources>,
    pub source: Source,
}

impl Recipe {
    pub fn load(path: &Path, sets: &[String]) -> Result<Self> {
        Self::of(Source::read(path, sets)?)
    }

    pub fn of(mut source: Source) -> Result<Self> {
        let mut table = source.table()?;
        let seed_groups = matrix::expand(&mut table, &mut source)?;
        let document: Document = source.parse(table.clone())?;
        check::document(&document, &table, &source)?;
        let Document { tasks, mut models, measure, slurm, .. } = document;
        for (name, model) in &mut models {
            model.seed_group = seed_groups.get(name).cloned();
        }
        Ok(Self { tasks, models, measure, slurm, source })
    }

    /// One that a user has named.
    pub fn task(&self, name: &str) -> Result<&TaskSettings> {
        let unknown =
            || bad_input(format!("the recipe has no task `{name}`"), suggest(name, self.tasks.keys()));
        self.tasks.get(name).ok_or_else(unknown)
    }

    /// A path written in the recipe, as seen from the working folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let folder = self.source.folder();
        let mut joined = folder.join(path);
        if !joined.exists() {
            // A recipe from Windows may part its folders with backslashes.
            joined = folder.join(path.to_string_lossy().replace('\\', "/"));
        }
        let Ok(real) = joined.canonicalize() else { return joined };
        let Ok(here) = std::env::current_dir() else { return joined };
        match real.strip_prefix(here) {
            Ok(inside) if !inside.as_os_str().is_empty() => inside.to_owned(),
            _ => real,
        }
    }

    pub fn artifacts(&self) -> impl Iterator<Item = Artifact<'_>> {
        self.models.iter().flat_map(|(model_name, model)| {
            let task = &self.tasks[&model.task];
            model.exports.iter().map(move |&export| Artifact { model_name, model, task, export })
        })
    }
}
