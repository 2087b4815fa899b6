//! What a run is asked to do, and what it reports of each step.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::id::{Phase, StepId};

#[derive(Clone, Copy, PartialEq)]
pub enum Executor {
    /// With one job, every step runs in this process.
    Local {
        jobs: usize,
    },
    Slurm {
        detach: bool,
    },
}

#[derive(Clone, Copy)]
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

    pub fn forces(&self, id: &StepId) -> bool {
        self.force && self.phase.is_none_or(|phase| phase == id.phase)
    }

    pub fn is_slurm(&self) -> bool {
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
    /// How long a `train` step would take, with `--dry-run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_seconds: Option<f64>,
}
