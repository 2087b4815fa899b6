//! `validate`: the exported files in their real runtime, on every row and in every format and decoding.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::score::metrics::{self, Gold, Metrics};
use toolkit_store::{atomic, log};

use super::artifact::ArtifactName;
use super::evaluate;
use super::prepare::{self, HeldOut};
use crate::measure::{Drift, Examination, Quality, Scored, Tally};
use crate::pipeline::{Context, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Abstain, Artifact, Recipe};
use crate::registry::Evidence;
use crate::runtime;
use crate::runtime::worker::Check;

const VERSION: u32 = 7;
pub const METRICS: &str = "metrics.json";
pub const DETAILS: &str = "details.json";
pub const WRONG: &str = "wrong.jsonl";

#[derive(Serialize)]
pub struct Validate {
    /// Names the step's folder.
    #[serde(skip)]
    name: ArtifactName,
    judged_on: HeldOut,
    /// The names of the task's further sets.
    sets: Vec<String>,
    /// Whether the export abstains at an accuracy.
    has_threshold: bool,
    /// A request that takes longer fails the step, which then has no result.
    #[serde(skip)]
    timeout: Duration,
}

/// Of the variant that `predict` uses.
#[derive(Serialize, Deserialize)]
pub struct Details {
    pub drift: Drift,
    pub row_counts: Option<String>,
    pub sets: BTreeMap<String, Metrics>,
    pub checks: Vec<Check>,
    pub tally: Tally,
}

impl Validate {
    pub fn new(recipe: &Recipe, artifact: Artifact) -> Self {
        Self {
            name: artifact.into(),
            judged_on: HeldOut::judged(artifact.task),
            sets: artifact.task.sets.keys().cloned().collect(),
            has_threshold: artifact.model.abstain.and_then(Abstain::promise).is_some(),
            timeout: recipe.measure.timeout(),
        }
    }

    fn score_sets(
        &self,
        context: &Context,
        examination: &mut Examination,
    ) -> Result<BTreeMap<String, Metrics>> {
        let mut scores = BTreeMap::new();
        for set in &self.sets {
            let gold: Gold = context.read(&self.name.step(Phase::Prepare), &prepare::set_file(set))?;
            let metrics = gold.score(&examination.predict(&gold.rows)?);
            log::info(format_args!(
                "{}: {set}: {metrics}; standard error {:.4}",
                self.id(),
                metrics.standard_error
            ));
            scores.insert(set.clone(), metrics);
        }
        Ok(scores)
    }
}

impl Step for Validate {
    fn id(&self) -> StepId {
        self.name.step(Phase::Validate)
    }

    fn needs(&self) -> Vec<StepId> {
        [Phase::Prepare, Phase::Evaluate, Phase::Export].map(|phase| self.name.step(phase)).into()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let prepared = self.name.step(Phase::Prepare);
        let set = self.judged_on;
        let answers = context.digest(&self.name.step(Phase::Evaluate), &evaluate::answers_prefix(set));
        let inputs = Inputs::new(VERSION, self)
            .with("the further sets", context.digest(&prepared, prepare::SETS))
            .with(&format!("the {} rows", set.name()), context.digest(&prepared, set.file()))
            .with("the trained model's answers", answers);
        self.name.measured(context, inputs)
    }

    fn check(&self, _: &Context) -> Result<()> {
        runtime::version(self.name.runtime, true)?;
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let set = self.judged_on;
        let gold = context.read(&self.name.step(Phase::Prepare), set.file())?;
        let bundle = self.name.bundle(context);
        let mut examination =
            Examination::new(&bundle, set.name(), gold, context.host.threads, self.timeout)?;
        let mut variants = Vec::new();
        for options in examination.variants() {
            let file = evaluate::answers_file(set, examination.variant(options));
            let mut trained: Vec<Prediction> = context.read(&self.name.step(Phase::Evaluate), &file)?;
            let (mut scored, predictions) = examination.score(options, &trained)?;
            let mut compared = predictions.clone();
            // The trained model has no threshold, so the two are compared on their guesses.
            if self.has_threshold {
                for prediction in trained.iter_mut().chain(&mut compared) {
                    prediction.give_guesses();
                }
                let guessed =
                    Scored::new(examination.variant(options), &examination.gold, &trained, &compared);
                scored =
                    Scored { metrics: scored.metrics, token_mismatches: scored.token_mismatches, ..guessed };
            }
            let Scored { metrics, drop, agreement, .. } = &scored;
            let title = scored.title(set.name());
            log::info(format_args!(
                "{}: {title}: {metrics}; drop {drop:.4}, agreement {agreement:.3}",
                self.id()
            ));
            atomic::write(&job.folder.join(file), serde_json::to_vec(&predictions)?)?;
            if variants.is_empty() {
                let sets = self.score_sets(context, &mut examination)?;
                let checks = examination.checks()?;
                let gold = &examination.gold;
                let details = Details {
                    drift: Drift::new(&gold.rows, &trained, &compared),
                    row_counts: Evidence::spell_counts(&metrics::counts(&gold.rows, &predictions)),
                    sets,
                    checks,
                    tally: Tally::of(&predictions),
                };
                atomic::write_json(&job.folder.join(DETAILS), &details)?;
                atomic::write(&job.folder.join(WRONG), evaluate::wrong_lines(gold, &predictions))?;
            }
            variants.push(scored);
        }
        atomic::write_json(&job.folder.join(METRICS), &Quality::of(variants))
    }
}
