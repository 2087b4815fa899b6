//! What other commands read of the steps' results.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use strum::VariantArray;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store as store;
use toolkit_train::checkpoint::History;

use super::prepare::HeldOut;
use super::{evaluate, plan, train, validate};
use crate::measure::Quality;
use crate::pipeline::{self, Phase, Request, Work};
use crate::recipe::{Recipe, TaskSettings};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// The rows that a task's gates are judged on. They are prepared first if need be.
pub fn judged_rows(recipe: &Recipe, task: &str, artifacts: &Path) -> Result<Gold> {
    let settings = recipe.task(task)?;
    let steps = plan::leading_to(recipe, [Phase::Prepare.of(task)].into());
    let request = Request::new(artifacts, 1);
    let prepared = || -> Result<Option<PathBuf>> {
        let (mut reports, _) = pipeline::run(recipe, &steps, &Request { dry_run: true, ..request })?;
        Ok(reports.pop().and_then(|report| report.path))
    };
    // Only the step's own lock is taken. A run holds the folder's, and may be waiting for the caller's.
    if prepared()?.is_none() {
        std::fs::create_dir_all(artifacts)
            .with_context(|| format!("cannot create {}", artifacts.display()))?;
        pipeline::run_one(recipe, &steps, &request)?;
    }
    let folder = prepared()?.with_context(|| format!("prepare {task} failed"))?;
    store::read_json(&folder.join(HeldOut::judged(settings).file()))
}

/// At or before which step the last run that was to stage an artifact failed, if it did.
pub fn last_failure(artifacts: &Path, task: &str, artifact: &str) -> Option<String> {
    let (model, _) = artifact.rsplit_once('.')?;
    let step = |phase: &Phase| match phase {
        Phase::Prepare => phase.of(task),
        Phase::Train | Phase::Evaluate => phase.of(model),
        _ => phase.of(artifact),
    };
    let failed = Phase::VARIANTS
        .iter()
        .map(step)
        .find(|step| Work::new(artifacts, step).last().is_some_and(|last| last.failure.is_some()));
    let stage = Phase::Stage.of(artifact);
    match failed {
        Some(step) => Some(format!("at {step}")),
        None => Work::new(artifacts, &stage).was_blocked().then(|| format!("before {stage}")),
    }
}

/// Each step's loss when a model was last trained.
pub fn losses(artifacts: &Path, model: &str) -> Vec<f32> {
    let Some(folder) = Work::new(artifacts, &Phase::Train.of(model)).last_folder() else { return Vec::new() };
    store::read_json::<History>(&folder.join(train::HISTORY)).unwrap_or_default().losses
}

/// What `validate` found of an artifact, as `predict` answers.
pub struct Validated {
    pub quality: Quality,
    /// The rows that it got wrong, the most confident first.
    pub wrong: Vec<Value>,
    pub predictions: Vec<Prediction>,
}

/// From when it was last validated, if it was.
pub fn validated(artifacts: &Path, artifact: &str, task: &TaskSettings) -> Option<Validated> {
    let folder = Work::new(artifacts, &Phase::Validate.of(artifact)).last_folder()?;
    let quality: Quality = store::read_json(&folder.join(validate::METRICS)).ok()?;
    let file =
        evaluate::answers_file(HeldOut::judged(task), quality.first.format.zip(quality.first.decoding));
    let wrong = std::fs::read_to_string(folder.join(validate::WRONG)).ok()?;
    Some(Validated {
        quality,
        wrong: wrong.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
        predictions: store::read_json(&folder.join(file)).ok()?,
    })
}

/// Results but for each step's last, and what runs that were cut off a week or more ago have left. A step that is
/// running, or whose last attempt failed, keeps all of its results, as do the candidates of a running search.
pub fn old_work(artifacts: &Path) -> Vec<PathBuf> {
    let mut old = Vec::new();
    for &phase in Phase::VARIANTS {
        for name in Work::names(artifacts, phase) {
            let work = Work::new(artifacts, &phase.of(&name));
            let failed = work.last().is_some_and(|last| last.failure.is_some());
            if !failed && !work.is_locked() && !is_in_running_search(artifacts, &name) {
                old.extend(old_paths(&work));
            }
        }
    }
    old.sort();
    old
}

fn is_in_running_search(artifacts: &Path, name: &str) -> bool {
    name.split_once('~').is_some_and(|(model, _)| Work::new(artifacts, &Phase::Train.of(model)).is_locked())
}

fn old_paths(work: &Work) -> Vec<PathBuf> {
    let Ok(entries) = std::fs::read_dir(&work.root) else { return Vec::new() };
    let last = work.last_folder();
    let is_old = |path: &PathBuf| match path.extension().and_then(|extension| extension.to_str()) {
        Some("checkpoint" | "partial" | "old") => age(path).is_some_and(|age| age > WEEK),
        _ => path.is_dir() && Some(path) != last.as_ref(),
    };
    entries.flatten().map(|entry| entry.path()).filter(is_old).collect()
}

fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}
