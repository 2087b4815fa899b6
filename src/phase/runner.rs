//! Walks a plan: skips what is fresh, runs what is stale, and carries on past a failure, unless that is bad input.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::work::{Attempt, Finished, Work};
use super::{Context, Inputs, Phase, Step, StepId, plan};
use crate::error::{Exit, bad_input, contain_panic, describe};
use crate::log;
use crate::recipe::Recipe;
use crate::runtime::host::Host;
use crate::store::{self, DigestCache};

pub struct Request<'a> {
    /// `None` for all.
    pub phase: Option<Phase>,
    pub only: &'a [String],
    pub force: bool,
    pub dry_run: bool,
    pub artifacts: &'a Path,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ran,
    Fresh,
    /// Would run; only in a dry run.
    Stale,
    Failed,
    Blocked,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub id: StepId,
    pub outcome: Outcome,
    pub reason: String,
    /// The folder of a finished step's results.
    pub path: Option<PathBuf>,
}

struct Runner<'a> {
    request: &'a Request<'a>,
    context: Context<'a>,
    reports: BTreeMap<StepId, Report>,
    exit: Exit,
    /// The step whose bad input ended the run.
    halted_by: Option<StepId>,
}

pub fn run(recipe: &Recipe, request: &Request) -> Result<(Vec<Report>, Exit)> {
    let (steps, artifacts) = (plan::steps(recipe, request.phase, request.only)?, request.artifacts);
    let _lock = if request.dry_run { None } else { Some(take_folder(artifacts)?) };
    let context = Context {
        recipe,
        artifacts,
        host: Host::detect(request.threads),
        read_only: request.dry_run,
        digests: &DigestCache::open(artifacts.join("work/digests.json")),
        finished: BTreeMap::new(),
    };
    let mut runner = Runner { request, context, reports: BTreeMap::new(), exit: Exit::Done, halted_by: None };
    let (first, rest) = steps.split_at(steps.partition_point(|step| step.id().phase == Phase::Prepare));
    first.iter().for_each(|step| runner.visit(step.as_ref()));
    if !request.dry_run {
        rest.iter().for_each(|step| runner.check(step.as_ref()));
    }
    rest.iter().for_each(|step| runner.visit(step.as_ref()));
    if !request.dry_run {
        // The cache only saves time.
        let _ = runner.context.digests.save();
    }
    Ok((steps.iter().filter_map(|step| runner.reports.remove(&step.id())).collect(), runner.exit))
}

fn take_folder(artifacts: &Path) -> Result<std::fs::File> {
    std::fs::create_dir_all(artifacts).map_err(|error| {
        bad_input(
            format!("cannot create {}: {error}", artifacts.display()),
            "name a folder that you can write to with --artifacts",
        )
    })?;
    log::copy_to(&artifacts.join("toolkit.log"))?;
    store::lock(&artifacts.join("lock"))
}

impl Runner<'_> {
    fn forced(&self, id: &StepId) -> bool {
        self.request.force && self.request.phase.is_none_or(|phase| phase == id.phase)
    }

    fn work(&self, step: &dyn Step) -> Work {
        Work::new(self.request.artifacts, &step.id())
    }

    fn fresh(&self, step: &dyn Step, inputs: &Inputs) -> Option<Finished> {
        let finished =
            self.work(step).finished(inputs, self.context.digests).filter(|_| !self.forced(&step.id()));
        finished.filter(|finished| step.effects_stand(&self.context, finished))
    }

    /// Any fault but bad input is left for the step's own turn, when it costs only what depends on it.
    fn check(&mut self, step: &dyn Step) {
        let ready = step.needs().iter().all(|need| self.context.finished.contains_key(need));
        let prepared = self.reports.values().all(|report| report.outcome != Outcome::Failed);
        if !prepared || self.halted_by.is_some() {
            return;
        }
        let mut inputs = None;
        let checked = contain_panic(|| {
            inputs = ready.then(|| step.inputs(&self.context)).transpose()?;
            match inputs.as_ref().and_then(|inputs| self.fresh(step, inputs)) {
                Some(_) => Ok(()),
                None => step.check(&self.context),
            }
        });
        match checked.with_context(|| step.id()) {
            Err(error) if Exit::of(&error) == Exit::BadInput => self.fail(step, inputs, &error),
            Err(error) if !ready => log::warn(describe(&error)),
            _ => {}
        }
    }

    fn visit(&mut self, step: &dyn Step) {
        let id = step.id();
        if self.reports.contains_key(&id) {
            return;
        }
        let needs = step.needs();
        let first_need =
            |outcomes: &[Outcome]| needs.iter().find(|need| outcomes.contains(&self.reports[*need].outcome));
        if let Some(need) = first_need(&[Outcome::Failed, Outcome::Blocked]) {
            return self.report(id, Outcome::Blocked, format!("it needs {need}"));
        } else if let Some(cause) = &self.halted_by {
            return self.report(id, Outcome::Blocked, format!("the run stopped at {cause}"));
        } else if let Some(need) = first_need(&[Outcome::Stale]) {
            return self.report(id, Outcome::Stale, format!("it waits for {need}"));
        }
        match step.inputs(&self.context).with_context(|| id.clone()) {
            Err(error) => self.fail(step, None, &error),
            Ok(inputs) => match self.settle(step, &inputs).with_context(|| id.clone()) {
                Ok((outcome, reason)) => self.report(id, outcome, reason),
                Err(error) => self.fail(step, Some(inputs), &error),
            },
        }
    }

    fn settle(&mut self, step: &dyn Step, inputs: &Inputs) -> Result<(Outcome, String)> {
        let (id, work) = (step.id(), self.work(step));
        let why = || if self.forced(&id) { "--force".into() } else { work.why_stale(inputs) };
        let (finished, outcome, reason) = match self.fresh(step, inputs) {
            Some(finished) => (finished, Outcome::Fresh, "nothing that it reads has changed".into()),
            None if self.request.dry_run => {
                let failure = work
                    .last()
                    .filter(|last| last.inputs == *inputs && !self.forced(&id))
                    .and_then(|last| last.failure);
                return Ok(
                    failure.map_or_else(|| (Outcome::Stale, why()), |failure| (Outcome::Failed, failure))
                );
            }
            None => {
                let (reason, began) = (why(), Instant::now());
                if self.forced(&id) {
                    let _ = std::fs::remove_file(work.checkpoint(inputs));
                }
                let finished = work.produce(inputs, |job| contain_panic(|| step.run(&self.context, job)))?;
                if matches!(id.phase, Phase::Train) {
                    let (seconds, model) =
                        (began.elapsed().as_secs_f64(), finished.folder.join(super::train::MODEL));
                    log::info(format_args!(
                        "{id}: done in {seconds:.0} s; the model is in {}",
                        model.display()
                    ));
                }
                (finished, Outcome::Ran, reason)
            }
        };
        if !self.request.dry_run {
            step.conclude(&self.context, &finished)?;
            work.note(Attempt { inputs: inputs.clone(), failure: None })?;
        }
        self.context.finished.insert(id, finished);
        Ok((outcome, reason))
    }

    /// `error` starts with the step's name, which the report leaves out.
    fn fail(&mut self, step: &dyn Step, inputs: Option<Inputs>, error: &anyhow::Error) {
        let (id, exit, text) = (step.id(), Exit::of(error), describe(error));
        let reason = text.strip_prefix(&format!("{id}: ")).unwrap_or(&text).to_owned();
        self.exit = self.exit.max(exit);
        if !self.request.dry_run {
            log::error(&text);
            if let Some(inputs) = inputs {
                // On a full disk this fails too, and the first error is the one to tell.
                let _ = self.work(step).note(Attempt { inputs, failure: Some(reason.clone()) });
            }
            if exit == Exit::BadInput {
                (self.halted_by, self.exit) = (Some(id.clone()), exit);
            }
        }
        self.report(id, Outcome::Failed, reason);
    }

    fn report(&mut self, id: StepId, outcome: Outcome, reason: String) {
        let path =
            self.context.finished.get(&id).and_then(|finished| std::path::absolute(&finished.folder).ok());
        self.reports.insert(id.clone(), Report { id, outcome, reason, path });
    }
}
