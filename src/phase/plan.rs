//! Which steps a command covers, in the order that they run: phase by phase.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use globset::Glob;
use strum::VariantArray;
use toolkit_runtime::error::{Exit, bad_input, suggest};
use toolkit_store::log;

use super::artifact::ArtifactName;
use super::calibrate::Calibrate;
use super::evaluate::Evaluate;
use super::export::Export;
use super::prepare::Prepare;
use super::search::Search;
use super::stage::Stage;
use super::train::Train;
use super::validate::Validate;
use crate::pipeline::{self, Phase, Report, Request, Step, StepId};
use crate::recipe::Recipe;

/// Runs the steps that `request` picks, and the steps that those need.
pub fn run(recipe: &Recipe, request: &Request) -> Result<(Vec<Report>, Exit)> {
    let mut wanted = picked(recipe, request.only)?;
    wanted.retain(|id| request.phase.is_none_or(|phase| id.phase == phase));
    pipeline::run(recipe, &leading_to(recipe, wanted), request)
}

/// Runs the one step that another process has written to `path` as a job.
pub fn carry_out(path: &Path, threads: usize) -> Result<Exit> {
    let job = pipeline::read_job(path)?;
    std::env::set_current_dir(&job.folder)?;
    let recipe = Recipe::of(job.recipe.clone())?;
    let steps = leading_to(&recipe, [job.step.clone()].into());
    let result = pipeline::run_one(&recipe, &steps, &job.request(threads))?;
    job.write_result(&result)?;
    Ok(result.exit)
}

pub fn leading_to<'a>(recipe: &'a Recipe, mut wanted: BTreeSet<StepId>) -> Vec<Box<dyn Step + 'a>> {
    let mut steps = all_steps(recipe);
    for step in steps.iter().rev() {
        if wanted.contains(&step.id()) {
            wanted.extend(step.needs());
        }
    }
    steps.retain(|step| wanted.contains(&step.id()));
    steps
}

fn all_steps<'a>(recipe: &'a Recipe) -> Vec<Box<dyn Step + 'a>> {
    let mut steps: Vec<Box<dyn Step>> = Vec::new();
    for name in recipe.tasks.keys() {
        steps.push(Box::new(Prepare::new(recipe, name)));
    }
    for (name, model) in &recipe.models {
        if model.searches() {
            steps.push(Box::new(Search::new(recipe, name)));
        } else {
            steps.push(Box::new(Train::new(recipe, name)));
        }
        steps.push(Box::new(Evaluate::new(recipe, name)));
    }
    for artifact in recipe.artifacts() {
        steps.push(Box::new(Export::new(recipe, artifact)));
        steps.push(Box::new(Validate::new(recipe, artifact)));
        steps.push(Box::new(Calibrate::new(recipe, artifact)));
        steps.push(Box::new(Stage::new(recipe, artifact)));
    }
    // A teacher comes before its students.
    steps.sort_by_cached_key(|step| {
        let StepId { phase, name } = step.id();
        (phase, if phase == Phase::Train { teachers_above(recipe, &name) } else { 0 })
    });
    steps
}

fn teachers_above(recipe: &Recipe, model: &str) -> usize {
    let teacher = |name: &str| recipe.models.get(name)?.teacher.as_deref();
    std::iter::successors(teacher(model), |name| teacher(name)).count()
}

/// Every step on the way from a task to an artifact where a pattern fits the task, the model or the artifact.
fn picked(recipe: &Recipe, only: &[String]) -> Result<BTreeSet<StepId>> {
    let mut chains: Vec<Vec<StepId>> =
        recipe.tasks.keys().map(|task| vec![Phase::Prepare.of(task)]).collect();
    for artifact in recipe.artifacts().map(ArtifactName::from) {
        chains.push(Phase::VARIANTS.iter().map(|phase| artifact.step(*phase)).collect());
    }
    if only.is_empty() {
        return Ok(chains.into_iter().flatten().collect());
    }
    let mut picked = BTreeSet::new();
    for pattern in only {
        let glob = Glob::new(pattern).map_err(|error| {
            bad_input(format!("--only: {error}"), "give a name, or a glob such as 'intent*'")
        })?;
        if recipe.tasks.contains_key(pattern) && recipe.models.contains_key(pattern) {
            log::info(format_args!(
                "--only {pattern} is both a task and a model, and takes the task with all of its models; \
                 --only '{pattern}.*' takes the model alone"
            ));
        }
        let glob = glob.compile_matcher();
        let fits =
            |step: &StepId| glob.is_match(&step.name) || recipe.source.sweep_of(&step.name) == Some(pattern);
        let fitting: Vec<_> = chains.iter().filter(|chain| chain.iter().any(fits)).collect();
        if fitting.is_empty() {
            let names: BTreeSet<&String> = chains.iter().flatten().map(|step| &step.name).collect();
            let message = format!("--only {pattern} fits no task, model or artifact");
            return Err(bad_input(message, suggest(pattern, names)));
        }
        picked.extend(fitting.into_iter().flatten().cloned());
    }
    Ok(picked)
}
