//! `--executor slurm`: each stale step is a job that depends on the jobs of the steps that it needs.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use toolkit_runtime::error::bad_input;
use toolkit_store::interrupt::Deferred;

use super::job::{JobFile, read_job, read_result};
use super::sbatch;
use crate::pipeline::request::Outcome;
use crate::pipeline::runner::Runner;
use crate::pipeline::step::Step;

/// A busy controller times out now and then. After this many times in a row, it is given up.
const MOST_UNANSWERED: usize = 10;
/// Between two calls of `squeue`, each of which loads the controller.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

struct Queued<'a> {
    step: &'a dyn Step,
    job: String,
}

/// `lock` keeps a second submission waiting until this one's jobs are all in the queue, where it will find them.
pub fn run(runner: &mut Runner, steps: &[&dyn Step], detach: bool, lock: Option<File>) -> Result<()> {
    let interrupt = Deferred::begin();
    let mut submitted = Vec::new();
    let jobs =
        enqueue(runner, steps, &interrupt, &mut submitted).inspect_err(|_| sbatch::cancel(&submitted))?;
    drop(lock);
    if detach && !interrupt.is_pending() {
        for Queued { step, job } in jobs {
            runner.report(step, Outcome::Stale, format!("it is Slurm job {job}"));
        }
        return Ok(());
    }
    follow(runner, jobs, &interrupt)
}

/// A job for each step that has to run: the one that is in the queue already, or a new one, noted in `submitted`.
fn enqueue<'a>(
    runner: &mut Runner,
    steps: &[&'a dyn Step],
    interrupt: &Deferred,
    submitted: &mut Vec<String>,
) -> Result<Vec<Queued<'a>>> {
    let artifacts = runner.request.artifacts;
    let earlier: Vec<String> =
        steps.iter().filter_map(|step| sbatch::submitted(artifacts, &step.id())).collect();
    let queue = sbatch::queue(&earlier)?;
    let mut jobs: Vec<Queued> = Vec::new();
    for &step in steps {
        if interrupt.is_pending() {
            break;
        }
        let id = step.id();
        if let Some(job) = sbatch::submitted(artifacts, &id).filter(|job| queue.contains_key(job)) {
            let spec = read_job(&JobFile::Spec.path(artifacts, &id)?)?;
            if spec.recipe.digest() != runner.recipe.source.digest() {
                let message = format!("{id}: job {job}, of an earlier recipe, is still in the queue");
                return Err(bad_input(message, "wait for it, or end it with scancel"));
            }
            jobs.push(Queued { step, job });
            continue;
        }
        let needs = step.needs();
        let needed = jobs.iter().filter(|other| needs.contains(&other.step.id()));
        let after: Vec<&str> = needed.map(|other| other.job.as_str()).collect();
        if (after.is_empty() || runner.is_blocked(step)) && runner.settles_without_running(step) {
            continue;
        }
        let job = sbatch::submit(runner.recipe, runner.request, step, &after)?;
        submitted.push(job.clone());
        jobs.push(Queued { step, job });
    }
    Ok(jobs)
}

/// Results are looked for on disk, which costs the controller nothing. A job that has left one is about to end.
fn wait(pause: Duration, jobs: &[Queued], artifacts: &Path, interrupt: &Deferred) {
    let began = Instant::now();
    loop {
        std::thread::sleep(SHORTEST_PAUSE);
        let has_result = jobs.iter().any(|queued| read_result(artifacts, &queued.step.id()).is_some());
        if has_result || began.elapsed() >= pause || interrupt.is_pending() {
            return;
        }
    }
}

/// Waits for each job's result. An interrupt cancels those that are left.
fn follow(runner: &mut Runner, mut jobs: Vec<Queued>, interrupt: &Deferred) -> Result<()> {
    let artifacts = runner.request.artifacts;
    let mut unanswered = 0;
    let mut pause = SHORTEST_PAUSE;
    while !jobs.is_empty() && !interrupt.is_pending() {
        wait(pause, &jobs, artifacts, interrupt);
        pause = LONGEST_PAUSE.min(pause + pause / 2);
        let names: Vec<String> = jobs.iter().map(|queued| queued.job.clone()).collect();
        let queue = match sbatch::queue(&names) {
            Ok(queue) => queue,
            Err(error) if unanswered >= MOST_UNANSWERED => {
                return Err(error.context("the jobs carry on; `toolkit status` follows them"));
            }
            Err(_) => {
                unanswered += 1;
                continue;
            }
        };
        unanswered = 0;
        for Queued { step, job } in std::mem::take(&mut jobs) {
            if queue.contains_key(&job) || !runner.needs_reported(step) {
                jobs.push(Queued { step, job });
                continue;
            }
            pause = SHORTEST_PAUSE;
            // Listing the folder makes an NFS client drop what it remembers of files that were not there.
            let _ = std::fs::read_dir(artifacts.join("jobs")).map(Iterator::count);
            let died = format!("Slurm job {job} ended without a result");
            let log = JobFile::Log.path(artifacts, &step.id())?;
            runner.absorb(step, read_result(artifacts, &step.id()).ok_or(died), Some(&log));
        }
    }
    let left: Vec<String> = jobs.into_iter().map(|queued| queued.job).collect();
    sbatch::cancel(&left);
    Ok(())
}
