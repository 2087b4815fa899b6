//! A step is handed over as a file under `jobs/`, and its result comes back as another, so no name or path is ever
//! shell text.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_runtime::error::Exit;
use toolkit_store::{self as store, atomic};

use crate::pipeline::id::StepId;
use crate::pipeline::request::{Executor, Outcome, Request};
use crate::recipe::Source;

#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub step: StepId,
    pub recipe: Source,
    /// What the recipe's path and `artifacts` are taken from.
    pub folder: PathBuf,
    artifacts: PathBuf,
    force: bool,
    on_slurm: bool,
}

#[derive(Serialize, Deserialize)]
pub struct JobResult {
    pub outcome: Outcome,
    pub reason: String,
    pub exit: Exit,
}

/// A step's files under `jobs/`, by their extensions.
#[derive(Clone, Copy, strum::Display)]
pub enum JobFile {
    #[strum(to_string = "json")]
    Spec,
    #[strum(to_string = "receipt")]
    Result,
    #[strum(to_string = "slurm")]
    SlurmId,
    #[strum(to_string = "log")]
    Log,
}

impl JobFile {
    pub fn path(self, artifacts: &Path, step: &StepId) -> Result<PathBuf> {
        let name = format!("{}.{}.{self}", step.phase, step.name);
        Ok(std::path::absolute(artifacts.join("jobs").join(name))?)
    }
}

/// Writes a step's job, and returns its path.
pub fn write_job(recipe: &Source, request: &Request, step: &StepId) -> Result<PathBuf> {
    for stale in [JobFile::Result, JobFile::SlurmId] {
        let _ = std::fs::remove_file(stale.path(request.artifacts, step)?);
    }
    let spec = JobSpec {
        step: step.clone(),
        recipe: recipe.clone(),
        folder: std::env::current_dir()?,
        artifacts: request.artifacts.into(),
        force: request.forces(step),
        on_slurm: request.is_slurm(),
    };
    let path = JobFile::Spec.path(request.artifacts, step)?;
    atomic::write_json(&path, &spec)?;
    Ok(path)
}

pub fn read_job(path: &Path) -> Result<JobSpec> {
    store::read_json(path)
}

pub fn read_result(artifacts: &Path, step: &StepId) -> Option<JobResult> {
    store::read_json(&JobFile::Result.path(artifacts, step).ok()?).ok()
}

/// The job's side.
impl JobSpec {
    pub fn request(&self, threads: usize) -> Request<'_> {
        let executor =
            if self.on_slurm { Executor::Slurm { detach: false } } else { Executor::Local { jobs: 1 } };
        Request {
            phase: Some(self.step.phase),
            force: self.force,
            executor,
            ..Request::new(&self.artifacts, threads)
        }
    }

    pub fn write_result(&self, result: &JobResult) -> Result<()> {
        atomic::write_json(&JobFile::Result.path(&self.artifacts, &self.step)?, result)
    }
}
