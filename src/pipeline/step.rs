//! What the engine asks of a step.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use toolkit_runtime::error::contain_panic;

use super::context::Context;
use super::id::StepId;
use super::inputs::Inputs;
use super::work::{Finished, Job, Work};

/// What a step needs of the machine when steps run side by side.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    /// A GPU of its own, if the machine has any.
    pub gpu: bool,
    /// It measures time, so nothing else may run.
    pub alone: bool,
    /// Its key does not hold the number of threads, so it can do with a share of them.
    pub shares_threads: bool,
}

/// A step is a struct of its settings. [`Inputs::new`] hashes every field that is not marked `#[serde(skip)]`.
pub trait Step {
    fn id(&self) -> StepId;

    fn needs(&self) -> Vec<StepId>;

    fn demands(&self) -> Demands {
        Demands::default()
    }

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

    /// Follows a run whose results are in place.
    fn announce(&self, _finished: &Finished, _took: Duration) {}

    /// Whether what the step left outside its folder is still as it left it.
    fn effects_stand(&self, _context: &Context, _finished: &Finished) -> bool {
        true
    }

    /// Follows a step that ran or was fresh.
    fn conclude(&self, _context: &Context, _finished: &Finished) -> Result<()> {
        Ok(())
    }

    /// The bundle that it staged, if it stages.
    fn bundle(&self, _artifacts: &Path, _finished: &Finished) -> Option<PathBuf> {
        None
    }
}

/// The step's result for these inputs, if there is a whole one.
pub(super) fn standing(step: &dyn Step, context: &Context, inputs: &Inputs) -> Option<Finished> {
    let finished = Work::new(context.artifacts, &step.id()).finished(inputs, context.digests)?;
    if step.effects_stand(context, &finished) { Some(finished) } else { None }
}

pub(super) fn produce(step: &dyn Step, context: &Context, inputs: &Inputs) -> Result<Finished> {
    Work::new(context.artifacts, &step.id()).produce(inputs, |job| {
        contain_panic(|| step.run(context, job))?;
        // A step that needs no other reads the user's files, which were hashed before they were read.
        if step.needs().is_empty() {
            ensure!(step.inputs(context)? == *inputs, "a file changed while it was read; run again");
        }
        Ok(())
    })
}

/// Runs a step within another, unless it is fresh, and adds it to `context`. The outer step holds the lock.
pub fn run_nested(step: &dyn Step, context: &mut Context) -> Result<()> {
    let inputs = step.inputs(context)?;
    let finished = match standing(step, context, &inputs) {
        Some(finished) => finished,
        None => produce(step, context, &inputs).with_context(|| step.id())?,
    };
    context.finished.insert(step.id(), finished);
    Ok(())
}
