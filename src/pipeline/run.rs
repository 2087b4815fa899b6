//! A run of a plan's steps, from the lock on the folder to the reports.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use toolkit_runtime::error::{Exit, bad_input};
use toolkit_store::{self as store, DigestCache, log};

use super::executor::job::JobResult;
use super::executor::{local, slurm};
use super::request::{Executor, Report, Request};
use super::runner::Runner;
use super::step::Step;
use crate::recipe::Recipe;

/// Each of `steps` follows those that it needs, and those that need none come first.
pub fn run(recipe: &Recipe, steps: &[Box<dyn Step + '_>], request: &Request) -> Result<(Vec<Report>, Exit)> {
    let lock = if request.dry_run { None } else { Some(take_folder(request.artifacts)?) };
    let digests = digest_cache(request);
    let mut runner = Runner::new(recipe, request, &digests);
    let steps: Vec<&dyn Step> = steps.iter().map(AsRef::as_ref).collect();
    let (first, rest) = steps.split_at(steps.partition_point(|step| step.needs().is_empty()));
    for step in first {
        runner.visit(*step);
    }
    if !request.dry_run {
        for step in rest {
            runner.check(*step);
        }
    }
    match request.executor {
        Executor::Slurm { detach } if !request.dry_run => slurm::run(&mut runner, rest, detach, lock)?,
        Executor::Local { jobs: jobs @ 2.. } if !request.dry_run => local::run(&mut runner, rest, jobs)?,
        _ => {
            for step in rest {
                runner.visit(*step);
            }
        }
    }
    if !request.dry_run && !request.is_slurm() {
        // The cache only saves time.
        let _ = digests.save();
    }
    let reports = steps.iter().filter_map(|step| runner.take_report(&step.id())).collect();
    Ok((reports, runner.exit))
}

/// The last of `steps`. Other processes have finished the rest.
pub fn run_one(recipe: &Recipe, steps: &[Box<dyn Step + '_>], request: &Request) -> Result<JobResult> {
    let (own, needs) = steps.split_last().context("the recipe has no such step")?;
    let digests = digest_cache(request);
    let mut runner = Runner::new(recipe, request, &digests);
    if !request.is_slurm() {
        log::copy_to(&request.artifacts.join("toolkit.log"))?;
    }
    match needs.iter().try_for_each(|need| runner.adopt(need.as_ref())).with_context(|| own.id()) {
        Ok(()) => runner.attempt(own.as_ref(), false),
        Err(error) => runner.fail(own.as_ref(), None, &error),
    }
    let Report { outcome, reason, .. } = runner.take_report(&own.id()).context("the step was not reached")?;
    Ok(JobResult { outcome, reason, exit: runner.exit })
}

fn digest_cache(request: &Request) -> DigestCache {
    DigestCache::open(request.artifacts.join("work/digests.json"))
}

fn take_folder(artifacts: &Path) -> Result<File> {
    std::fs::create_dir_all(artifacts).map_err(|error| {
        bad_input(
            format!("cannot create {}: {error}", artifacts.display()),
            "name a folder that you can write to with --artifacts",
        )
    })?;
    log::copy_to(&artifacts.join("toolkit.log"))?;
    store::lock(&artifacts.join("lock"))
}
