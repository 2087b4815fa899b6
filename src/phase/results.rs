//! What other commands read of the steps' results.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::work::Work;
use super::{Phase, Request, prepare, runner, train, validate};
use crate::error::{bad_input, suggest};
use crate::recipe::Recipe;
use crate::store;
use crate::task::metrics::Gold;
use crate::train::History;

/// The rows that a task's gates are judged on. They are prepared first if need be.
pub fn judged_rows(recipe: &Recipe, task: &str, artifacts: &Path) -> Result<Gold> {
    let unknown =
        || bad_input(format!("the recipe has no task `{task}`"), suggest(task, recipe.tasks.keys()));
    let (settings, only) = (recipe.tasks.get(task).ok_or_else(unknown)?, [task.to_owned()]);
    let request = Request { phase: Some(Phase::Prepare), only: &only, ..Request::new(artifacts, 1) };
    let prepared = || -> Result<Option<PathBuf>> {
        let (steps, _) = runner::run(recipe, &Request { dry_run: true, ..request })?;
        Ok(steps.into_iter().find(|step| step.id.name == task).and_then(|step| step.path))
    };
    // Only the step's own lock is taken. A run holds the folder's, and may be waiting for the caller's.
    if prepared()?.is_none() {
        std::fs::create_dir_all(artifacts)
            .with_context(|| format!("cannot create {}", artifacts.display()))?;
        runner::run_one(recipe, &request, &Phase::Prepare.of(task))?;
    }
    let folder = prepared()?.with_context(|| format!("prepare {task} failed"))?;
    store::read_json(&folder.join(prepare::judged_set(settings).1))
}

/// Each step's loss when a model was last trained.
pub fn losses(artifacts: &Path, model: &str) -> Vec<f32> {
    let folder = Work::new(artifacts, &Phase::Train.of(model)).last_folder();
    folder
        .and_then(|folder| store::read_json::<History>(&folder.join(train::HISTORY)).ok())
        .unwrap_or_default()
        .losses
}

/// The rows that an artifact got wrong when it was last validated, the most confident first.
pub fn wrong_rows(artifacts: &Path, artifact: &str) -> Vec<Value> {
    let folder = Work::new(artifacts, &Phase::Validate.of(artifact)).last_folder();
    let text = folder
        .and_then(|folder| std::fs::read_to_string(folder.join(validate::WRONG)).ok())
        .unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Results but for each step's last, and what runs that were cut off a week or more ago have left. A step that is
/// running, or whose last attempt failed, keeps all of its results, as do the candidates of a running search.
pub fn old_work(artifacts: &Path) -> Vec<PathBuf> {
    const WEEK: Duration = Duration::from_secs(7 * 86_400);
    let mut old = Vec::new();
    for &phase in <Phase as clap::ValueEnum>::value_variants() {
        for name in Work::names(artifacts, phase) {
            let (work, search) = (Work::new(artifacts, &phase.of(&name)), name.split_once('~'));
            let searching =
                search.is_some_and(|(model, _)| Work::new(artifacts, &Phase::Train.of(model)).is_locked());
            if searching || work.is_locked() || work.last().is_some_and(|last| last.failure.is_some()) {
                continue;
            }
            let last = work.last_folder();
            old.extend(
                std::fs::read_dir(&work.root)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path())
                    .filter(|path| match path.extension().and_then(|extension| extension.to_str()) {
                        Some("checkpoint" | "partial" | "old") => path
                            .metadata()
                            .and_then(|meta| meta.modified())
                            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > WEEK)),
                        _ => path.is_dir() && Some(path) != last.as_ref(),
                    }),
            );
        }
    }
    old.sort();
    old
}
