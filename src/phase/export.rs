//! `export`: the files that will ship, and their manifest. An int8 graph that loses too much is repaired.

use std::path::Path;

use anyhow::Result;

use super::validate::Examination;
use super::{Context, Inputs, Job, Phase, Step, StepId, prepare, train};
use crate::data::Columns;
use crate::export::onnx::Repairs;
use crate::export::{self, Harm, Manifest};
use crate::log;
use crate::measure::gates::{self, Verdict};
use crate::model::Model;
use crate::recipe::{self, Artifact, Lane};
use crate::runtime::Runtime;
use crate::store::{self, atomic};
use crate::task::Task;
use crate::task::metrics::Gold;

pub const BUNDLE: &str = "bundle";
/// Validation rows on which each matrix's error is measured.
const SAMPLE: usize = 32;

pub struct Export<'a>(pub Artifact<'a>);

impl Export<'_> {
    fn is_int8(&self) -> bool {
        self.0.export == recipe::Export::OnnxInt8
    }

    /// Only a gate that can stop the artifact is worth a larger file.
    fn is_repaired(&self) -> bool {
        self.is_int8() && self.0.lane() == Lane::Quality
    }

    fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.0.model.task)
    }

    fn columns(&self, context: &Context) -> Result<Columns> {
        Ok(context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.columns)
    }

    fn write(
        &self,
        context: &Context,
        model: &Model,
        task: &Task,
        repairs: &Repairs,
        bundle: &Path,
    ) -> Result<Manifest> {
        let (artifact, trained) = (self.0, Phase::Train.of(self.0.model_name));
        let _ = std::fs::remove_dir_all(bundle);
        let separate_head = export::write(
            &artifact,
            model,
            &context.path(&trained, train::MODEL),
            task.spec.context,
            repairs,
            bundle,
        )?;
        let manifest = Manifest {
            format_version: Manifest::VERSION,
            name: artifact.to_string(),
            task: artifact.model.task.clone(),
            kind: artifact.task.kind,
            export: artifact.export,
            reduce_range: self.is_int8().then(|| artifact.reduce_range()),
            repairs: repairs
                .iter()
                .map(|(slot, treatment)| (slot.to_string(), treatment.name().into()))
                .collect(),
            origin: context.read(&trained, train::ORIGIN)?,
            columns: self.columns(context)?,
            decoding: artifact.model.decoding,
            spec: task.spec.clone(),
            model_file: export::model_file(artifact.export),
            separate_head,
            files: store::digests_below(bundle)?,
        };
        atomic::write_json(&bundle.join(Manifest::FILE), &manifest)?;
        Ok(manifest)
    }

    /// The `drop` gate's failure on the validation rows, if it fails.
    fn excess_drop(&self, context: &Context, bundle: &Path) -> Result<Option<Verdict>> {
        let mut examination = Examination::new(context, self.0, bundle, ("validation", prepare::VALIDATION))?;
        let ways = examination.ways();
        for way in ways.iter().filter(|way| way.decoding == ways[0].decoding) {
            let verdict = gates::judge_drop(&self.0.gates(), &examination.score(*way)?.0);
            if !verdict.passed {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    /// Widens the repair until the gate holds. If nothing makes it hold, quantizing is not the cause.
    fn repair(&self, context: &Context, model: &Model, task: &Task, bundle: &Path) -> Result<Manifest> {
        let rows = context.read::<Gold>(&self.prepared(), prepare::VALIDATION)?.rows;
        let rows = rows.iter().step_by(rows.len().div_ceil(SAMPLE));
        let sequences: Vec<Vec<u32>> =
            rows.filter_map(|row| task.examples(row, 0).ok()?.pop()).map(|example| example.ids).collect();
        for repairs in Harm::measure(model, &sequences, self.0.reduce_range())?.repairs() {
            let manifest = self.write(context, model, task, &repairs, bundle)?;
            if self.excess_drop(context, bundle)?.is_none() {
                let done: Vec<String> =
                    manifest.repairs.iter().map(|(matrix, how)| format!("{matrix} ({how})")).collect();
                log::info(format_args!("export {}: repaired {}", self.0, done.join(", ")));
                return Ok(manifest);
            }
        }
        log::warn(format_args!("export {}: no repair meets the gate, so none is made", self.0));
        self.write(context, model, task, &Repairs::new(), bundle)
    }
}

impl Step for Export<'_> {
    fn id(&self) -> StepId {
        Phase::Export.of(self.0)
    }

    fn needs(&self) -> Vec<StepId> {
        let answers = self.is_repaired().then(|| Phase::Evaluate.of(self.0.model_name));
        [self.prepared(), Phase::Train.of(self.0.model_name)].into_iter().chain(answers).collect()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let (trained, repaired) = (Phase::Train.of(self.0.model_name), self.is_repaired());
        Ok(Inputs::new(2)
            .with("the trained model", context.digest(&trained, train::MODEL))
            .with("the base or its layers", context.digest(&trained, train::ORIGIN))
            .with("task", &self.0.model.task)
            .with("columns", self.columns(context)?)
            .with("decoding", self.0.model.decoding)
            .with("abstain", self.0.model.abstain)
            .with("reduce_range", self.is_int8().then(|| self.0.reduce_range()))
            .with("gates.drop", self.0.gates().get("drop").filter(|_| repaired))
            .with(
                "the validation rows",
                repaired.then(|| context.digest(&self.prepared(), prepare::VALIDATION)),
            ))
    }

    fn check(&self, _: &Context) -> Result<()> {
        if self.is_int8() { Runtime::Onnx.version(true).map(drop) } else { Ok(()) }
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (artifact, bundle, (model, task)) =
            (self.0, job.folder.join(BUNDLE), train::load(context, self.0.model_name)?);
        let mut manifest = self.write(context, &model, &task, &Repairs::new(), &bundle)?;
        if self.is_repaired()
            && let Some(verdict) = self.excess_drop(context, &bundle)?
        {
            log::info(format_args!(
                "export {artifact}: on validation, {verdict}; looking for the matrices at fault"
            ));
            manifest = self.repair(context, &model, &task, &bundle)?;
        }
        let size = store::mib(store::size(&bundle.join(&manifest.model_file)));
        log::info(format_args!("export {artifact}: {}, {size:.1} MiB", manifest.model_file));
        Ok(())
    }
}
