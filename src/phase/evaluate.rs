//! `evaluate`: the trained model's scores, in f32 on the training device. Each export is held against its predictions.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use toolkit_runtime::choices::{Decoding, PromptFormat};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::error::{bad_input, contain_panic};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::{self, Gold, Metrics};
use toolkit_runtime::task::Task;
use toolkit_store::{atomic, log};
use toolkit_train::device::{self, TrainDevice};
use toolkit_train::options::{DeviceChoice, Vocabulary};

use super::prepare::{self, HeldOut};
use super::{base, train};
use crate::measure::{Trimming, rows_needed};
use crate::pipeline::{Context, Demands, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Abstain, Recipe};
use crate::{measure, table};

pub const VERSION: u32 = 5;
pub const TRIMMING: &str = "trimming.json";
/// Rows between two updates of the progress bar.
const CHUNK: usize = 256;

#[derive(Clone, Serialize)]
pub struct Evaluate {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: String,
    /// Hashed by its rows.
    #[serde(skip)]
    task: String,
    pub judged_on: HeldOut,
    decoding: Decoding,
    pub abstain: Option<Abstain>,
    pub measures_trimming: bool,
    /// Devices differ only in rounding, and the trained model's digest covers the choice.
    #[serde(skip)]
    device: DeviceChoice,
    /// Only for a message.
    #[serde(skip)]
    abstain_place: String,
}

/// What the names of a set's prediction files start with.
pub fn answers_prefix(set: HeldOut) -> String {
    format!("answers/{}", set.name())
}

/// Holds a prediction for each row of a set.
pub fn answers_file(set: HeldOut, variant: Option<(PromptFormat, Decoding)>) -> String {
    match variant {
        Some((format, decoding)) => format!("{}.{format}.{decoding}.json", answers_prefix(set)),
        None => format!("{}.json", answers_prefix(set)),
    }
}

/// The rows that are not wholly right, the most confident first: those are the likeliest to be labelled wrongly.
pub fn wrong_lines(gold: &Gold, predictions: &[Prediction]) -> String {
    let counted = gold.rows.iter().zip(predictions).zip(metrics::counts(&gold.rows, predictions));
    let mut wrong: Vec<_> =
        counted.filter(|(_, counts)| counts.fp + counts.fn_ > 0).map(|(pair, _)| pair).collect();
    wrong.sort_by(|(_, a), (_, b)| b.confidence.unwrap_or(0.0).total_cmp(&a.confidence.unwrap_or(0.0)));
    let mut lines = String::new();
    for (row, prediction) in wrong {
        let line = json!({
            "line": row.line,
            "text": row.shown_text(),
            "expected": row.answer.to_json(&row.text),
            "given": prediction.to_json(&row.text),
            "confidence": prediction.confidence,
        });
        lines += &format!("{line}\n");
    }
    lines
}

impl Evaluate {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let model = &recipe.models[name];
        Self {
            name: name.into(),
            task: model.task.clone(),
            judged_on: HeldOut::judged(&recipe.tasks[&model.task]),
            decoding: model.decoding,
            abstain: model.abstain,
            measures_trimming: model.train.epochs != Some(0) && model.vocabulary != Some(Vocabulary::Full)
                || model.vocabulary == Some(Vocabulary::Trim),
            device: model.train.device,
            abstain_place: recipe.source.place(&["models", name, "abstain"]),
        }
    }

    fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.task)
    }

    /// `None` for a job that was given no GPU, as on Slurm by default. A software adapter stands in only for itself.
    fn gpu(&self, context: &Context) -> Result<Option<TrainDevice>> {
        let trained: train::Report = context.read(&Phase::Train.of(&self.name), train::REPORT)?;
        Ok(TrainDevice::gpu(self.device)?.filter(|gpu| gpu.name == trained.device || device::gpu_count() > 0))
    }

    fn score(&self, context: &Context, job: &Job, device: &TrainDevice) -> Result<()> {
        let (model, mut task) = train::load(context, &self.name, self.abstain)?;
        if self.abstain.and_then(Abstain::novelty).is_some() && task.novelty.is_none() {
            let message =
                format!("{}: a checkpoint that is taken as it is has no novelty", self.abstain_place);
            return Err(bad_input(message, "abstain by `score`, or train it on the task's rows"));
        }
        let mut engine = device.load(&model.architecture, model.weights).engine();
        let prepared: prepare::Report = context.read(&self.prepared(), prepare::REPORT)?;
        task.types = prepared.columns.types;
        let trained: train::Report = context.read(&Phase::Train.of(&self.name), train::REPORT)?;
        let mut judged = None;
        let mut scores = BTreeMap::new();
        let mut tables = String::new();
        for set in self.sets() {
            let mut gold: Gold = context.read(&self.prepared(), set.file())?;
            let is_trained_on =
                set == HeldOut::Validation && (trained.trained_on_validation || prepared.validates_on_names);
            if is_trained_on {
                gold.overlap = gold.rows.len();
            }
            for (number, options) in task.head.variants(self.decoding).into_iter().enumerate() {
                let variant = task.head.variant(options);
                let title = measure::title(set.name(), variant);
                let label = format!("{}: {title}", self.id());
                let predictions = predict(&task, engine.as_mut(), &gold.rows, options, &label)?;
                let metrics = gold.score(&predictions);
                if !is_trained_on {
                    log::info(format_args!("{label}: {metrics}"));
                }
                tables += &format!("{title}: {metrics}\n\n{}\n", table::render(&metrics.per_label_rows()));
                atomic::write(
                    &job.folder.join(answers_file(set, variant)),
                    serde_json::to_vec(&predictions)?,
                )?;
                if number == 0 {
                    let file = format!("wrong.{}.jsonl", set.name());
                    atomic::write(&job.folder.join(file), wrong_lines(&gold, &predictions))?;
                    if set == self.judged_on {
                        self.tell_of(&metrics, &task, &trained);
                        judged = Some((gold.rows.clone(), predictions, options));
                    }
                }
                scores.insert(title, metrics);
            }
        }
        drop(engine);
        if let Some((rows, predictions, options)) = judged.filter(|_| self.measures_trimming) {
            let step = Phase::Train.of(&self.name);
            match base::pretrained(context, &context.read(&step, train::ORIGIN)?) {
                Ok(pretrained) => {
                    let model = Model::load(&context.path(&step, train::MODEL))?;
                    let trimming = Trimming::measure(
                        (model, &task),
                        &pretrained,
                        (&rows, &predictions),
                        options,
                        device,
                    )?;
                    self.tell_of_trimming(&trimming);
                    atomic::write_json(&job.folder.join(TRIMMING), &trimming)?;
                }
                Err(error) => {
                    log::warn(format_args!("{}: what trimming costs is not measured: {error:#}", self.id()))
                }
            }
        }
        atomic::write(&job.folder.join("metrics.txt"), tables)?;
        atomic::write_json(&job.folder.join("metrics.json"), &scores)
    }

    /// The judged set's slices, and what to try if the baseline is as good.
    fn tell_of(&self, metrics: &Metrics, task: &Task, trained: &train::Report) {
        for line in table::render(&metrics.slice_rows()).lines() {
            log::info(format_args!("{}: {line}", self.id()));
        }
        if !metrics.trails_baseline() {
            return;
        }
        let mut ideas = vec!["more `minutes` or `epochs`"];
        if trained.rows_cut > 0 {
            ideas.push("a larger `max_length`, or `clean`, since texts are cut");
        }
        if task.head.generates() {
            ideas.push("an encoder as the `base`");
        }
        if metrics.coverage < 1.0 {
            ideas.push("a looser `abstain`, since a row without a label counts as wrong");
        }
        ideas.extend(["a larger `base`, or one that knows the texts' language", "more rows"]);
        log::warn(format_args!(
            "{}: it does not beat the baseline, a linear model on n-grams. Try {}",
            self.id(),
            ideas.join("; ")
        ));
    }

    fn tell_of_trimming(&self, trimming: &Trimming) {
        if trimming.is_costly() {
            let remedy =
                "name the texts' `languages`, raise `vocabulary_budget`, or set vocabulary = \"full\"";
            log::warn(format_args!("{}: {trimming}; {remedy}", self.id()));
        } else {
            log::info(format_args!("{}: {trimming}", self.id()));
        }
    }

    fn sets(&self) -> Vec<HeldOut> {
        let mut sets = vec![HeldOut::Validation, self.judged_on];
        sets.dedup();
        sets
    }
}

fn predict(
    task: &Task,
    engine: &mut dyn Engine,
    rows: &[Row],
    options: DecodeOptions,
    label: &str,
) -> Result<Vec<Prediction>> {
    let bar = log::bar(label, rows.len());
    let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
    let mut predictions = Vec::new();
    for texts in texts.chunks(CHUNK) {
        predictions.extend(task.predict(engine, texts, options)?.into_iter().map(Prediction::without_times));
        bar.inc(texts.len() as u64);
    }
    Ok(predictions)
}

impl Step for Evaluate {
    fn id(&self) -> StepId {
        Phase::Evaluate.of(&self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![self.prepared(), Phase::Train.of(&self.name)]
    }

    fn demands(&self) -> Demands {
        Demands { shares_threads: true, ..Demands::default() }
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let mut inputs = Inputs::new(VERSION, self)
            .with("the trained model", context.digest(&Phase::Train.of(&self.name), train::MODEL));
        let types = context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.columns.types;
        if !types.fields.is_empty() {
            inputs = inputs.with("the types", types);
        }
        for set in self.sets() {
            inputs = inputs
                .with(&format!("the {} rows", set.name()), context.digest(&self.prepared(), set.file()));
        }
        Ok(inputs)
    }

    /// `train` does not read `abstain`, so it can be fresh when that is new.
    fn check(&self, context: &Context) -> Result<()> {
        let prepared: prepare::Report = context.read(&self.prepared(), prepare::REPORT)?;
        if self.abstain.is_some() && !prepared.one_label && prepared.columns.kind == Kind::Classify {
            let message = format!("{}: a task with several labels a row cannot abstain", self.abstain_place);
            return Err(bad_input(message, "remove it"));
        }
        if let Some(promise) = self.abstain.and_then(Abstain::promise).filter(|_| prepared.one_label)
            && let Some(needed) = rows_needed(promise, 0.0).filter(|needed| *needed > prepared.threshold_rows)
        {
            let message = format!(
                "{}: an accuracy of {} with a confidence of {} needs at least {needed} answered rows without a mistake, \
                 and {} validation rows can be kept for it",
                self.abstain_place, promise.accuracy, promise.confidence, prepared.threshold_rows
            );
            let help = format!(
                "name a `validation` file of {} rows, or better several times that; or abstain by `score`",
                (4 * needed).div_ceil(3)
            );
            return Err(bad_input(message, help));
        }
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let on_gpu = || {
            let Some(gpu) = self.gpu(context)? else { return Ok(false) };
            log::info(format_args!("{}: on {}", self.id(), gpu.name));
            self.score(context, job, &gpu).map(|()| true)
        };
        match contain_panic(on_gpu) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) => {
                log::warn(format_args!("{}: on the CPU, because {:#}", self.id(), device::classify(error)))
            }
        }
        self.score(context, job, &TrainDevice::cpu())
    }
}
