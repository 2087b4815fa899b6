//! `phase` and `status`.

use anyhow::Result;
use serde_json::json;
use toolkit_runtime::error::{Exit, bad_input};
use toolkit_store::log;

use super::args::{ExecutorKind, Options, RunArgs, Scope};
use super::output::present;
use crate::pipeline::{Executor, Outcome, Phase, Report, Request};
use crate::recipe::Recipe;
use crate::{phase, table};

pub fn phase(options: &Options, phase: Option<Phase>, scope: &Scope, run: &RunArgs) -> Result<Exit> {
    walk(options, phase, scope, run, run.dry_run)
}

fn walk(
    options: &Options,
    phase: Option<Phase>,
    scope: &Scope,
    run: &RunArgs,
    forecasts: bool,
) -> Result<Exit> {
    let recipe = Recipe::load(&options.recipe, &scope.set)?;
    let threads =
        if matches!(run.executor, ExecutorKind::Slurm) { options.job_threads() } else { options.threads() };
    let request = Request {
        phase,
        only: &scope.only,
        force: run.force,
        dry_run: run.dry_run,
        executor: executor(run)?,
        ..Request::new(&options.artifacts, threads)
    };
    let (mut reports, exit) = phase::run(&recipe, &request)?;
    for report in reports.iter_mut().filter(|report| forecasts && report.id.phase == Phase::Train) {
        if report.outcome == Outcome::Stale {
            report.expected_seconds =
                phase::forecast(&recipe, &report.id.name, &options.artifacts, options.threads());
        }
    }
    present(options, &json!({"steps": reports}), || {
        // After a real run the log has told of each step that ran, so only the trouble is listed again.
        let listed = reports.iter().filter(|report| run.dry_run || report.outcome == Outcome::Failed);
        let rows: Vec<_> = listed.map(table_row).collect();
        table::render(&rows) + &tally(&reports)
    })?;
    Ok(exit)
}

pub fn status(options: &Options, scope: &Scope) -> Result<()> {
    walk(options, None, scope, &RunArgs { dry_run: true, ..RunArgs::default() }, false)?;
    Ok(())
}

fn executor(run: &RunArgs) -> Result<Executor> {
    match run.executor {
        ExecutorKind::Slurm => Ok(Executor::Slurm { detach: run.detach }),
        ExecutorKind::Local if run.detach => {
            Err(bad_input("--detach leaves nothing running on this machine", "add --executor slurm"))
        }
        ExecutorKind::Local => Ok(Executor::Local { jobs: run.jobs.into() }),
    }
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ran => "ran",
        Outcome::Fresh => "fresh",
        Outcome::Stale => "stale",
        Outcome::Failed => "failed",
        Outcome::Blocked => "blocked",
    }
}

fn table_row(Report { id, outcome, reason, expected_seconds, .. }: &Report) -> Vec<String> {
    let mut reason = if *outcome == Outcome::Fresh { String::new() } else { reason.clone() };
    if let Some(seconds) = expected_seconds {
        reason += &format!("; expected to take about {}", log::roughly(*seconds));
    }
    vec![id.phase.to_string(), id.name.clone(), outcome_name(*outcome).into(), reason.replace('\n', "; ")]
}

fn tally(reports: &[Report]) -> String {
    let mut counts = Vec::new();
    for outcome in [Outcome::Ran, Outcome::Fresh, Outcome::Stale, Outcome::Failed, Outcome::Blocked] {
        let count = reports.iter().filter(|report| report.outcome == outcome).count();
        if count > 0 {
            counts.push(format!("{count} {}", outcome_name(outcome)));
        }
    }
    format!("{} steps: {}\n", reports.len(), counts.join(", "))
}
