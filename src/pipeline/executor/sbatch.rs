//! Slurm's commands: submitting, listing and cancelling jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use toolkit_runtime::error::bad_input;
use toolkit_store::{self as store, atomic, log};

use super::job::{JobFile, read_result, write_job};
use crate::pipeline::id::{Phase, StepId};
use crate::pipeline::request::{Outcome, Request};
use crate::pipeline::step::Step;
use crate::recipe::{Recipe, Resources, SlurmScope};

/// The same for every job: what differs comes as its arguments.
const SCRIPT: &str = "#!/bin/sh\nlog=$1\nshift\nexec \"$@\" >>\"$log\" 2>&1\n";

/// Without the variables that start with `cleared`, through which a site or a user sets a command's options.
fn command(program: &str, cleared: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if cleared.iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

/// A job is named as `sbatch --parsable` names it: `ID`, or `ID;CLUSTER`.
fn id_and_cluster(job: &str) -> (&str, Option<&str>) {
    job.split_once(';').map_or((job, None), |(id, cluster)| (id, Some(cluster)))
}

fn cluster_option(cluster: Option<&str>) -> Option<String> {
    cluster.map(|name| format!("--clusters={name}"))
}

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

/// The state of each of the user's jobs that has not ended, on this cluster and on those of the jobs `known`.
pub fn queue(known: &[String]) -> Result<BTreeMap<String, String>> {
    let mut clusters: BTreeSet<Option<&str>> = known.iter().map(|job| id_and_cluster(job).1).collect();
    if clusters.is_empty() {
        clusters.insert(None);
    }
    let mut states = BTreeMap::new();
    for cluster in clusters {
        let mut squeue = command("squeue", &["SQUEUE_"]);
        squeue.args(["--me", "--all", "--noheader", "--format=%i %T"]).args(cluster_option(cluster));
        for (id, state) in call(&mut squeue, "")?.lines().filter_map(|line| line.split_once(' ')) {
            let job = cluster.map_or(id.to_owned(), |cluster| format!("{id};{cluster}"));
            states.insert(job, state.to_lowercase());
        }
    }
    Ok(states)
}

/// The id of the step's last job.
pub fn submitted(artifacts: &Path, step: &StepId) -> Option<String> {
    store::read_json(&JobFile::SlurmId.path(artifacts, step).ok()?).ok()
}

/// Once a step has run here, its last job is of no more interest.
pub fn forget(artifacts: &Path, step: &StepId) {
    let _ = JobFile::SlurmId.path(artifacts, step).map(std::fs::remove_file);
}

/// For `status`: how a step stands whose last job has left no result.
pub fn standing(artifacts: &Path, step: &StepId) -> Option<(Outcome, String)> {
    let job = submitted(artifacts, step)?;
    if read_result(artifacts, step).is_some() {
        return None;
    }
    let log = JobFile::Log.path(artifacts, step).ok()?;
    Some(match queue(std::slice::from_ref(&job)).ok()?.get(&job) {
        Some(state) => (Outcome::Stale, format!("Slurm job {job} is {state}")),
        None => {
            (Outcome::Failed, format!("Slurm job {job} ended without a result; its log is {}", log.display()))
        }
    })
}

/// The phase's own table, over the one for all.
fn resources(recipe: &Recipe, phase: Phase) -> Resources {
    let own = recipe.slurm.iter().find(|(scope, _)| scope.to_string() == phase.to_string());
    let own = own.map(|(_, own)| own.clone()).unwrap_or_default();
    let all = recipe.slurm.get(&SlurmScope::All).cloned().unwrap_or_default();
    Resources {
        partition: own.partition.or(all.partition),
        account: own.account.or(all.account),
        qos: own.qos.or(all.qos),
        constraint: own.constraint.or(all.constraint),
        cpus: own.cpus.or(all.cpus),
        gpus: own.gpus.or(all.gpus),
        memory: own.memory.or(all.memory),
        time: own.time.or(all.time),
    }
}

/// The settings that choose a phase's node and its threads.
pub fn node_kind(recipe: &Recipe, phase: Phase) -> String {
    let Resources { partition, constraint, cpus, .. } = resources(recipe, phase);
    serde_json::json!([partition, constraint, cpus]).to_string()
}

fn options(step: &dyn Step, resources: Resources, threads: usize, after: &[&str], log: &Path) -> Vec<String> {
    let id = step.id();
    let fixed = [
        "--parsable",
        "--nodes=1",
        "--requeue",
        "--kill-on-invalid-dep=yes",
        "--export=ALL",
        "--open-mode=append",
    ];
    let mut options = fixed.map(str::to_owned).to_vec();
    if step.demands().alone {
        options.push("--exclusive".into());
    }
    // Slurm's own messages, such as that of a time limit, go here. It has no way to spell a backslash.
    let log = log.to_string_lossy();
    let output = if log.contains('\\') { "/dev/null".into() } else { log.replace('%', "%%") };
    let (after, clusters): (Vec<&str>, Vec<Option<&str>>) =
        after.iter().map(|job| id_and_cluster(job)).unzip();
    let named = [
        ("output", Some(output)),
        // A job can depend only on those of its own cluster.
        ("clusters", clusters.into_iter().flatten().next().map(str::to_owned)),
        ("job-name", Some(format!("toolkit-{}-{}", id.phase, id.name))),
        ("cpus-per-task", Some(threads.to_string())),
        ("gpus", resources.gpus.filter(|gpus| *gpus > 0).map(|gpus| gpus.to_string())),
        ("partition", resources.partition),
        ("account", resources.account),
        ("qos", resources.qos),
        ("constraint", resources.constraint),
        ("mem", resources.memory),
        ("time", resources.time),
        ("dependency", (!after.is_empty()).then(|| format!("afterok:{}", after.join(":")))),
    ];
    options.extend(named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))));
    options
}

/// Returns the job's id. It starts once the jobs `after` have succeeded.
pub fn submit(recipe: &Recipe, request: &Request, step: &dyn Step, after: &[&str]) -> Result<String> {
    let id = step.id();
    let resources = resources(recipe, id.phase);
    let threads = resources.cpus.map_or(request.threads, usize::from);
    let spec = write_job(&recipe.source, request, &id)?;
    let log = JobFile::Log.path(request.artifacts, &id)?;
    atomic::write(&log, "")?;
    let mut sbatch = command("sbatch", &["SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR"]);
    sbatch.args(options(step, resources, threads, after, &log)).arg("/dev/stdin").arg(&log);
    sbatch.arg(std::env::current_exe()?).args(["job", "--threads", &threads.to_string(), "--"]).arg(spec);
    let answer = call(&mut sbatch, SCRIPT).map_err(|error| {
        bad_input(format!("{id}: {error:#}"), "check the recipe's [slurm] tables against `sinfo`")
    })?;
    let job = answer.trim().to_owned();
    atomic::write_json(&JobFile::SlurmId.path(request.artifacts, &id)?, &job)?;
    log::info(format_args!("{id}: submitted as job {job}; its log is {}", log.display()));
    Ok(job)
}

/// The last first, so that none starts because another has gone.
pub fn cancel(jobs: &[String]) {
    for together in jobs.chunk_by(|a, b| id_and_cluster(a).1 == id_and_cluster(b).1).rev() {
        let mut scancel = command("scancel", &["SCANCEL_"]);
        scancel.args(cluster_option(id_and_cluster(&together[0]).1));
        match call(scancel.args(together.iter().rev().map(|job| id_and_cluster(job).0)), "") {
            Ok(_) => log::info(format_args!("cancelled {} jobs", together.len())),
            Err(error) => log::warn(format_args!("{error:#}")),
        }
    }
}
