//! Steps in processes of their own: side by side on this machine, or as Slurm jobs. A step is handed over as a
//! file under `jobs/`, and its result comes back as another, so no name or path is ever shell text.

pub(super) mod local;
pub(super) mod slurm;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::StepId;
use super::runner::{self, Outcome, Request};
use crate::error::Exit;
use crate::recipe::{Recipe, Source};
use crate::store::{self, atomic};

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

#[derive(Serialize, Deserialize)]
pub struct Order {
    step: StepId,
    recipe: Source,
    /// What the recipe's path and `artifacts` are taken from.
    folder: PathBuf,
    artifacts: PathBuf,
    force: bool,
    on_slurm: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub outcome: Outcome,
    pub reason: String,
    pub exit: Exit,
}

/// One of a step's files under `jobs/`.
fn job_file(artifacts: &Path, step: &StepId, extension: &str) -> Result<PathBuf> {
    Ok(std::path::absolute(artifacts.join("jobs").join(format!("{}.{}.{extension}", step.phase, step.name)))?)
}

/// Writes a step's order, and returns its path.
fn order(recipe: &Recipe, request: &Request, step: &StepId) -> Result<PathBuf> {
    for stale in ["receipt", "slurm"] {
        let _ = std::fs::remove_file(job_file(request.artifacts, step, stale)?);
    }
    let (path, on_slurm) =
        (job_file(request.artifacts, step, "json")?, matches!(request.executor, Executor::Slurm { .. }));
    let (folder, artifacts) = (std::env::current_dir()?, request.artifacts.into());
    atomic::write_json(
        &path,
        &Order {
            step: step.clone(),
            recipe: recipe.source.clone(),
            folder,
            artifacts,
            force: request.forces(step),
            on_slurm,
        },
    )?;
    Ok(path)
}

fn receipt(artifacts: &Path, step: &StepId) -> Option<Receipt> {
    store::read_json(&job_file(artifacts, step, "receipt").ok()?).ok()
}

/// The job's side.
pub fn carry_out(path: &Path, threads: usize) -> Result<Exit> {
    let Order { step, recipe, folder, artifacts, force, on_slurm } = store::read_json(path)?;
    std::env::set_current_dir(folder)?;
    let (recipe, executor) = (
        Recipe::of(recipe)?,
        if on_slurm { Executor::Slurm { detach: false } } else { Executor::Local { jobs: 1 } },
    );
    let request = Request { phase: Some(step.phase), force, executor, ..Request::new(&artifacts, threads) };
    let receipt = runner::run_one(&recipe, &request, &step)?;
    atomic::write_json(&job_file(&artifacts, &step, "receipt")?, &receipt)?;
    Ok(receipt.exit)
}
