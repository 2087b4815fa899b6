//! Walks a plan: skips what is fresh, runs what is stale, and carries on past a failure, unless that is bad input.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::executor::{Executor, Receipt, local, slurm};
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
    pub executor: Executor,
    pub artifacts: &'a Path,
    pub threads: usize,
}

impl<'a> Request<'a> {
    /// Every stale step, in this process.
    pub fn new(artifacts: &'a Path, threads: usize) -> Self {
        Self {
            phase: None,
            only: &[],
            force: false,
            dry_run: false,
            executor: Executor::Local { jobs: 1 },
            artifacts,
            threads,
        }
    }

    pub(super) fn forces(&self, id: &StepId) -> bool {
        self.force && self.phase.is_none_or(|phase| phase == id.phase)
    }

    fn is_slurm(&self) -> bool {
        matches!(self.executor, Executor::Slurm { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ran,
    Fresh,
    /// Is yet to run; only in a dry run, or once jobs have been left in a queue.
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
    /// What a finished `stage` made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<PathBuf>,
}

pub(super) struct Runner<'a> {
    pub request: &'a Request<'a>,
    pub context: Context<'a>,
    here: Host,
    reports: BTreeMap<StepId, Report>,
    exit: Exit,
    /// The step whose bad input ended the run.
    halted_by: Option<StepId>,
}

pub fn run(recipe: &Recipe, request: &Request) -> Result<(Vec<Report>, Exit)> {
    let (steps, artifacts) = (plan::steps(recipe, request.phase, request.only)?, request.artifacts);
    let lock = if request.dry_run { None } else { Some(take_folder(artifacts)?) };
    let digests = DigestCache::open(artifacts.join("work/digests.json"));
    let mut runner = Runner::new(recipe, request, &digests);
    let (first, rest) = steps.split_at(steps.partition_point(|step| step.id().phase == Phase::Prepare));
    first.iter().for_each(|step| runner.visit(step.as_ref()));
    if !request.dry_run {
        rest.iter().for_each(|step| runner.check(step.as_ref()));
    }
    match request.executor {
        Executor::Slurm { detach } if !request.dry_run => slurm::run(&mut runner, rest, detach, lock)?,
        Executor::Local { jobs: jobs @ 2.. } if !request.dry_run => local::run(&mut runner, rest, jobs)?,
        _ => rest.iter().for_each(|step| runner.visit(step.as_ref())),
    }
    if !request.dry_run && !request.is_slurm() {
        // The cache only saves time.
        let _ = digests.save();
    }
    Ok((steps.iter().filter_map(|step| runner.reports.remove(&step.id())).collect(), runner.exit))
}

/// One step, whose needs other processes have met.
pub(super) fn run_one(recipe: &Recipe, request: &Request, id: &StepId) -> Result<Receipt> {
    let (steps, digests) = (
        plan::leading_to(recipe, [id.clone()].into()),
        DigestCache::open(request.artifacts.join("work/digests.json")),
    );
    let (own, needs) = steps.split_last().context("the recipe has no such step")?;
    let mut runner = Runner::new(recipe, request, &digests);
    if !request.is_slurm() {
        log::copy_to(&request.artifacts.join("toolkit.log"))?;
    }
    match needs.iter().try_for_each(|need| runner.adopt(need.as_ref())).with_context(|| id.clone()) {
        Err(error) => runner.fail(own.as_ref(), None, &error),
        Ok(()) => runner.attempt(own.as_ref(), false),
    }
    let Report { outcome, reason, .. } = runner.reports.remove(id).context("the step was not reached")?;
    Ok(Receipt { outcome, reason, exit: runner.exit })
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

impl<'a> Runner<'a> {
    fn new(recipe: &'a Recipe, request: &'a Request, digests: &'a DigestCache) -> Self {
        let (here, artifacts) = (Host::detect(request.threads), request.artifacts);
        let context = Context {
            recipe,
            artifacts,
            host: here.clone(),
            read_only: request.dry_run,
            remote: request.is_slurm(),
            digests,
            finished: BTreeMap::new(),
        };
        Self { request, context, here, reports: BTreeMap::new(), exit: Exit::Done, halted_by: None }
    }

    fn work(&self, step: &dyn Step) -> Work {
        Work::new(self.request.artifacts, &step.id())
    }

    fn node_kind(&self, step: &dyn Step) -> String {
        slurm::node_kind(self.context.recipe, step.id().phase)
    }

    /// What Slurm measured holds for the node that it ran on, so whoever only looks on takes that node for the host.
    fn inputs(&mut self, step: &dyn Step, looking_on: bool) -> Result<Inputs> {
        let node = self
            .work(step)
            .last()
            .filter(|last| last.node_kind.as_ref().is_none_or(|kind| *kind == self.node_kind(step)))
            .and_then(|last| last.node)
            .filter(|_| looking_on && (self.request.dry_run || self.request.is_slurm()));
        self.context.host = node.unwrap_or_else(|| self.here.clone());
        step.inputs(&self.context)
    }

    fn standing(&self, step: &dyn Step, inputs: &Inputs) -> Option<Finished> {
        self.work(step)
            .finished(inputs, self.context.digests)
            .filter(|finished| step.effects_stand(&self.context, finished))
    }

    fn fresh(&self, step: &dyn Step, inputs: &Inputs) -> Option<Finished> {
        self.standing(step, inputs).filter(|_| !self.request.forces(&step.id()))
    }

    /// Takes over what another process finished.
    fn adopt(&mut self, step: &dyn Step) -> Result<()> {
        let inputs = self.inputs(step, true)?;
        let finished = self
            .standing(step, &inputs)
            .with_context(|| format!("what {} reads has changed since it ran; run again", step.id()))?;
        self.context.finished.insert(step.id(), finished);
        Ok(())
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
            inputs = ready.then(|| self.inputs(step, true)).transpose()?;
            match inputs.as_ref().and_then(|inputs| self.fresh(step, inputs)) {
                // A student's turn to be checked comes later, and its teacher's result tells whether it is fresh.
                Some(finished) => {
                    self.context.finished.insert(step.id(), finished);
                    Ok(())
                }
                None => step.check(&self.context),
            }
        });
        match checked.with_context(|| step.id()) {
            Err(error) if Exit::of(&error) == Exit::BadInput => self.fail(step, inputs, &error),
            Err(error) if !ready => log::warn(describe(&error)),
            _ => {}
        }
    }

    pub fn has_reported(&self, id: &StepId) -> bool {
        self.reports.contains_key(id)
    }

    fn first_need(&self, step: &dyn Step, outcomes: &[Outcome]) -> Option<StepId> {
        step.needs()
            .into_iter()
            .find(|need| self.reports.get(need).is_some_and(|report| outcomes.contains(&report.outcome)))
    }

    pub fn is_blocked(&self, step: &dyn Step) -> bool {
        self.halted_by.is_some() || self.first_need(step, &[Outcome::Failed, Outcome::Blocked]).is_some()
    }

    /// Visits a step if that runs nothing, and returns whether it did.
    pub fn settles_without_running(&mut self, step: &dyn Step) -> bool {
        let settles = self.has_reported(&step.id())
            || self.is_blocked(step)
            || !self.inputs(step, true).is_ok_and(|inputs| self.fresh(step, &inputs).is_none());
        if settles {
            self.visit(step);
        }
        settles
    }

    /// Records what became of a step's job. `log` is where its messages went, if not to standard error.
    pub fn absorb(&mut self, step: &dyn Step, receipt: Result<Receipt, String>, log: Option<&Path>) {
        let (id, told) =
            (step.id(), log.map(|log| format!("; its log is {}", log.display())).unwrap_or_default());
        match receipt {
            Err(_) if self.is_blocked(step) => self.visit(step),
            Err(died) => self.fail(step, None, &anyhow!("{id}: {died}{told}")),
            Ok(Receipt { outcome: Outcome::Failed, reason, exit }) => {
                log.iter().for_each(|_| log::error(format_args!("{id}: {reason}{told}")));
                self.exit = self.exit.max(exit);
                self.report(id, Outcome::Failed, reason + &told);
            }
            Ok(Receipt { outcome, reason, .. }) => match self.adopt(step).with_context(|| id.clone()) {
                Ok(()) => {
                    log.iter().for_each(|_| log::info(format_args!("{id}: done")));
                    self.report(id, outcome, reason);
                }
                Err(error) => self.fail(step, None, &error),
            },
        }
    }

    fn visit(&mut self, step: &dyn Step) {
        let id = step.id();
        if self.has_reported(&id) {
        } else if let Some(need) = self.first_need(step, &[Outcome::Failed, Outcome::Blocked]) {
            self.report(id, Outcome::Blocked, format!("it needs {need}"));
        } else if let Some(cause) = &self.halted_by {
            self.report(id, Outcome::Blocked, format!("the run stopped at {cause}"));
        } else if let Some(need) = self.first_need(step, &[Outcome::Stale]) {
            self.report(id, Outcome::Stale, format!("it waits for {need}"));
        } else {
            self.attempt(step, true);
        }
    }

    fn attempt(&mut self, step: &dyn Step, looking_on: bool) {
        let id = step.id();
        match self.inputs(step, looking_on).with_context(|| id.clone()) {
            Err(error) => self.fail(step, None, &error),
            Ok(inputs) => match self.settle(step, &inputs).with_context(|| id.clone()) {
                Ok((outcome, reason)) => self.report(id, outcome, reason),
                Err(error) => self.fail(step, Some(inputs), &error),
            },
        }
    }

    fn note(&self, step: &dyn Step, inputs: Inputs, failure: Option<String>) -> Result<()> {
        self.work(step).note(Attempt {
            inputs,
            failure,
            node: self.request.is_slurm().then(|| self.context.host.clone()),
            node_kind: self.request.is_slurm().then(|| self.node_kind(step)),
        })
    }

    fn settle(&mut self, step: &dyn Step, inputs: &Inputs) -> Result<(Outcome, String)> {
        let (id, work, forced) = (step.id(), self.work(step), self.request.forces(&step.id()));
        // A job that was left in a queue may be at the same step.
        let _lock = (!self.request.dry_run).then(|| work.lock()).transpose()?;
        let why = || if forced { "--force".into() } else { work.why_stale(inputs) };
        let (finished, outcome, reason) = match self.fresh(step, inputs) {
            Some(finished) => (finished, Outcome::Fresh, "nothing that it reads has changed".into()),
            None if self.request.dry_run => {
                let failure = work
                    .last()
                    .filter(|last| last.inputs == *inputs && !forced)
                    .and_then(|last| last.failure);
                let known = slurm::standing(self.request.artifacts, &id)
                    .or(failure.map(|failure| (Outcome::Failed, failure)));
                return Ok(known.unwrap_or_else(|| (Outcome::Stale, why())));
            }
            None => {
                let (reason, began) = (why(), Instant::now());
                // A job that Slurm has put back in the queue is no new beginning.
                if forced && store::env("SLURM_RESTART_COUNT").is_none() {
                    let _ = std::fs::remove_file(work.checkpoint(inputs));
                    step.start_over(&self.context)?;
                }
                let finished = work.produce(inputs, |job| {
                    contain_panic(|| step.run(&self.context, job))?;
                    // The user's files were hashed before they were read.
                    let same = id.phase != Phase::Prepare || step.inputs(&self.context)? == *inputs;
                    same.then_some(()).context("a file changed while it was read; run again")
                })?;
                if id.phase == Phase::Train {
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
            self.note(step, inputs.clone(), None)?;
            if !self.request.is_slurm() {
                slurm::forget(self.request.artifacts, &id);
            }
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
                let _ = self.note(step, inputs, Some(reason.clone()));
            }
            if exit == Exit::BadInput {
                (self.halted_by, self.exit) = (Some(id.clone()), exit);
            }
        }
        self.report(id, Outcome::Failed, reason);
    }

    pub fn report(&mut self, id: StepId, outcome: Outcome, reason: String) {
        let finished =
            self.context.finished.get(&id).filter(|_| matches!(outcome, Outcome::Ran | Outcome::Fresh));
        let path = finished.and_then(|finished| std::path::absolute(&finished.folder).ok());
        let bundle =
            finished.and_then(|finished| super::stage::bundle(self.request.artifacts, &id, finished));
        self.reports.insert(id.clone(), Report { id, outcome, reason, path, bundle });
    }
}
