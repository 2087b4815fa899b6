//! The seven phases, one file each. A step is one phase applied to one task, model or artifact.

mod calibrate;
mod evaluate;
mod executor;
mod export;
mod inputs;
mod pins;
mod plan;
mod prepare;
mod results;
mod runner;
mod stage;
mod train;
mod validate;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use calibrate::USUAL_CONCURRENCY;
pub use executor::{Executor, carry_out};
use inputs::Inputs;
pub use results::{judged_rows, losses, old_work, wrong_rows};
pub use runner::{Outcome, Report, Request, run};
use work::Finished;

use crate::recipe::Recipe;
use crate::runtime::host::Host;
use crate::store::{self, Digest, DigestCache};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Prepare,
    Train,
    Evaluate,
    Export,
    Validate,
    Calibrate,
    Stage,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Phase {
    fn of(self, name: impl fmt::Display) -> StepId {
        StepId { phase: self, name: name.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId {
    pub phase: Phase,
    pub name: String,
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.phase, self.name)
    }
}

trait Step {
    fn id(&self) -> StepId;

    fn needs(&self) -> Vec<StepId>;

    /// All that the result depends on. Called once the steps that it needs are finished.
    fn inputs(&self, context: &Context) -> Result<Inputs>;

    /// Looks for bad input, after `prepare` and before any training. Not called on a step known to be fresh.
    fn check(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// For `--force`: discards whatever the step would take over from an earlier run, besides its checkpoint.
    fn start_over(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Writes the step's results into the job's folder, which becomes visible only if this succeeds.
    fn run(&self, context: &Context, job: &Job) -> Result<()>;

    /// Whether what the step left outside its folder is still as it left it.
    fn effects_stand(&self, _context: &Context, _finished: &Finished) -> bool {
        true
    }

    /// Follows a step that ran or was fresh.
    fn conclude(&self, _context: &Context, _finished: &Finished) -> Result<()> {
        Ok(())
    }
}

/// One run of one step.
struct Job<'a> {
    folder: &'a Path,
    /// Outlives a run that is killed or fails, and is removed once the step succeeds.
    checkpoint: &'a Path,
}

struct Context<'a> {
    recipe: &'a Recipe,
    artifacts: &'a Path,
    host: Host,
    /// Only looking: nothing is written or downloaded.
    read_only: bool,
    /// Steps may run on other machines than the one that checks them.
    remote: bool,
    digests: &'a DigestCache,
    finished: BTreeMap<StepId, Finished>,
}

/// What a step reads of the steps that it needs.
impl Context<'_> {
    fn path(&self, step: &StepId, file: &str) -> PathBuf {
        self.finished[step].folder.join(file)
    }

    fn read<T: DeserializeOwned>(&self, step: &StepId, file: &str) -> Result<T> {
        store::read_json(&self.path(step, file))
    }

    /// One digest for those of a step's files whose paths start with `prefix`.
    fn digest(&self, step: &StepId, prefix: &str) -> Digest {
        Digest::of_json(
            &self.finished[step]
                .files
                .iter()
                .filter(|(name, _)| name.starts_with(prefix))
                .collect::<Vec<_>>(),
        )
    }
}
