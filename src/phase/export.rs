//! `export`: the files that will ship, and their manifest. An int8 graph that loses too much is repaired.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use toolkit_runtime::choices::{self, Decoding};
use toolkit_runtime::columns::Columns;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::novelty::Novelty;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::Gold;
use toolkit_runtime::task::Task;
use toolkit_store::{self as store, atomic, log};
use toolkit_train::activations;

use super::artifact::{ArtifactName, BUNDLE, CPU_FEATURES, RUNTIME};
use super::prepare::{self, HeldOut};
use super::{evaluate, train};
use crate::export::{self, ExportOptions, QuantError, QuantOverrides};
use crate::measure::gates::{self, GateResult};
use crate::measure::{Abstention, Examination};
use crate::pipeline::{Context, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Abstain, Artifact, Gates, Lane, Metric, Promise, Recipe};
use crate::runtime;

pub const VERSION: u32 = 6;
pub const ABSTENTION: &str = "abstention.json";
/// Validation rows on which each matrix's quantization error is measured.
const SAMPLE: usize = 32;

#[derive(Clone, Serialize)]
pub struct Export {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: ArtifactName,
    decoding: Decoding,
    pub abstain: Option<Abstain>,
    /// A private task's bundle goes without the words that novelty is measured by, unless `abstain` needs them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    /// For int8 only.
    reduce_range: Option<bool>,
    /// If it is not the export's usual one.
    runtime: Option<Runtime>,
    /// Whether the graph is repaired if it fails `drop`. Only a gate that can stop it is worth a larger file.
    pub repairs: bool,
    /// The recipe's `drop`, if a repair goes by it.
    gates: Gates,
    /// A request that takes longer fails the step, which then has no result.
    #[serde(skip)]
    timeout: Duration,
}

/// The trained model, and where its export goes.
struct Exporting<'a> {
    context: &'a Context<'a>,
    model: Model,
    task: Task,
    bundle: PathBuf,
}

impl Export {
    pub fn new(recipe: &Recipe, artifact: Artifact) -> Self {
        let is_int8 = artifact.export == choices::Export::OnnxInt8;
        let repairs = is_int8 && artifact.lane() == Lane::Quality;
        let mut gates = artifact.gates();
        gates.retain(|metric, _| repairs && *metric == Metric::Drop);
        Self {
            name: artifact.into(),
            decoding: artifact.model.decoding,
            abstain: artifact.model.abstain,
            private: artifact.task.private,
            reduce_range: if is_int8 { Some(artifact.reduce_range()) } else { None },
            runtime: Some(artifact.runtime()).filter(|runtime| *runtime != Runtime::of(artifact.export)),
            repairs,
            gates,
            timeout: recipe.measure.timeout(),
        }
    }

    fn promise(&self) -> Option<Promise> {
        self.abstain.and_then(Abstain::promise)
    }

    /// Quantizing moves the scores, so each export gets its own threshold, from its own runtime.
    fn find_threshold(&self, context: &Context, bundle: &Path, promise: Promise) -> Result<Abstention> {
        let rows: Vec<Row> = context.read(&self.name.step(Phase::Prepare), prepare::THRESHOLD)?;
        let predictions = self.examination(context, bundle)?.predict(&rows)?;
        Abstention::fit(promise, &rows, &predictions)
    }

    fn examination(&self, context: &Context, bundle: &Path) -> Result<Examination> {
        let gold = self.validation(context)?;
        Examination::new(bundle, HeldOut::Validation.name(), gold, context.host.threads, self.timeout)
    }

    fn columns(&self, context: &Context) -> Result<Columns> {
        Ok(context.read::<prepare::Report>(&self.name.step(Phase::Prepare), prepare::REPORT)?.columns)
    }

    fn validation(&self, context: &Context) -> Result<Gold> {
        context.read(&self.name.step(Phase::Prepare), prepare::VALIDATION)
    }

    fn write(&self, exporting: &Exporting, overrides: &QuantOverrides) -> Result<Manifest> {
        let Exporting { context, model, task, bundle } = exporting;
        let trained = self.name.step(Phase::Train);
        let options = ExportOptions {
            export: self.name.export,
            model_name: &self.name.model,
            reduce_range: self.reduce_range == Some(true),
            head: &task.head,
        };
        let _ = std::fs::remove_dir_all(bundle);
        let separate_head =
            export::write(&options, model, &context.path(&trained, train::MODEL), overrides, bundle)?;
        if let Some(novelty) = task.novelty.as_ref().filter(|_| !self.private || task.most_novelty.is_some())
        {
            atomic::write(&bundle.join(Novelty::FILE), serde_json::to_vec(novelty)?)?;
        }
        let columns = self.columns(context)?;
        let needs_native = self.name.export.is_gguf() && !model.architecture.family.runs_in_llama;
        let manifest = Manifest {
            format_version: Manifest::version_for(&task.head, &columns),
            name: self.name.to_string(),
            task: self.name.task.clone(),
            kind: columns.kind,
            export: self.name.export,
            runtime: if needs_native { Some(Runtime::Native) } else { self.runtime },
            needs_native,
            reduce_range: self.reduce_range,
            repairs: overrides
                .iter()
                .map(|(param, scheme)| (param.to_string(), scheme.name().into()))
                .collect(),
            origin: context.read(&trained, train::ORIGIN)?,
            columns,
            decoding: self.decoding,
            head: task.head.clone(),
            abstain_novelty: task.most_novelty,
            model_file: export::model_file(self.name.export),
            separate_head,
            files: store::digests_below(bundle)?,
        };
        atomic::write_json(&bundle.join(Manifest::FILE), &manifest)?;
        Ok(manifest)
    }

    /// The `drop` gate's failure on the validation rows, if it fails.
    fn excess_drop(&self, context: &Context, bundle: &Path) -> Result<Option<GateResult>> {
        let set = HeldOut::Validation;
        let mut examination = self.examination(context, bundle)?;
        for options in examination.variants() {
            if !examination.is_gated(options) {
                continue;
            }
            let file = evaluate::answers_file(set, examination.variant(options));
            let trained: Vec<Prediction> = context.read(&self.name.step(Phase::Evaluate), &file)?;
            let (scored, _) = examination.score(options, &trained)?;
            let result = gates::judge_drop(&self.gates, &scored);
            if !result.passed {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// Widens the repair until the gate holds. If nothing makes it hold, quantizing is not the cause.
    fn repair(&self, exporting: &Exporting) -> Result<Manifest> {
        let Exporting { context, model, task, bundle } = exporting;
        let rows = self.validation(context)?.rows;
        let sample = rows.iter().step_by(rows.len().div_ceil(SAMPLE));
        let sequences: Vec<Vec<u32>> =
            sample.filter_map(|row| task.examples(row, 0).ok()?.pop()).map(|example| example.ids).collect();
        let activations = activations::record(model, &sequences)?;
        for overrides in QuantError::measure(model, &activations, self.reduce_range == Some(true)).overrides()
        {
            let manifest = self.write(exporting, &overrides)?;
            if self.excess_drop(context, bundle)?.is_none() {
                let done: Vec<String> =
                    manifest.repairs.iter().map(|(matrix, how)| format!("{matrix} ({how})")).collect();
                log::info(format_args!("{}: repaired {}", self.id(), done.join(", ")));
                return Ok(manifest);
            }
        }
        log::warn(format_args!("{}: no repair meets the gate, so none is made", self.id()));
        self.write(exporting, &QuantOverrides::new())
    }
}

impl Step for Export {
    fn id(&self) -> StepId {
        self.name.step(Phase::Export)
    }

    fn needs(&self) -> Vec<StepId> {
        let mut needs = vec![self.name.step(Phase::Prepare), self.name.step(Phase::Train)];
        if self.repairs {
            needs.push(self.name.step(Phase::Evaluate));
        }
        needs
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let trained = self.name.step(Phase::Train);
        let mut inputs = Inputs::new(VERSION, self)
            .with("the trained model", context.digest(&trained, train::MODEL))
            .with("the base or its layers", context.digest(&trained, train::ORIGIN))
            .with("task", &self.name.task)
            .with("columns", self.columns(context)?);
        if self.promise().is_some() {
            let rows = context.digest(&self.name.step(Phase::Prepare), prepare::THRESHOLD);
            inputs = inputs.with("the threshold's rows", rows);
        }
        if self.repairs {
            let answers = evaluate::answers_prefix(HeldOut::Validation);
            inputs = inputs
                .with(
                    "the validation rows",
                    context.digest(&self.name.step(Phase::Prepare), prepare::VALIDATION),
                )
                .with(
                    "the trained model's answers",
                    context.digest(&self.name.step(Phase::Evaluate), &answers),
                );
        }
        // A threshold, and whether a repair is needed, are found by running the model.
        if self.repairs || self.promise().is_some() {
            inputs = inputs
                .with(RUNTIME, self.name.runtime_version(context)?)
                .with(CPU_FEATURES, &context.host.cpu_features);
        }
        Ok(inputs)
    }

    fn check(&self, _: &Context) -> Result<()> {
        if self.name.export == choices::Export::OnnxInt8 {
            runtime::version(Runtime::Onnx, true)?;
        }
        if self.promise().is_some() {
            runtime::version(self.name.runtime, true)?;
        }
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (mut model, mut task) = train::load(context, &self.name.model, self.abstain)?;
        if self.name.export.is_onnx() {
            export::fold_temperature(&mut model, &mut task);
        }
        let exporting = Exporting { context, model, task, bundle: job.folder.join(BUNDLE) };
        let mut manifest = self.write(&exporting, &QuantOverrides::new())?;
        if self.repairs
            && let Some(failed) = self.excess_drop(context, &exporting.bundle)?
        {
            log::info(format_args!(
                "{}: on validation, {failed}; looking for the matrices at fault",
                self.id()
            ));
            manifest = self.repair(&exporting)?;
        }
        if let Some(promise) = self.promise() {
            let abstention = self.find_threshold(context, &exporting.bundle, promise)?;
            log::info(format_args!("{}: {abstention}", self.id()));
            manifest.head.set_abstain(Some(abstention.score));
            atomic::write_json(&exporting.bundle.join(Manifest::FILE), &manifest)?;
            atomic::write_json(&job.folder.join(ABSTENTION), &abstention)?;
        }
        let size = store::mib(store::size(&exporting.bundle.join(&manifest.model_file)));
        log::info(format_args!("{}: {}, {size:.2} MiB", self.id(), manifest.model_file));
        let fallbacks = export::fallbacks(&exporting.model.architecture, self.name.export);
        if !fallbacks.is_empty() {
            let listed: Vec<String> =
                fallbacks.iter().map(|(name, kind)| format!("{name} ({kind})")).collect();
            log::info(format_args!(
                "{}: the blocks do not divide the width of {}",
                self.id(),
                listed.join(", ")
            ));
        }
        Ok(())
    }
}
