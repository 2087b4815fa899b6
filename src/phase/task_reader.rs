//! A task's rows and its encoder, for the commands that find labels. No step runs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, Result};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::host::Host;
use toolkit_store::DigestCache;
use toolkit_train::base::Base;

use super::base::{BaseName, Located};
use super::prepare::{TaskFiles, TaskRows};
use crate::pipeline::Context;
use crate::recipe::{Recipe, SuitedBase, TaskSettings};

pub struct TaskReader<'a> {
    recipe: &'a Recipe,
    task: &'a str,
    artifacts: &'a Path,
    digests: DigestCache,
}

impl<'a> TaskReader<'a> {
    pub fn new(recipe: &'a Recipe, task: &'a str, artifacts: &'a Path) -> Result<Self> {
        recipe.task(task)?;
        Ok(Self { recipe, task, artifacts, digests: DigestCache::open(artifacts.join("work/digests.json")) })
    }

    pub fn settings(&self) -> &'a TaskSettings {
        &self.recipe.tasks[self.task]
    }

    fn context(&self, read_only: bool) -> Context<'_> {
        let Self { artifacts, digests, .. } = self;
        Context {
            artifacts,
            host: Host::detect(1),
            read_only,
            remote: false,
            digests,
            finished: BTreeMap::new(),
        }
    }

    pub fn rows(&self) -> Result<TaskRows> {
        TaskFiles::new(self.recipe, self.task).read(&self.context(false))
    }

    /// Without the training files that are yet to be written.
    pub fn rows_so_far(&self) -> Result<TaskRows> {
        let context = self.context(false);
        let mut files = TaskFiles::new(self.recipe, self.task);
        files.leave_out_unwritten(&context);
        files.read(&context)
    }

    /// The one that is `named`, or the base of the task's first model that is an encoder, or one that suits the texts.
    pub fn encoder(&self, named: Option<&str>, texts: &[&str]) -> Result<Base> {
        if let Some(named) = named {
            let help = "name a pretrained encoder, such as sentence-transformers/all-MiniLM-L6-v2";
            let refusal = || bad_input(format!("--base {named} is a decoder, or a staged model"), help);
            return self.pretrained_encoder(&BaseName::of_flag(named))?.ok_or_else(refusal);
        }
        for (model, _) in self.recipe.models.iter().filter(|(_, model)| model.task == self.task) {
            if let Some(base) = self.pretrained_encoder(&BaseName::new(self.recipe, model))? {
                return Ok(base);
            }
        }
        let suited =
            SuitedBase::encoder(texts.iter().copied().step_by(texts.len().div_ceil(2000).max(1))).id();
        let found = self.pretrained_encoder(&BaseName::of_flag(suited));
        found
            .context("no model of the task has an encoder, and --base names none")?
            .context("it is no encoder")
    }

    /// A staged model has seen the rows, and a decoder's states say little of a text's meaning.
    fn pretrained_encoder(&self, name: &BaseName) -> Result<Option<Base>> {
        let Located::Checkpoint(location) = name.locate_unpinned(&self.context(true))? else {
            return Ok(None);
        };
        Ok(Some(Base::open(&location)?).filter(|base| !base.architecture.family.decoder))
    }
}
