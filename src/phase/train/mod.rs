//! `train`: cut the base to the chosen layers and tokens, fine-tune it, and save it as Transformers would.

mod files;
mod messages;
mod report;
mod unlabelled;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde_json::json;
use toolkit_runtime::choices::Export;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::head::interface::Reading;
use toolkit_runtime::manifest::Origin;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::location::Location;
use toolkit_store::{atomic, log};
use toolkit_train::budget::{Forecast, Rows};
use toolkit_train::device::{self, TrainDevice};
use toolkit_train::few_shot::Hints;
use toolkit_train::fine_tune::Trained;
use toolkit_train::finish::{Calibration, Finish};
use toolkit_train::layers;
use toolkit_train::options::{BadSetting, DeviceChoice, ModelOptions};
use toolkit_train::settings::Settings;
use toolkit_train::start::Start;
use toolkit_train::student::shape::Shape;
use toolkit_train::teacher::{Questions, Teacher, TeacherAnswers};
use toolkit_train::training::Clock;

pub use self::files::{ANSWERS, HISTORY, MODEL, ORIGIN, REPORT, load, save};
use self::files::{CANNOT_ABSTAIN, HEAD, can_abstain};
pub use self::report::Report;
use self::unlabelled::UnlabelledFiles;
use super::base::{BaseName, Located};
use super::budget::{Allowance, Budget};
use super::prepare;
use crate::export::gguf;
use crate::pipeline::{Context, Demands, Finished, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Layers, Recipe, Source};

/// Covers `search` too.
const VERSION: u32 = 7;

#[derive(Clone, Serialize)]
pub struct Train<'a> {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: String,
    /// Hashed by its rows.
    #[serde(skip)]
    pub(super) task: String,
    /// Hashed by its commit or its files.
    #[serde(skip)]
    pub base: BaseName,
    /// In a search, the model whose trained weights stand in for the base.
    pub parent: Option<String>,
    pub layers: Option<Layers>,
    /// Whether a search compares it with others on validation, which then has to stay held out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_candidate: bool,
    #[serde(flatten)]
    pub options: ModelOptions,
    /// Hashed by its weights.
    #[serde(skip)]
    pub teacher: Option<String>,
    /// In a search, the step that has asked the teacher. Hashed by what it holds.
    #[serde(skip)]
    pub answers: Option<String>,
    /// Hashed by their content.
    #[serde(skip)]
    pub unlabelled: UnlabelledFiles,
    /// Only refuse a base early, if llama.cpp cannot run it or tokenize as it does.
    #[serde(skip)]
    pub(super) exports: &'a [Export],
    /// Only to refuse it early for a generator of fields.
    #[serde(skip)]
    pub(super) abstains: bool,
    /// Only for messages: the recipe's text, and the name of the model's table in it.
    #[serde(skip)]
    pub(super) written: (&'a Source, &'a str),
}

impl<'a> Train<'a> {
    pub fn new(recipe: &'a Recipe, name: &'a str) -> Self {
        let model = &recipe.models[name];
        Self {
            name: name.into(),
            task: model.task.clone(),
            base: BaseName::new(recipe, name),
            parent: None,
            layers: model.layers.clone(),
            is_candidate: false,
            options: ModelOptions {
                head: model.head,
                pooling: model.pooling,
                for_transformers: model.exports.contains(&Export::Safetensors),
                labels: model.labels.clone(),
                types: recipe.tasks[&model.task].types.clone(),
                formats: model.formats.clone(),
                vocabulary: model.vocabulary,
                vocabulary_budget: model.vocabulary_budget,
                languages: model.languages.clone(),
                reading: Reading {
                    max_length: model.max_length,
                    long_texts: model.long_texts,
                    clean: model.clean.clone(),
                },
                most_tokens: None,
                student: None,
                train: model.train.clone(),
            },
            teacher: model.teacher.clone(),
            answers: None,
            unlabelled: UnlabelledFiles::new(recipe, name),
            exports: &model.exports,
            abstains: model.abstain.is_some(),
            written: (&recipe.source, name),
        }
    }

    pub fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.task)
    }

    /// An error at one of the model's keys in the recipe.
    fn fault(&self, keys: &[&str], message: impl AsRef<str>, help: impl Into<String>) -> anyhow::Error {
        let (source, table) = self.written;
        source.error(&[&["models", table], keys].concat(), message, help)
    }

    pub fn locate(&self, context: &Context) -> Result<Located> {
        match &self.parent {
            Some(parent) => {
                Ok(Located::Checkpoint(Location::Folder(context.path(&Phase::Train.of(parent), MODEL))))
            }
            None => self.base.locate(context)?.context("the base is not pinned"),
        }
    }

    fn start(&self, context: &Context, located: &Located) -> Result<Start> {
        let rows: Vec<Row> = context.read(&self.prepared(), prepare::TRAIN)?;
        let (base, mut parent) = located.open(context, &rows)?;
        if let Some(name) = &self.parent {
            parent = Some(context.read(&Phase::Train.of(name), HEAD)?);
        }
        let hints = Hints {
            descriptions: context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.descriptions,
            unlabelled: self.unlabelled.texts(context)?,
            has_teacher: self.teacher.is_some() || self.options.student.is_some(),
        };
        let start = Start::new(base, rows, hints, &self.options, parent.as_ref()).map_err(|error| {
            let Some(BadSetting { keys, message, help }) = error.downcast_ref() else { return error };
            self.fault(&keys.iter().map(String::as_str).collect::<Vec<_>>(), message, help)
        })?;
        let family = start.base.architecture.family;
        if self.exports.contains(&Export::GgufQ4) && !family.runs_in_llama {
            let message =
                format!("only llama.cpp runs gguf-q4_k_m, and it does not know {}", family.model_type);
            return Err(self.fault(&["exports"], message, "choose gguf-q4_0 or onnx-int4"));
        }
        if self.exports.iter().any(|export| export.is_gguf()) {
            gguf::tokenizer::keys(&start.base.vocab, start.output.generates())
                .with_context(|| start.base.name.clone())?;
        }
        Ok(start)
    }

    /// The rows, the head and the vocabulary that training would start from.
    pub fn outline(&self, context: &Context) -> Result<Start> {
        self.start(context, &self.locate(context)?)
    }

    /// For a count, the first layers: those that are kept if nothing is trained.
    pub fn named_layers(&self, depth: usize) -> Result<Vec<usize>> {
        match &self.layers {
            None | Some(Layers::Search(_)) => Ok((0..depth).collect()),
            Some(Layers::Count(count)) if *count <= depth => Ok((0..*count).collect()),
            Some(Layers::Chosen(layers)) if layers.iter().all(|layer| *layer < depth) => Ok(layers.clone()),
            Some(_) => {
                let help =
                    format!("give a count up to {depth}, or a list of numbers from 0 to {}", depth - 1);
                Err(self.fault(&["layers"], format!("the base has only {depth} layers"), help))
            }
        }
    }

    fn choose_layers(&self, start: &Start, validation: &[Row], device: &TrainDevice) -> Result<Vec<usize>> {
        let depth = start.base.architecture.layers.len();
        let named = self.named_layers(depth)?;
        let is_count = matches!(self.layers, Some(Layers::Count(_)));
        if !is_count || !self.options.trains() || named.len() == depth {
            return Ok(named);
        }
        let trial = |layers: &[usize]| start.training(&self.name, layers, validation, device)?.trial();
        layers::choose(&self.name, start, device, named.len(), trial)
    }

    pub fn origin(&self, context: &Context, located: &Located, layers: &[usize]) -> Result<Origin> {
        let origin = match &self.parent {
            Some(parent) => context.read::<Origin>(&Phase::Train.of(parent), ORIGIN)?.cut(layers),
            None => located.origin(context, layers)?,
        };
        Ok(Origin { width: self.options.student.and_then(Shape::width).or(origin.width), ..origin })
    }

    pub fn forecast(
        &self,
        start: &Start,
        layers: &[usize],
        validation: usize,
        device: &TrainDevice,
    ) -> Result<Forecast> {
        let altered = if self.teacher.is_some() { start.altered_count().min(start.rows.len()) } else { 0 };
        let rows = Rows { trained: start.rows.len() + altered + start.taught, validation };
        Forecast::new(start, layers, self.layers.is_none() && !self.is_candidate, rows, device)
    }

    /// The validation rows that will be trained on. Those of them that do not fit the model are set aside.
    fn spare_rows(&self, context: &Context, start: &mut Start, validation: &[Row]) -> Result<Vec<Row>> {
        let prepared: prepare::Report = context.read(&self.prepared(), prepare::REPORT)?;
        let is_spare = prepared.spare_validation && !self.is_candidate && self.options.trains();
        Ok(if is_spare { start.fitting(validation.to_vec()) } else { Vec::new() })
    }

    /// With few rows, cross-validation settles what is trained on, and the spare rows join at once.
    fn study(
        &self,
        start: &mut Start,
        spare: &mut Vec<Row>,
        layers: &[usize],
        device: &TrainDevice,
    ) -> Result<()> {
        if start.few_shot.is_some() {
            start.rows.append(spare);
            start.study(layers, device)?;
        }
        // In a search, the smaller candidates have a teacher.
        let are_for_teacher = self.teacher.is_some() || (self.is_candidate && start.few_shot.is_none());
        let offers_texts = !self.unlabelled.files.is_empty() && !are_for_teacher && self.parent.is_none();
        messages::tell_of_few_rows(&self.name, start.few_shot.as_ref(), offers_texts);
        Ok(())
    }

    /// It answers no more altered copies than `epochs` can use.
    pub fn ask_teacher(
        &self,
        context: &Context,
        start: &Start,
        epochs: usize,
        device: &TrainDevice,
    ) -> Result<Option<TeacherAnswers>> {
        if let Some(step) = &self.answers {
            return context.read(&Phase::Train.of(step), ANSWERS);
        }
        let Some(name) = &self.teacher else { return Ok(None) };
        let (model, task) = load(context, name, None)?;
        let teacher = Teacher::new(model, task, device);
        let questions = Questions {
            rows: &start.rows,
            altered: start.altered_count().min(start.rows.len().saturating_mul(epochs)),
            unlabelled: &self.unlabelled.texts(context)?,
            seed: self.options.train.seed,
        };
        teacher.ask(&self.name, questions).map(Some)
    }
}

impl Step for Train<'_> {
    fn id(&self) -> StepId {
        Phase::Train.of(&self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        let mut needs = vec![self.prepared()];
        needs.extend(self.teacher.iter().chain(&self.parent).map(|model| Phase::Train.of(model)));
        needs
    }

    fn demands(&self) -> Demands {
        Demands { gpu: self.options.train.device != DeviceChoice::Cpu, alone: false, shares_threads: true }
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let prepared: prepare::Report = context.read(&self.prepared(), prepare::REPORT)?;
        let mut inputs = Inputs::new(VERSION, self)
            .with("whether validation is trained on", prepared.spare_validation && !self.is_candidate)
            .with("the training rows", context.digest(&self.prepared(), prepare::TRAIN))
            .with("the validation rows", context.digest(&self.prepared(), prepare::VALIDATION));
        if let Some(parent) = &self.parent {
            let parent = Phase::Train.of(parent);
            inputs = inputs.with("base", [MODEL, ORIGIN].map(|file| context.digest(&parent, file)));
        } else if let Some(located) = self.base.locate(context)? {
            inputs = inputs.with("base", located.revision(context)?);
            if let Located::Checkpoint(folder @ Location::Folder(_)) = &located {
                inputs = inputs.with("the base's pooling", folder.pools_mean()?.then_some("mean"));
                inputs = inputs
                    .with("the base's tokenizer settings", Digest::of_json(&folder.tokenizer_settings()?));
            }
        }
        if let Some(teacher) = &self.teacher {
            inputs = inputs.with("the teacher", context.digest(&Phase::Train.of(teacher), MODEL));
        }
        if let Some(step) = &self.answers {
            inputs = inputs.with("the teacher's answers", context.digest(&Phase::Train.of(step), ANSWERS));
        }
        if !prepared.descriptions.is_empty() {
            inputs = inputs.with("the labels", prepared.descriptions);
        }
        self.unlabelled.add_inputs(inputs, context)
    }

    fn check(&self, context: &Context) -> Result<()> {
        let given = &self.options.train;
        if given.device == DeviceChoice::Gpu && !context.remote {
            let (source, table) = self.written;
            device::choose(given.device, given.precision)
                .with_context(|| source.place(&["models", table, "train", "device"]))?;
        }
        let start = log::quietly(|| self.outline(context))?;
        if self.abstains && !can_abstain(&start.task.head) {
            return Err(self.fault(&["abstain"], CANNOT_ABSTAIN, "set head = \"spans\", or remove it"));
        }
        start.check_weights(&self.named_layers(start.base.architecture.layers.len())?)?;
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let name = &self.name;
        let began = Instant::now();
        let given = &self.options.train;
        let located = self.locate(context)?;
        let mut start = self.start(context, &located)?;
        let device = device::choose(given.device, given.precision)?;
        let validation = context.read::<Gold>(&self.prepared(), prepare::VALIDATION)?.rows;
        let mut layers = self.choose_layers(&start, &validation, &device)?;
        let mut spare = self.spare_rows(context, &mut start, &validation)?;
        let joined_at_once = !spare.is_empty() && start.few_shot.is_some();
        self.study(&mut start, &mut spare, &layers, &device)?;
        let mut budget = None;
        if let Some(minutes) = given.minutes.filter(|_| self.options.trains()) {
            let allowance = Allowance { name, minutes, began, keeps_epochs: given.epochs.is_some() };
            let forecast = self.forecast(&start, &layers, validation.len(), &device)?;
            let plan = &budget.insert(allowance.plan(context.artifacts, job.key, &forecast)?).plan;
            layers.truncate(plan.layers.max(1));
            start.follow(plan)?;
        }
        let rows_cut = messages::warn_of_rows(name, &start);
        let origin = self.origin(context, &located, &layers)?;

        let mut training = start.training(name, &layers, &validation, &device)?;
        training.spare = &spare;
        let prepared: prepare::Report = context.read(&self.prepared(), prepare::REPORT)?;
        training.has_seen_validation = joined_at_once || prepared.validates_on_names;
        training.clock = budget.as_ref().map_or(Clock::Unlimited, Budget::clock);
        let chooses_epoch = training.chooses_epoch();
        let architecture = training.architecture.clone();
        let settings = training.settings.clone();
        let parameters = architecture.parameters();
        let vocabulary = start.task.tokenizer.size();
        log::info(format_args!(
            "train {name}: {} rows, head {}, layers {:?}, {vocabulary} tokens, {:.1}M parameters, on {}",
            start.rows.len(),
            start.task.head.kind(),
            origin.layers,
            parameters as f64 / 1e6,
            device.name
        ));
        let teacher = self.ask_teacher(context, &start, settings.epochs, &device)?;
        let Trained { weights, mut history, limits, unlabelled_used } =
            training.run(teacher, job.checkpoint)?;
        let budget = budget.map(|budget| budget.close(&history.cuts)).transpose()?;
        let trained_on_validation = history.scores.len() < history.epoch_ends.len();
        if chooses_epoch {
            // The first of two epochs ends at half of the learning rate, so the second always gains.
            if history.scores.len() > 2 || given.epochs.is_some() || budget.is_some() {
                messages::advise(name, &history, budget.is_some());
            }
        } else if self.options.trains() && start.few_shot.is_none() && !start.keeps_last_epoch {
            let count = validation.len();
            log::info(format_args!(
                "train {name}: {count} validation rows cannot choose an epoch, so the last is kept"
            ));
        }

        let Start { options, base, task, rows, set_aside, has_parent, few_shot, .. } = start;
        let learnt = few_shot.and_then(|few_shot| few_shot.learnt);
        let continued_from = base.is_staged().then_some(base.name);
        let mut model = Model { architecture, weights, vocab: base.vocab };
        let finish = Finish {
            name,
            options: &options,
            has_parent,
            train: &rows,
            validation: &validation,
            device: &device,
        };
        let settled = match learnt.as_ref().filter(|_| !chooses_epoch && !self.is_candidate) {
            Some(learnt) => learnt.calibrate(&task, &rows, &model, &device)?,
            None => history.calibration.take().filter(|_| trained_on_validation),
        };
        let calibration = match settled {
            Some(calibration) => calibration,
            None => finish.run(&task, &mut model)?,
        };
        let Calibration { head, score, mut novelty, .. } = calibration;
        for step in head.reading_steps() {
            log::info(format_args!("train {name}: {step}"));
        }

        let joined = if trained_on_validation { spare.as_slice() } else { &[] };
        if let Some(novelty) = &mut novelty {
            novelty.add(&*head, joined);
        }
        save(job.folder, &model, &head, novelty.as_ref())?;
        atomic::write_json(&job.folder.join(ORIGIN), &origin)?;
        let mut details = json!(history);
        details["set_aside"] = json!(set_aside);
        atomic::write_json(&job.folder.join(HISTORY), &details)?;
        let report = Report {
            device: device.name,
            precision: limits.precision,
            settings: json!(Settings { micro_batch: limits.pass_tokens, ..settings }),
            budget,
            continued_from,
            teacher: self.teacher.clone(),
            parameters,
            vocabulary,
            rows_used: learnt.as_ref().map_or(rows.len() + joined.len(), |learnt| learnt.labelled),
            rows_set_aside: set_aside.len(),
            trained_on_validation,
            rows_cut,
            unlabelled_used: learnt.as_ref().map_or(unlabelled_used, |learnt| learnt.pseudo_labelled),
            few_shot: learnt.map(|learnt| learnt.findings),
            steps: history.losses.len(),
            best_epoch: if chooses_epoch { history.best_epoch() } else { history.last_epoch() },
            validation_scores: history.scores,
            validation: score,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }

    fn announce(&self, finished: &Finished, took: Duration) {
        let seconds = took.as_secs_f64();
        let model = finished.folder.join(MODEL);
        log::info(format_args!("{}: done in {seconds:.0} s; the model is in {}", self.id(), model.display()));
    }
}
