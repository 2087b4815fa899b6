//! Walks a plan: skips what is fresh, runs what is stale, and carries on past a failure, unless that is bad input.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use toolkit_runtime::error::{Exit, contain_panic, describe};
use toolkit_runtime::host::Host;
use toolkit_store::{self as store, DigestCache, log};

use super::context::Context;
use super::executor::job::JobResult;
use super::executor::sbatch;
use super::id::{Phase, StepId};
use super::inputs::Inputs;
use super::request::{Outcome, Report, Request};
use super::step::{Step, produce, standing};
use super::work::{Attempt, Finished, Work};
use crate::recipe::Recipe;

pub struct Runner<'a> {
    /// For the executors: a job gets its text, and Slurm its resources.
    pub recipe: &'a Recipe,
    pub request: &'a Request<'a>,
    pub exit: Exit,
    context: Context<'a>,
    here: Host,
    reports: BTreeMap<StepId, Report>,
    /// The step whose bad input ended the run.
    halted_by: Option<StepId>,
}

impl<'a> Runner<'a> {
    pub fn new(recipe: &'a Recipe, request: &'a Request, digests: &'a DigestCache) -> Self {
        let here = Host::detect(request.threads);
        let context = Context {
            artifacts: request.artifacts,
            host: here.clone(),
            read_only: request.dry_run,
            remote: request.is_slurm(),
            digests,
            finished: BTreeMap::new(),
        };
        Self { recipe, request, exit: Exit::Done, context, here, reports: BTreeMap::new(), halted_by: None }
    }

    fn work(&self, step: &dyn Step) -> Work {
        Work::new(self.request.artifacts, &step.id())
    }

    fn node_kind(&self, step: &dyn Step) -> String {
        sbatch::node_kind(self.recipe, step.id().phase)
    }

    /// The Slurm node that the step last ran on, if the recipe still asks for that kind.
    fn last_node(&self, step: &dyn Step) -> Option<Host> {
        let last = self.work(step).last()?;
        if last.node_kind.is_none_or(|kind| kind == self.node_kind(step)) { last.node } else { None }
    }

    /// What Slurm measured holds for the node that it ran on, so whoever only looks on takes that node for the host.
    fn inputs(&mut self, step: &dyn Step, looking_on: bool) -> Result<Inputs> {
        let runs_elsewhere = looking_on && (self.request.dry_run || self.request.is_slurm());
        let node = if runs_elsewhere { self.last_node(step) } else { None };
        self.context.host = node.unwrap_or_else(|| self.here.clone());
        step.inputs(&self.context)
    }

    fn fresh(&self, step: &dyn Step, inputs: &Inputs) -> Option<Finished> {
        if self.request.forces(&step.id()) { None } else { standing(step, &self.context, inputs) }
    }

    /// Takes over what another process finished.
    pub fn adopt(&mut self, step: &dyn Step) -> Result<()> {
        let inputs = self.inputs(step, true)?;
        let finished = standing(step, &self.context, &inputs)
            .with_context(|| format!("what {} reads has changed since it ran; run again", step.id()))?;
        self.context.finished.insert(step.id(), finished);
        Ok(())
    }

    /// Any fault but bad input is left for the step's own turn, when it costs only what depends on it.
    pub fn check(&mut self, step: &dyn Step) {
        if self.halted_by.is_some() || self.reports.values().any(|report| report.outcome == Outcome::Failed) {
            return;
        }
        let ready = step.needs().iter().all(|need| self.context.finished.contains_key(need));
        let mut inputs = None;
        let checked = contain_panic(|| {
            if ready {
                let known = inputs.insert(self.inputs(step, true)?);
                // A student's turn to be checked comes later, and its teacher's result tells whether it is fresh.
                if let Some(finished) = self.fresh(step, known) {
                    self.context.finished.insert(step.id(), finished);
                    return Ok(());
                }
            }
            step.check(&self.context)
        });
        match checked.with_context(|| step.id()) {
            Err(error) if Exit::of(&error) == Exit::BadInput => self.fail(step, inputs, &error),
            Err(error) if !ready => log::warn(describe(&error)),
            _ => {}
        }
    }

    pub fn needs_reported(&self, step: &dyn Step) -> bool {
        step.needs().iter().all(|need| self.reports.contains_key(need))
    }

    pub fn take_report(&mut self, id: &StepId) -> Option<Report> {
        self.reports.remove(id)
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
        let has_turn = !self.reports.contains_key(&step.id()) && !self.is_blocked(step);
        if has_turn && self.inputs(step, true).is_ok_and(|inputs| self.fresh(step, &inputs).is_none()) {
            return false;
        }
        self.visit(step);
        true
    }

    /// Records what became of a step's job. `log` is where its messages went, if not to standard error.
    pub fn absorb(&mut self, step: &dyn Step, result: Result<JobResult, String>, log: Option<&Path>) {
        let id = step.id();
        let told = log.map(|log| format!("; its log is {}", log.display())).unwrap_or_default();
        match result {
            Err(_) if self.is_blocked(step) => self.visit(step),
            Err(died) => self.fail(step, None, &anyhow!("{id}: {died}{told}")),
            Ok(JobResult { outcome: Outcome::Failed, reason, exit }) => {
                if log.is_some() {
                    log::error(format_args!("{id}: {reason}{told}"));
                }
                self.exit = self.exit.max(exit);
                self.report(step, Outcome::Failed, reason + &told);
            }
            Ok(JobResult { outcome, reason, .. }) => match self.adopt(step).with_context(|| id.clone()) {
                Ok(()) => {
                    if log.is_some() {
                        log::info(format_args!("{id}: done"));
                    }
                    self.report(step, outcome, reason);
                }
                Err(error) => self.fail(step, None, &error),
            },
        }
    }

    pub fn visit(&mut self, step: &dyn Step) {
        if self.reports.contains_key(&step.id()) {
            return;
        }
        if let Some(need) = self.first_need(step, &[Outcome::Failed, Outcome::Blocked]) {
            self.report(step, Outcome::Blocked, format!("it needs {need}"));
        } else if let Some(cause) = &self.halted_by {
            self.report(step, Outcome::Blocked, format!("the run stopped at {cause}"));
        } else if let Some(need) = self.first_need(step, &[Outcome::Stale]) {
            self.report(step, Outcome::Stale, format!("it waits for {need}"));
        } else {
            self.attempt(step, true);
        }
    }

    pub fn attempt(&mut self, step: &dyn Step, looking_on: bool) {
        match self.inputs(step, looking_on).with_context(|| step.id()) {
            Err(error) => self.fail(step, None, &error),
            Ok(inputs) => match self.settle(step, &inputs).with_context(|| step.id()) {
                Ok((outcome, reason)) => self.report(step, outcome, reason),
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
        let dry_run = self.request.dry_run;
        // A job that was left in a queue may be at the same step.
        let _lock = if dry_run { None } else { Some(self.work(step).lock()?) };
        let (finished, outcome, reason) = match self.fresh(step, inputs) {
            Some(finished) => (finished, Outcome::Fresh, "nothing that it reads has changed".into()),
            None if dry_run => return Ok(self.unfinished(step, inputs)),
            None => {
                let reason = self.why_stale(step, inputs);
                (self.run_step(step, inputs)?, Outcome::Ran, reason)
            }
        };
        if !dry_run {
            step.conclude(&self.context, &finished)?;
            self.note(step, inputs.clone(), None)?;
            if !self.request.is_slurm() {
                sbatch::forget(self.request.artifacts, &step.id());
            }
        }
        self.context.finished.insert(step.id(), finished);
        Ok((outcome, reason))
    }

    fn why_stale(&self, step: &dyn Step, inputs: &Inputs) -> String {
        if self.request.forces(&step.id()) { "--force".into() } else { self.work(step).why_stale(inputs) }
    }

    /// How a step stands that a dry run finds no result for.
    fn unfinished(&self, step: &dyn Step, inputs: &Inputs) -> (Outcome, String) {
        if let Some(of_job) = sbatch::standing(self.request.artifacts, &step.id()) {
            return of_job;
        }
        if !self.request.forces(&step.id())
            && let Some(Attempt { inputs: last, failure: Some(failure), .. }) = self.work(step).last()
            && last == *inputs
        {
            return (Outcome::Failed, failure);
        }
        (Outcome::Stale, self.why_stale(step, inputs))
    }

    fn run_step(&self, step: &dyn Step, inputs: &Inputs) -> Result<Finished> {
        let began = Instant::now();
        // A job that Slurm has put back in the queue is no new beginning.
        if self.request.forces(&step.id()) && store::env("SLURM_RESTART_COUNT").is_none() {
            let _ = std::fs::remove_file(self.work(step).checkpoint(inputs));
            step.start_over(&self.context)?;
        }
        let finished = produce(step, &self.context, inputs)?;
        step.announce(&finished, began.elapsed());
        Ok(finished)
    }

    /// `error` starts with the step's name, which the report leaves out.
    pub fn fail(&mut self, step: &dyn Step, inputs: Option<Inputs>, error: &anyhow::Error) {
        let exit = Exit::of(error);
        let text = describe(error);
        let reason = text.strip_prefix(&format!("{}: ", step.id())).unwrap_or(&text).to_owned();
        self.exit = self.exit.max(exit);
        if !self.request.dry_run {
            log::error(&text);
            if let Some(inputs) = inputs {
                // On a full disk this fails too, and the first error is the one to tell.
                let _ = self.note(step, inputs, Some(reason.clone()));
            }
            if exit == Exit::BadInput {
                self.halted_by = Some(step.id());
                self.exit = exit;
            }
        }
        self.report(step, Outcome::Failed, reason);
    }

    pub fn report(&mut self, step: &dyn Step, outcome: Outcome, reason: String) {
        let id = step.id();
        if !self.request.dry_run && id.phase == Phase::Stage {
            self.work(step).note_blocked(outcome == Outcome::Blocked);
        }
        let mut report =
            Report { id: id.clone(), outcome, reason, path: None, bundle: None, expected_seconds: None };
        if let (Outcome::Ran | Outcome::Fresh, Some(finished)) = (outcome, self.context.finished.get(&id)) {
            report.path = std::path::absolute(&finished.folder).ok();
            report.bundle = step.bundle(self.request.artifacts, finished);
        }
        self.reports.insert(id, report);
    }
}
