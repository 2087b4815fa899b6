//! `validate`: the exported files in their real runtime, on every row and in every format.

use std::time::Duration;

use anyhow::{Context as _, Result};

use super::{Context, Inputs, Job, Phase, Step, StepId, evaluate, export, prepare};
use crate::data::Answer;
use crate::error::Rejected;
use crate::log;
use crate::measure::{Quality, Scored};
use crate::recipe::Artifact;
use crate::runtime::Runtime;
use crate::runtime::worker::Worker;
use crate::store::atomic;
use crate::task::metrics::Gold;

pub const METRICS: &str = "metrics.json";

pub struct Validate<'a>(pub Artifact<'a>);

/// What any measurement of an artifact depends on.
pub fn measured_inputs(context: &Context, artifact: Artifact, logic: u32) -> Result<Inputs> {
    let runtime = Runtime::of(artifact.export).version(!context.read_only);
    let runtime = if context.read_only { runtime.ok() } else { Some(runtime?) };
    let files = context.digest(&Phase::Export.of(artifact), export::BUNDLE);
    Ok(Inputs::new(logic)
        .with("the exported files", files)
        .with("the runtime", runtime)
        .with("host", &context.host))
}

impl Step for Validate<'_> {
    fn id(&self) -> StepId {
        Phase::Validate.of(self.0)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![
            Phase::Prepare.of(&self.0.model.task),
            Phase::Evaluate.of(self.0.model_name),
            Phase::Export.of(self.0),
        ]
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let (set, file) = prepare::judged_set(self.0.task);
        Ok(measured_inputs(context, self.0, 1)?
            .with(&format!("the {set} rows"), context.digest(&Phase::Prepare.of(&self.0.model.task), file))
            .with(
                "the trained model's answers",
                context.digest(&Phase::Evaluate.of(self.0.model_name), &format!("answers/{set}")),
            ))
    }

    fn check(&self, _: &Context) -> Result<()> {
        Runtime::of(self.0.export).version(true).map(drop)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (artifact, (set, file)) = (self.0, prepare::judged_set(self.0.task));
        let gold: Gold = context.read(&Phase::Prepare.of(&artifact.model.task), file)?;
        let (bundle, timeout) = (
            context.path(&Phase::Export.of(artifact), export::BUNDLE),
            context.recipe.measure.timeout_seconds,
        );
        let mut worker = Worker::spawn(&bundle, context.host.threads, Duration::from_secs_f64(timeout))?;
        let mut formats = Vec::new();
        for (prompt, &format) in artifact.model.formats.iter().enumerate() {
            let bar = log::bar(format_args!("validate {artifact}: {format}"), gold.rows.len());
            let mut answer = |text| -> Result<Option<Answer>> {
                match worker.token_mismatch(text, prompt)? {
                    Some(mismatch) => Err(Rejected(mismatch).into()),
                    None => Ok(worker.answer(text, prompt, artifact.model.decoding)?.answer),
                }
            };
            let answers = bar
                .wrap_iter(gold.rows.iter())
                .map(|row| answer(&row.text).with_context(|| format!("{set} row on line {}", row.line)));
            let (answers, answers_file) =
                (answers.collect::<Result<Vec<_>>>()?, evaluate::answers_file(set, format));
            let trained: Vec<Option<Answer>> =
                context.read(&Phase::Evaluate.of(artifact.model_name), &answers_file)?;
            let scored = Scored::new(format, &gold, &trained, &answers);
            let Scored { metrics, drop, agreement, .. } = &scored;
            log::info(format_args!(
                "validate {artifact}: {set}, {format}: {metrics}; drop {drop:.4}, agreement {agreement:.3}"
            ));
            atomic::write(&job.folder.join(answers_file), serde_json::to_vec(&answers)?)?;
            formats.push(scored);
        }
        atomic::write_json(&job.folder.join(METRICS), &Quality::of(formats))
    }
}
