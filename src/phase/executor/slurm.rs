//! `--executor slurm`: each stale step is a job that depends on the jobs of the steps that it needs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Order, job_file};
use crate::error::bad_input;
use crate::log;
use crate::phase::runner::{Outcome, Runner};
use crate::phase::{Phase, Step, StepId};
use crate::recipe::{Recipe, Resources, SlurmScope};
use crate::store::interrupt::Deferred;
use crate::store::{self, atomic};

/// The same for every job: what differs comes as its arguments.
const SCRIPT: &str = "#!/bin/sh\nlog=$1\nshift\nexec \"$@\" >>\"$log\" 2>&1\n";

fn call(command: &mut Command, input: &str) -> Result<String> {
    let name = command.get_program().display().to_string();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| {
        bad_input(format!("cannot run {name}: {error}"), "submit from a machine that has Slurm's commands")
    })?;
    // A command that refuses its options reads nothing, and its message says more than the broken pipe.
    let _ = child.stdin.take().context("no pipe")?.write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The state of each of the user's jobs that has not ended.
fn queue() -> Result<BTreeMap<String, String>> {
    let listed = call(Command::new("squeue").args(["--me", "--all", "--noheader", "--format=%i %T"]), "")?;
    Ok(listed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, state)| (id.into(), state.to_lowercase()))
        .collect())
}

fn submitted(artifacts: &Path, step: &StepId) -> Option<String> {
    store::read_json(&job_file(artifacts, step, "slurm").ok()?).ok()
}

/// Once a step has run here, its last job is of no more interest.
pub(in crate::phase) fn forget(artifacts: &Path, step: &StepId) {
    let _ = job_file(artifacts, step, "slurm").map(std::fs::remove_file);
}

/// For `status`: how a step stands whose last job has left no result.
pub(in crate::phase) fn standing(artifacts: &Path, step: &StepId) -> Option<(Outcome, String)> {
    let (job, log) = (
        submitted(artifacts, step).filter(|_| super::receipt(artifacts, step).is_none())?,
        job_file(artifacts, step, "log").ok()?,
    );
    Some(match queue().ok()?.get(&job) {
        Some(state) => (Outcome::Stale, format!("Slurm job {job} is {state}")),
        None => {
            (Outcome::Failed, format!("Slurm job {job} ended without a result; its log is {}", log.display()))
        }
    })
}

/// The phase's own table, and then the one for all.
fn resources(recipe: &Recipe, phase: Phase) -> impl Iterator<Item = &Resources> {
    let own = recipe.slurm.iter().find(|(scope, _)| scope.to_string() == phase.to_string());
    own.map(|(_, own)| own).into_iter().chain(recipe.slurm.get(&SlurmScope::All))
}

/// The settings that choose a phase's node and its threads.
pub fn node_kind(recipe: &Recipe, phase: Phase) -> String {
    let text =
        |of: fn(&Resources) -> &Option<String>| resources(recipe, phase).find_map(|one| of(one).clone());
    let cpus = resources(recipe, phase).find_map(|one| one.cpus);
    serde_json::json!([text(|one| &one.partition), text(|one| &one.constraint), cpus]).to_string()
}

fn options(runner: &Runner, step: &StepId, after: &[&str]) -> (Vec<String>, usize) {
    let recipe = runner.context.recipe;
    let given = || resources(recipe, step.phase);
    let text = |of: fn(&Resources) -> &Option<String>| given().find_map(|resources| of(resources).clone());
    let threads = given().find_map(|resources| resources.cpus).map_or(runner.request.threads, usize::from);
    let named = [
        ("job-name", Some(format!("toolkit-{}-{}", step.phase, step.name))),
        ("cpus-per-task", Some(threads.to_string())),
        (
            "gpus",
            given()
                .find_map(|resources| resources.gpus)
                .filter(|gpus| *gpus > 0)
                .map(|gpus| gpus.to_string()),
        ),
        ("partition", text(|resources| &resources.partition)),
        ("account", text(|resources| &resources.account)),
        ("qos", text(|resources| &resources.qos)),
        ("constraint", text(|resources| &resources.constraint)),
        ("mem", text(|resources| &resources.memory)),
        ("time", text(|resources| &resources.time)),
        ("dependency", (!after.is_empty()).then(|| format!("afterok:{}", after.join(":")))),
    ];
    let measures = step.phase == Phase::Calibrate
        || (step.phase == Phase::Train && recipe.models[&step.name].searches());
    let fixed = ["--parsable", "--nodes=1", "--requeue", "--kill-on-invalid-dep=yes", "--output=/dev/null"]
        .into_iter()
        .chain(measures.then_some("--exclusive"));
    (
        fixed
            .map(str::to_owned)
            .chain(named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))))
            .collect(),
        threads,
    )
}

fn submit(runner: &Runner, step: &StepId, after: &[&str]) -> Result<String> {
    let (artifacts, (options, threads)) = (runner.request.artifacts, options(runner, step, after));
    let (order, log) =
        (super::order(runner.context.recipe, runner.request, step)?, job_file(artifacts, step, "log")?);
    atomic::write(&log, "")?;
    let mut sbatch = Command::new("sbatch");
    sbatch
        .args(options)
        .arg("/dev/stdin")
        .arg(&log)
        .arg(std::env::current_exe()?)
        .args(["job", "--threads", &threads.to_string(), "--"])
        .arg(order);
    let answer = call(&mut sbatch, SCRIPT).map_err(|error| {
        bad_input(format!("{step}: {error:#}"), "check the recipe's [slurm] tables against `sinfo`")
    })?;
    let job = answer.trim().split(';').next().unwrap_or_default().to_owned();
    atomic::write_json(&job_file(artifacts, step, "slurm")?, &job)?;
    log::info(format_args!("{step}: submitted as job {job}; its log is {}", log.display()));
    Ok(job)
}

fn cancel(jobs: &[(&dyn Step, String)]) {
    if !jobs.is_empty() {
        match call(Command::new("scancel").args(jobs.iter().rev().map(|(_, job)| job)), "") {
            Ok(_) => log::info(format_args!("cancelled {} jobs", jobs.len())),
            Err(error) => log::warn(format_args!("{error:#}")),
        }
    }
}

/// `lock` keeps a second submission waiting until this one's jobs are all in the queue, where it will find them.
pub(in crate::phase) fn run(
    runner: &mut Runner,
    steps: &[Box<dyn Step + '_>],
    detach: bool,
    lock: Option<std::fs::File>,
) -> Result<()> {
    let (artifacts, interrupt, queued) = (runner.request.artifacts, Deferred::begin(), queue()?);
    let (mut jobs, mut own) = (Vec::<(&dyn Step, String)>::new(), Vec::new());
    for step in steps.iter().map(AsRef::as_ref).take_while(|_| !interrupt.is_pending()) {
        let (id, needs) = (step.id(), step.needs());
        let after: Vec<&str> = jobs
            .iter()
            .filter(|(other, _)| needs.contains(&other.id()))
            .map(|(_, job)| job.as_str())
            .collect();
        let earlier = submitted(artifacts, &id).filter(|job| queued.contains_key(job));
        if earlier.is_none()
            && (after.is_empty() || runner.is_blocked(step))
            && runner.settles_without_running(step)
        {
            continue;
        }
        let job = match earlier {
            Some(job)
                if store::read_json::<Order>(&job_file(artifacts, &id, "json")?)?.recipe.digest()
                    == runner.context.recipe.source.digest() =>
            {
                job
            }
            Some(job) => {
                cancel(&own);
                bail!(bad_input(
                    format!("{id}: job {job}, of an earlier recipe, is still in the queue"),
                    "wait for it, or end it with scancel"
                ));
            }
            None => {
                let job = submit(runner, &id, &after).inspect_err(|_| cancel(&own))?;
                own.push((step, job.clone()));
                job
            }
        };
        jobs.push((step, job));
    }
    drop(lock);
    if detach && !interrupt.is_pending() {
        jobs.iter().for_each(|(step, job)| {
            runner.report(step.id(), Outcome::Stale, format!("it is Slurm job {job}"))
        });
        return Ok(());
    }
    let mut unanswered = 0;
    while !jobs.is_empty() && !interrupt.is_pending() {
        std::thread::sleep(Duration::from_secs(1));
        // A busy controller times out now and then.
        let queued = match queue() {
            Err(error) if unanswered >= 60 => {
                return Err(error.context("the jobs carry on; `toolkit status` follows them"));
            }
            Err(_) => {
                unanswered += 1;
                continue;
            }
            Ok(queued) => queued,
        };
        unanswered = 0;
        for (step, job) in std::mem::take(&mut jobs) {
            if queued.contains_key(&job) || !step.needs().iter().all(|need| runner.has_reported(need)) {
                jobs.push((step, job));
                continue;
            }
            // Listing the folder makes an NFS client drop what it remembers of files that were not there.
            let _ = std::fs::read_dir(artifacts.join("jobs")).map(Iterator::count);
            let receipt = super::receipt(artifacts, &step.id())
                .ok_or(format!("Slurm job {job} ended without a result"));
            runner.absorb(step, receipt, Some(&job_file(artifacts, &step.id(), "log")?));
        }
    }
    cancel(&jobs);
    Ok(())
}
