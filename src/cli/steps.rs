//! `phase` and `status`.

use anyhow::Result;
use serde_json::json;

use super::args::{Manner, Options, Scope, Where};
use crate::error::{Exit, bad_input};
use crate::phase::{self, Executor, Outcome, Phase, Report, Request};
use crate::recipe::Recipe;
use crate::table;

pub fn phase(options: &Options, phase: Option<Phase>, scope: &Scope, manner: &Manner) -> Result<Exit> {
    let (recipe, &Manner { force, dry_run, jobs, executor, detach }) =
        (Recipe::load(&options.recipe, &scope.set)?, manner);
    let executor = match executor {
        Where::Slurm => Executor::Slurm { detach },
        Where::Local if detach => {
            return Err(bad_input("--detach leaves nothing running on this machine", "add --executor slurm"));
        }
        Where::Local => Executor::Local { jobs: jobs.into() },
    };
    let request = Request {
        phase,
        only: &scope.only,
        force,
        dry_run,
        executor,
        ..Request::new(&options.artifacts, options.threads())
    };
    let (reports, exit) = phase::run(&recipe, &request)?;
    options.present(&json!({"steps": reports}), || {
        // After a real run the log has told of each step that ran, so only the trouble is listed again.
        let listed = reports.iter().filter(|report| dry_run || report.outcome == Outcome::Failed);
        table::render(&listed.map(row).collect::<Vec<_>>()) + &tally(&reports)
    })?;
    Ok(exit)
}

pub fn status(options: &Options, scope: &Scope) -> Result<()> {
    phase(options, None, scope, &Manner { dry_run: true, ..Manner::default() }).map(drop)
}

fn word(outcome: Outcome) -> String {
    format!("{outcome:?}").to_lowercase()
}

fn row(Report { id, outcome, reason, .. }: &Report) -> Vec<String> {
    let reason = if *outcome == Outcome::Fresh { "" } else { reason };
    vec![id.phase.to_string(), id.name.clone(), word(*outcome), reason.replace('\n', "; ")]
}

fn tally(reports: &[Report]) -> String {
    let counts = [Outcome::Ran, Outcome::Fresh, Outcome::Stale, Outcome::Failed, Outcome::Blocked]
        .into_iter()
        .filter_map(|outcome| {
            let count = reports.iter().filter(|report| report.outcome == outcome).count();
            (count > 0).then(|| format!("{count} {}", word(outcome)))
        });
    format!("{} steps: {}\n", reports.len(), counts.collect::<Vec<_>>().join(", "))
}
