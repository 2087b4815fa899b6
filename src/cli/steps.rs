//! `phase` and `status`.

use anyhow::Result;
use serde_json::json;
use toolkit_runtime::error::{Exit, bad_input};

use super::args::{ExecutorKind, Options, RunArgs, Scope};
use super::output::present;
use crate::pipeline::{Executor, Outcome, Phase, Report, Request};
use crate::recipe::Recipe;
use crate::{phase, table};

pub fn phase(options: &Options, phase: Option<Phase>, scope: &Scope, run: &RunArgs) -> Result<Exit> {
    let recipe = Recipe::load(&options.recipe, &scope.set)?;
    let request = Request {
        phase,
        only: &scope.only,
        force: run.force,
        dry_run: run.dry_run,
        executor: executor(run)?,
        ..Request::new(&options.artifacts, options.threads())
    };
    let (reports, exit) = phase::run(&recipe, &request)?;
    present(options, &json!({"steps": reports}), || {
        // After a real run the log has told of each step that ran, so only the trouble is listed again.
        let listed = reports.iter().filter(|report| run.dry_run || report.outcome == Outcome::Failed);
        let rows: Vec<_> = listed.map(table_row).collect();
        table::render(&rows) + &tally(&reports)
    })?;
    Ok(exit)
}

pub fn status(options: &Options, scope: &Scope) -> Result<()> {
    phase(options, None, scope, &RunArgs { dry_run: true, ..RunArgs::default() })?;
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

fn table_row(Report { id, outcome, reason, .. }: &Report) -> Vec<String> {
    let reason = if *outcome == Outcome::Fresh { "" } else { reason };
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
