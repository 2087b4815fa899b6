//! `validate`: the exported files in their real runtime, on every row and in every format and decoding.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Job, Phase, Step, StepId, evaluate, export, prepare};
use crate::error::Rejected;
use crate::export::Manifest;
use crate::log;
use crate::measure::{self, Drift, Quality, Scored};
use crate::recipe::Artifact;
use crate::registry::Evidence;
use crate::runtime::Runtime;
use crate::runtime::worker::Worker;
use crate::store::atomic;
use crate::task::metrics::{self, Gold, Metrics};
use crate::task::{Reply, Way};

pub const METRICS: &str = "metrics.json";
pub const DETAILS: &str = "details.json";
pub const WRONG: &str = "wrong.jsonl";

/// Of the way that `predict` asks.
#[derive(Serialize, Deserialize)]
pub struct Details {
    pub drift: Drift,
    pub row_counts: Option<String>,
    pub sets: BTreeMap<String, Metrics>,
}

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

/// A bundle in a fresh worker, and one set of rows to hold it against the trained model on.
pub struct Examination<'a> {
    context: &'a Context<'a>,
    artifact: Artifact<'a>,
    set: &'a str,
    pub gold: Gold,
    pub manifest: Manifest,
    worker: Worker,
}

impl<'a> Examination<'a> {
    pub fn new(
        context: &'a Context,
        artifact: Artifact<'a>,
        bundle: &Path,
        (set, file): (&'a str, &str),
    ) -> Result<Self> {
        let timeout = Duration::from_secs_f64(context.recipe.measure.timeout_seconds);
        let (gold, manifest) =
            (context.read(&Phase::Prepare.of(&artifact.model.task), file)?, Manifest::read(bundle)?);
        Ok(Self {
            context,
            artifact,
            set,
            gold,
            manifest,
            worker: Worker::spawn(bundle, context.host.threads, timeout)?,
        })
    }

    pub fn ways(&self) -> Vec<Way> {
        self.manifest.spec.ways(self.manifest.decoding)
    }

    /// With the trained model's replies and the bundle's.
    pub fn score(&mut self, way: Way) -> Result<(Scored, [Vec<Reply>; 2])> {
        let (manner, decoding) = (self.manifest.spec.manner(way), self.ways()[0].decoding);
        let Self { artifact, set, gold, worker, .. } = self;
        let checks_tokens = Runtime::of(artifact.export) == Runtime::Llama && way.decoding == decoding;
        let mut answer = |text| match checks_tokens
            .then(|| worker.token_mismatch(text, way.prompt))
            .transpose()?
            .flatten()
        {
            Some(mismatch) => Err(anyhow::Error::from(Rejected(mismatch))),
            None => Ok(worker.answer(text, way)?.without_times()),
        };
        let bar = log::bar(format_args!("{artifact}: {}", measure::title(set, manner)), gold.rows.len());
        let replies = bar
            .wrap_iter(gold.rows.iter())
            .map(|row| answer(&row.text).with_context(|| format!("{set} row on line {}", row.line)));
        let replies = replies.collect::<Result<Vec<_>>>()?;
        let trained: Vec<Reply> = self
            .context
            .read(&Phase::Evaluate.of(self.artifact.model_name), &evaluate::answers_file(self.set, manner))?;
        Ok((Scored::new(manner, &self.gold, &trained, &replies), [trained, replies]))
    }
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
        Ok(measured_inputs(context, self.0, 2)?
            .with("the further sets", context.digest(&Phase::Prepare.of(&self.0.model.task), "sets/"))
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
        let (artifact, judged) = (self.0, prepare::judged_set(self.0.task));
        let bundle = context.path(&Phase::Export.of(artifact), export::BUNDLE);
        let (mut examination, mut ways) = (Examination::new(context, artifact, &bundle, judged)?, Vec::new());
        for way in examination.ways() {
            let (scored, [trained, replies]) = examination.score(way)?;
            let (Scored { metrics, drop, agreement, .. }, title) = (&scored, scored.title(judged.0));
            log::info(format_args!(
                "validate {artifact}: {title}: {metrics}; drop {drop:.4}, agreement {agreement:.3}"
            ));
            let file = evaluate::answers_file(judged.0, examination.manifest.spec.manner(way));
            atomic::write(&job.folder.join(file), serde_json::to_vec(&replies)?)?;
            if ways.is_empty() {
                let (gold, mut sets) = (&examination.gold, BTreeMap::new());
                for set in artifact.task.sets.keys() {
                    let gold: Gold =
                        context.read(&Phase::Prepare.of(&artifact.model.task), &prepare::set_file(set))?;
                    let replies = gold
                        .rows
                        .iter()
                        .map(|row| examination.worker.answer(&row.text, way))
                        .collect::<Result<Vec<_>>>()?;
                    let metrics = gold.score(&replies);
                    log::info(format_args!(
                        "validate {artifact}: {set}: {metrics}; standard error {:.4}",
                        metrics.standard_error
                    ));
                    sets.insert(set.clone(), metrics);
                }
                let row_counts = Evidence::spell_counts(&metrics::counts(&gold.rows, &replies));
                atomic::write_json(
                    &job.folder.join(DETAILS),
                    &Details { drift: Drift::new(&gold.rows, &trained, &replies), row_counts, sets },
                )?;
                atomic::write(&job.folder.join(WRONG), evaluate::wrong_lines(gold, &replies))?;
            }
            ways.push(scored);
        }
        atomic::write_json(&job.folder.join(METRICS), &Quality::of(ways))
    }
}
