//! `train` with `layers = "auto"`: of the full model and the students that are distilled from it, the one that best
//! meets the gates on size and speed. Every choice is made on validation.

mod answers;
mod candidate;
mod shortlist;
mod sizing;
mod steps;
mod target;
mod trials;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use toolkit_store::{atomic, log};

use self::candidate::{Candidate, Goal, RuledOut};
use self::shortlist::{Shortlist, nothing_passes};
use self::steps::Steps;
use self::trials::Trials;
use super::artifact::{CPU_FEATURES, HOST, RUNTIME};
use super::train::{self, Report};
use super::{calibrate, evaluate, export};
use crate::pipeline::{Context, Demands, Finished, Inputs, Job, Phase, Step, StepId};
use crate::recipe::Recipe;

const TOLERANCE: f64 = 0.01;

pub struct Search<'a> {
    steps: Steps<'a>,
    goal: Goal,
}

#[derive(Serialize)]
struct SearchReport<'a> {
    #[serde(flatten)]
    chosen: Report,
    search: &'a [Candidate],
    ruled_out: &'a [RuledOut],
}

impl<'a> Search<'a> {
    pub fn new(recipe: &'a Recipe, name: &'a str) -> Self {
        let steps = Steps::new(recipe, name);
        let has_size_gate = steps.targets.iter().any(|target| target.most_mib().is_some());
        let goal = match recipe.models[name].tolerance {
            None if has_size_gate => Goal::MostAccurate,
            tolerance => Goal::Smallest { tolerance: tolerance.unwrap_or(TOLERANCE) },
        };
        Self { steps, goal }
    }
}

/// The chosen model, with the history and the report of the candidate that was trained for it.
fn save(trials: &Trials, best: &Candidate, job: &Job) -> Result<()> {
    let Trials { context, candidates, shortlist, .. } = trials;
    let chosen = Phase::Train.of(&best.name);
    let trained = Phase::Train.of(&best.trained_as);
    for file in context.finished[&chosen].files.keys() {
        let step = if file == train::HISTORY { &trained } else { &chosen };
        atomic::copy(&context.path(step, file), &job.folder.join(file))?;
    }
    let own: Report = context.read(&chosen, train::REPORT)?;
    let mut report: Report = context.read(&trained, train::REPORT)?;
    report.parameters = own.parameters;
    report.vocabulary = own.vocabulary;
    report.validation = own.validation;
    let report = SearchReport { chosen: report, search: candidates, ruled_out: &shortlist.ruled_out };
    atomic::write_json(&job.folder.join(train::REPORT), &report)
}

impl Step for Search<'_> {
    fn id(&self) -> StepId {
        self.steps.train.id()
    }

    fn needs(&self) -> Vec<StepId> {
        self.steps.train.needs()
    }

    /// It benchmarks its candidates.
    fn demands(&self) -> Demands {
        Demands { alone: true, shares_threads: false, ..self.steps.train.demands() }
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let Steps { train, evaluate, targets } = &self.steps;
        let exports: Vec<_> = targets.iter().map(|target| target.export.name.export).collect();
        let mut inputs = train
            .inputs(context)?
            .with("the candidates' logic", [evaluate::VERSION, export::VERSION, calibrate::VERSION])
            .with("evaluate", evaluate)
            .with("exports", exports);
        if let Goal::Smallest { tolerance } = self.goal {
            inputs = inputs.with("tolerance", tolerance);
        }
        for target in targets {
            let name = target.export.name.export.to_string();
            inputs = inputs
                .with(&name, &target.export)
                .with(&format!("{name}.gates"), &target.gates)
                .with(&format!("the room for the evidence of {name}"), target.metadata_mib(context)?);
            // The choice depends on the machine only through a gate on time or memory, or through a repair.
            if target.is_timed() {
                inputs = inputs.with(&name, &target.calibrate).with(HOST, &context.host);
            }
            if target.is_timed() || target.export.repairs {
                inputs = inputs
                    .with(&format!("{RUNTIME} of {name}"), target.export.name.runtime_version(context)?)
                    .with(CPU_FEATURES, &context.host.cpu_features);
            }
        }
        Ok(inputs)
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.steps.train.check(context)
    }

    fn start_over(&self, context: &Context) -> Result<()> {
        self.steps.discard("", context.artifacts)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let Self { steps, goal } = self;
        let id = self.id();
        let shortlist = &Shortlist::new(steps, *goal, context)?;
        for RuledOut { name, misses } in &shortlist.ruled_out {
            log::info(format_args!("{id}: {name} is ruled out before training: {}", misses.join("; ")));
        }
        log::info(format_args!("{id}: {}", shortlist.describe(steps, *goal, context)?));
        let mut trials =
            Trials { steps, goal: *goal, shortlist, context: context.clone(), candidates: Vec::new() };
        trials.run()?;

        for line in candidate::table(&trials.candidates).lines() {
            log::info(format_args!("{id}: {line}"));
        }
        let best = goal.best(&trials.candidates).unwrap_or(&trials.candidates[0]);
        if !best.passes() {
            return Err(nothing_passes(&best.name, &best.misses.join("; ")));
        }
        log::info(format_args!("{id}: the {goal} that passes is {}", best.name));
        save(&trials, best, job)
    }

    fn announce(&self, finished: &Finished, took: Duration) {
        self.steps.train.announce(finished, took);
    }
}
