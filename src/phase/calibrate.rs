//! `calibrate`: speed, memory and size, on distinct real rows.

use std::collections::HashSet;

use anyhow::Result;

use super::{Context, Inputs, Job, Phase, Step, StepId, export, prepare, validate};
use crate::data::Row;
use crate::recipe::{Artifact, LOAD_FIGURES};
use crate::store::{Digest, atomic};
use crate::task::metrics::Gold;
use crate::{log, measure};

pub const CALIBRATION: &str = "calibration.json";
pub const USUAL_CONCURRENCY: [usize; 4] = [1, 2, 4, 8];

pub struct Calibrate<'a>(pub Artifact<'a>);

impl Calibrate<'_> {
    fn levels(&self, context: &Context) -> Vec<usize> {
        let gated = self.0.gates().keys().any(|gate| LOAD_FIGURES.contains(&gate.as_str()));
        context.recipe.measure.concurrency.clone().unwrap_or(if gated {
            USUAL_CONCURRENCY.into()
        } else {
            Vec::new()
        })
    }

    /// Test texts first, then validation, then training, each in an order that owes nothing to the file's.
    fn texts(&self, context: &Context) -> Result<Vec<String>> {
        let (prepared, settings) = (Phase::Prepare.of(&self.0.model.task), &context.recipe.measure);
        let (wanted, mut seen, mut texts) =
            (1 + settings.warmup + settings.requests, HashSet::new(), Vec::new());
        for file in [prepare::judged_set(self.0.task).1, prepare::VALIDATION, prepare::TRAIN] {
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

impl Step for Calibrate<'_> {
    fn id(&self) -> StepId {
        Phase::Calibrate.of(self.0)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![Phase::Prepare.of(&self.0.model.task), Phase::Export.of(self.0)]
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let settings = &context.recipe.measure;
        Ok(validate::measured_inputs(context, self.0, 1)?
            .with("the timed texts", Digest::of_json(&self.texts(context)?))
            .with("measure.requests", settings.requests)
            .with("measure.warmup", settings.warmup)
            .with("measure.concurrency", self.levels(context))
            .with("measure.latency_budget_ms", settings.latency_budget_ms))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (bundle, texts) = (context.path(&Phase::Export.of(self.0), export::BUNDLE), self.texts(context)?);
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let timed = measure::calibrate(
            &bundle,
            &texts,
            &context.recipe.measure,
            context.host.threads,
            &self.levels(context),
        )?;
        log::info(format_args!("calibrate {}: {}", self.0, timed.calibration));
        atomic::write_json(&job.folder.join(CALIBRATION), &timed)
    }
}
