//! The teacher's answers, which a search asks for once and keeps for all of its students.

use anyhow::Result;
use toolkit_store::atomic;
use toolkit_train::device;

use crate::phase::train::{self, Train};
use crate::pipeline::{Context, Inputs, Job, Step, StepId};

/// Holds the full model's step, under a name of its own and with the teacher.
pub struct Answers<'a>(pub Train<'a>);

impl Step for Answers<'_> {
    fn id(&self) -> StepId {
        self.0.id()
    }

    fn needs(&self) -> Vec<StepId> {
        self.0.needs()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        self.0.inputs(context)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let Self(train) = self;
        let given = &train.options.train;
        let start = train.outline(context)?;
        let device = device::choose(given.device, given.precision)?;
        let answers = train.ask_teacher(context, &start, usize::MAX, &device)?;
        atomic::write(&job.folder.join(train::ANSWERS), serde_json::to_vec(&answers)?)
    }
}
