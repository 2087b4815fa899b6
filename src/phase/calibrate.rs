//! `calibrate`: a benchmark of speed, memory and size, on distinct real rows.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::json;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::{atomic, log};

use super::artifact::ArtifactName;
use super::prepare::{self, HeldOut};
use crate::measure;
use crate::pipeline::{Context, Demands, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Artifact, MeasureSettings, Recipe};

pub const VERSION: u32 = 2;
pub const BENCHMARK: &str = "calibration.json";
pub const USUAL_CONCURRENCY: [usize; 4] = [1, 2, 4, 8];

#[derive(Clone, Serialize)]
pub struct Calibrate {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: ArtifactName,
    /// Hashed by the texts that it gives.
    #[serde(skip)]
    pub judged_on: HeldOut,
    /// With `concurrency` filled in, if load is measured.
    #[serde(serialize_with = "without_timeout")]
    pub measure: MeasureSettings,
}

/// A request that takes longer fails the step, which then has no result.
fn without_timeout<S: Serializer>(measure: &MeasureSettings, serializer: S) -> Result<S::Ok, S::Error> {
    let mut settings = json!(measure);
    settings["timeout_seconds"].take();
    settings.serialize(serializer)
}

impl Calibrate {
    pub fn new(recipe: &Recipe, artifact: Artifact) -> Self {
        let mut measure = recipe.measure.clone();
        if artifact.gates().keys().any(|metric| metric.is_load()) {
            measure.concurrency.get_or_insert(USUAL_CONCURRENCY.into());
        }
        Self { name: artifact.into(), judged_on: HeldOut::judged(artifact.task), measure }
    }

    /// Test texts first, then validation, then training, each in an order that owes nothing to the file's.
    fn texts(&self, context: &Context) -> Result<Vec<String>> {
        let prepared = self.name.step(Phase::Prepare);
        let wanted = 1 + self.measure.warmup + self.measure.requests;
        let mut seen = HashSet::new();
        let mut texts = Vec::new();
        for file in [self.judged_on.file(), prepare::VALIDATION, prepare::TRAIN] {
            if texts.len() >= wanted {
                break;
            }
            let mut rows: Vec<Row> = if file == prepare::TRAIN {
                context.read(&prepared, file)?
            } else {
                context.read::<Gold>(&prepared, file)?.rows
            };
            rows.sort_by_cached_key(|row| Digest::of(&row.text));
            texts.extend(rows.into_iter().filter(|row| seen.insert(row.folded())).map(|row| row.text));
        }
        texts.truncate(wanted);
        Ok(texts)
    }
}

impl Step for Calibrate {
    fn id(&self) -> StepId {
        self.name.step(Phase::Calibrate)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![self.name.step(Phase::Prepare), self.name.step(Phase::Export)]
    }

    fn demands(&self) -> Demands {
        Demands { alone: true, ..Demands::default() }
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let inputs =
            Inputs::new(VERSION, self).with("the timed texts", Digest::of_json(&self.texts(context)?));
        self.name.measured(context, inputs)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let bundle = self.name.bundle(context);
        let texts = self.texts(context)?;
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let levels = self.measure.concurrency.as_deref().unwrap_or_default();
        let timed = measure::benchmark(&bundle, &texts, &self.measure, context.host.threads, levels)?;
        log::info(format_args!("{}: {}", self.id(), timed.benchmark));
        atomic::write_json(&job.folder.join(BENCHMARK), &timed)
    }
}
