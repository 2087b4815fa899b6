//! Which steps a command covers, in the order that they run: phase by phase.

use std::collections::BTreeSet;

use anyhow::Result;
use globset::Glob;

use super::{Phase, Step, StepId, calibrate, evaluate, export, prepare, stage, train, validate};
use crate::error::{bad_input, suggest};
use crate::recipe::Recipe;

/// The steps of `phase` (or of all phases) that `only` picks, and the steps that those need.
pub fn steps<'a>(
    recipe: &'a Recipe,
    phase: Option<Phase>,
    only: &[String],
) -> Result<Vec<Box<dyn Step + 'a>>> {
    Ok(leading_to(
        recipe,
        picked(recipe, only)?.into_iter().filter(|id| phase.is_none_or(|phase| id.phase == phase)).collect(),
    ))
}

pub fn leading_to<'a>(recipe: &'a Recipe, mut wanted: BTreeSet<StepId>) -> Vec<Box<dyn Step + 'a>> {
    let mut steps: Vec<Box<dyn Step>> = Vec::new();
    for (name, settings) in &recipe.tasks {
        steps.push(Box::new(prepare::Prepare { name, settings }));
    }
    for (name, model) in &recipe.models {
        steps.push(Box::new(train::Train { name, model }));
        steps.push(Box::new(evaluate::Evaluate { name, model }));
    }
    for artifact in recipe.artifacts() {
        steps.push(Box::new(export::Export(artifact)));
        steps.push(Box::new(validate::Validate(artifact)));
        steps.push(Box::new(calibrate::Calibrate(artifact)));
        steps.push(Box::new(stage::Stage(artifact)));
    }
    // A teacher comes before its students.
    let teachers = |name: &str| {
        let teacher = |name: &str| recipe.models.get(name)?.teacher.as_deref();
        std::iter::successors(teacher(name), |name| teacher(name)).count()
    };
    steps.sort_by_cached_key(|step| {
        (step.id().phase, if step.id().phase == Phase::Train { teachers(&step.id().name) } else { 0 })
    });

    for step in steps.iter().rev() {
        if wanted.contains(&step.id()) {
            wanted.extend(step.needs());
        }
    }
    steps.retain(|step| wanted.contains(&step.id()));
    steps
}

/// Every step on the way from a task to an artifact where a pattern fits the task, the model or the artifact.
fn picked(recipe: &Recipe, only: &[String]) -> Result<BTreeSet<StepId>> {
    let tasks = recipe.tasks.keys().map(|task| vec![Phase::Prepare.of(task)]);
    let artifacts = recipe.artifacts().map(|artifact| {
        let of_model = [Phase::Train, Phase::Evaluate].map(|phase| phase.of(artifact.model_name));
        let own =
            [Phase::Export, Phase::Validate, Phase::Calibrate, Phase::Stage].map(|phase| phase.of(artifact));
        [Phase::Prepare.of(&artifact.model.task)].into_iter().chain(of_model).chain(own).collect()
    });
    let ways: Vec<Vec<StepId>> = tasks.chain(artifacts).collect();
    if only.is_empty() {
        return Ok(ways.into_iter().flatten().collect());
    }
    let mut picked = BTreeSet::new();
    for pattern in only {
        let glob = Glob::new(pattern).map_err(|error| {
            bad_input(format!("--only: {error}"), "give a name, or a glob such as 'intent*'")
        })?;
        let glob = glob.compile_matcher();
        let fitting: Vec<_> = ways
            .iter()
            .filter(|way| {
                way.iter().any(|step| {
                    glob.is_match(&step.name) || recipe.source.sweep_of(&step.name) == Some(pattern)
                })
            })
            .collect();
        if fitting.is_empty() {
            let names: BTreeSet<&String> = ways.iter().flatten().map(|step| &step.name).collect();
            return Err(bad_input(
                format!("--only {pattern} fits no task, model or artifact"),
                suggest(pattern, names),
            ));
        }
        picked.extend(fitting.into_iter().flatten().cloned());
    }
    Ok(picked)
}
