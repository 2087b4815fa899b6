//! `train`: cut the base to the chosen layers and tokens, fine-tune it, and save it as Transformers would.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkit_data::ReadOptions;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::Origin;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::row::{Row, lines};
use toolkit_runtime::score::metrics::Gold;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::pieces;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_store::location::Location;
use toolkit_store::{atomic, checkpoint, log};
use toolkit_train::device::{self, TrainDevice};
use toolkit_train::fine_tune::Trained;
use toolkit_train::finish::Finish;
use toolkit_train::layers;
use toolkit_train::options::{BadSetting, DeviceChoice, ModelOptions, Precision};
use toolkit_train::settings::Settings;
use toolkit_train::start::Start;
use toolkit_train::teacher::Teacher;

use super::pins::{BaseName, DataName};
use super::prepare;
use crate::export::gguf;
use crate::pipeline::{Context, Demands, Finished, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Layers, Recipe, Source};

/// Covers `search` too.
const VERSION: u32 = 3;
pub const MODEL: &str = "model";
pub const HEAD: &str = "model/task.json";
pub const ORIGIN: &str = "origin.json";
pub const REPORT: &str = "report.json";
pub const HISTORY: &str = "history.json";

#[derive(Clone, Serialize)]
pub struct Train<'a> {
    /// Names the step's folder.
    #[serde(skip)]
    pub name: String,
    /// Hashed by its rows.
    #[serde(skip)]
    task: String,
    /// Hashed by its commit or its files.
    #[serde(skip)]
    base: BaseName,
    /// In a search, the model whose trained weights stand in for the base.
    pub parent: Option<String>,
    pub layers: Option<Layers>,
    #[serde(flatten)]
    pub options: ModelOptions,
    /// Hashed by its weights.
    #[serde(skip)]
    pub teacher: Option<String>,
    /// Hashed by its content.
    #[serde(skip)]
    pub unlabelled: Option<DataName>,
    /// Only refuses a base early, if llama.cpp cannot tokenize as it does.
    #[serde(skip)]
    exports_gguf: bool,
    /// Only for messages: the recipe's text, and the name of the model's table in it.
    #[serde(skip)]
    written: (&'a Source, &'a str),
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub device: String,
    precision: Precision,
    settings: Value,
    teacher: Option<String>,
    pub parameters: usize,
    pub vocabulary: usize,
    rows_used: usize,
    rows_set_aside: usize,
    /// Rows of which only the first `max_length` tokens were read.
    rows_cut: usize,
    unlabelled_used: usize,
    steps: usize,
    validation_scores: Vec<f64>,
    best_epoch: Option<usize>,
    /// The saved model's score.
    pub validation: f64,
}

/// A finished `train` step's model and its task.
pub fn load(context: &Context, name: &str, abstain: Option<f64>) -> Result<(Model, Task)> {
    let step = Phase::Train.of(name);
    let model = Model::load(&context.path(&step, MODEL))?;
    let mut head: Head = context.read(&step, HEAD)?;
    head.set_abstain(abstain);
    let task = Task::new(head, Tokenizer::new(&model.vocab)?)?;
    Ok((model, task))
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
            options: ModelOptions {
                head: model.head,
                labels: model.labels.clone(),
                formats: model.formats.clone(),
                vocabulary: model.vocabulary,
                vocabulary_budget: model.vocabulary_budget,
                max_length: model.max_length,
                halved: false,
                train: model.train.clone(),
            },
            teacher: model.teacher.clone(),
            unlabelled: model
                .unlabelled
                .as_ref()
                .map(|path| DataName::new(recipe, path, &["models", name, "unlabelled"])),
            exports_gguf: model.exports.iter().any(|export| Runtime::of(*export) == Runtime::Llama),
            written: (&recipe.source, name),
        }
    }

    fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.task)
    }

    /// An error at one of the model's keys in the recipe.
    fn fault(&self, keys: &[&str], message: impl AsRef<str>, help: impl Into<String>) -> anyhow::Error {
        let (source, table) = self.written;
        source.error(&[&["models", table], keys].concat(), message, help)
    }

    fn location(&self, context: &Context) -> Result<Option<Location>> {
        match &self.parent {
            Some(parent) => Ok(Some(Location::Folder(context.path(&Phase::Train.of(parent), MODEL)))),
            None => self.base.locate(context),
        }
    }

    fn start(&self, context: &Context) -> Result<Start> {
        let location = self.location(context)?.context("the base is not pinned")?;
        let rows: Vec<Row> = context.read(&self.prepared(), prepare::TRAIN)?;
        let parent: Option<Head> = match &self.parent {
            Some(parent) => Some(context.read(&Phase::Train.of(parent), HEAD)?),
            None => None,
        };
        let start = Start::new(&location, rows, &self.options, parent.as_ref()).map_err(|error| {
            let Some(BadSetting { keys, message, help }) = error.downcast_ref() else { return error };
            self.fault(&keys.iter().map(String::as_str).collect::<Vec<_>>(), message, help)
        })?;
        if self.exports_gguf {
            gguf::tokenizer::keys(&start.base.vocab, start.output.generates()).with_context(|| location)?;
        }
        Ok(start)
    }

    /// For a count, the first layers: those that are kept if nothing is trained.
    fn named_layers(&self, depth: usize) -> Result<Vec<usize>> {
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
        let trial = |layers: &[usize]| start.training(&self.name, layers, validation, device).trial();
        layers::choose(&self.name, start, device, named.len(), trial)
    }

    fn origin(&self, context: &Context, location: &Location, layers: &[usize]) -> Result<Origin> {
        let Some(parent) = &self.parent else {
            let (base, base_revision) = identity(context, location)?;
            return Ok(Origin { base, base_revision, layers: layers.into() });
        };
        let origin: Origin = context.read(&Phase::Train.of(parent), ORIGIN)?;
        Ok(Origin { layers: layers.iter().map(|layer| origin.layers[*layer]).collect(), ..origin })
    }

    fn unlabelled_texts(&self, context: &Context) -> Result<Vec<String>> {
        let Some(file) = &self.unlabelled else { return Ok(Vec::new()) };
        let columns = context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.columns;
        ReadOptions::default().like(&columns).texts(&file.path(context)?)
    }

    fn load_teacher(&self, context: &Context, device: &TrainDevice) -> Result<Option<Teacher>> {
        let Some(name) = &self.teacher else { return Ok(None) };
        let (model, task) = load(context, name, None)?;
        let model = device.load(&model.architecture, model.weights);
        Ok(Some(Teacher { task, model, unlabelled: self.unlabelled_texts(context)? }))
    }

    /// Returns how many texts are cut.
    fn warn_of_rows(&self, start: &Start) -> usize {
        let Start { task, rows, set_aside, .. } = start;
        let name = &self.name;
        if let Some(first) = set_aside.first() {
            let count = set_aside.len();
            let lines = lines(set_aside.iter().map(|row| &row.line));
            let reason = &first.reason;
            log::warn(format_args!(
                "train {name}: {count} rows set aside, on {lines}; the first because {reason}"
            ));
        }
        let is_cut = |row: &&Row| task.readable(&row.text).is_ok_and(|read| pieces::is_cut(&read, &row.text));
        let cut = rows.iter().filter(is_cut).count();
        if cut > 0 {
            let tokens = task.head.lengths().max_length;
            log::warn(format_args!("train {name}: {cut} texts are cut to max_length, {tokens} tokens"));
        }
        cut
    }
}

/// A base's name, and what its content is known by.
fn identity(context: &Context, location: &Location) -> Result<(String, String)> {
    match location {
        Location::Hub { id, commit } => Ok((id.clone(), commit.clone())),
        Location::Folder(folder) => {
            let files = location.files()?;
            let digests: Vec<Digest> =
                files.iter().map(|file| context.digests.of_file(file)).collect::<Result<_>>()?;
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            Ok((name.into(), Digest::of_json(&digests).to_string()))
        }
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
        let mut inputs = Inputs::new(VERSION, self)
            .with("the training rows", context.digest(&self.prepared(), prepare::TRAIN))
            .with("the validation rows", context.digest(&self.prepared(), prepare::VALIDATION));
        if let Some(parent) = &self.parent {
            let parent = Phase::Train.of(parent);
            inputs = inputs.with("base", [MODEL, ORIGIN].map(|file| context.digest(&parent, file)));
        } else if let Some(location) = self.base.locate(context)? {
            inputs = inputs.with("base", identity(context, &location)?.1);
        }
        if let Some(teacher) = &self.teacher {
            inputs = inputs.with("the teacher", context.digest(&Phase::Train.of(teacher), MODEL));
        }
        if let Some(file) = &self.unlabelled {
            let columns = context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.columns;
            inputs =
                inputs.with("the unlabelled texts", file.digest(context)?).with("their columns", columns);
        }
        Ok(inputs)
    }

    fn check(&self, context: &Context) -> Result<()> {
        let given = &self.options.train;
        if given.device == DeviceChoice::Gpu && !context.remote {
            let (source, table) = self.written;
            device::choose(given.device, given.precision)
                .with_context(|| source.place(&["models", table, "train", "device"]))?;
        }
        let start = self.start(context)?;
        start.check_weights(&self.named_layers(start.base.architecture.layers.len())?)?;
        self.unlabelled_texts(context)?;
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let name = &self.name;
        let start = self.start(context)?;
        let rows_cut = self.warn_of_rows(&start);
        let device = device::choose(self.options.train.device, self.options.train.precision)?;
        let validation = context.read::<Gold>(&self.prepared(), prepare::VALIDATION)?.rows;
        let layers = self.choose_layers(&start, &validation, &device)?;
        let origin = self.origin(context, &start.base.location, &layers)?;

        let training = start.training(name, &layers, &validation, &device);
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
        let teacher = self.load_teacher(context, &device)?;
        let Trained { weights, history, limits, unlabelled_used } = training.run(teacher, job.checkpoint)?;

        let Start { options, base, mut task, rows, set_aside, has_parent, .. } = start;
        let mut model = Model { architecture, weights, vocab: base.vocab };
        let finish = Finish { name, options: &options, has_parent, validation: &validation, device: &device };
        let score = finish.run(&mut task, &mut model, history.scores.iter().copied().reduce(f64::max))?;

        checkpoint::save(&model, &job.folder.join(MODEL), task.head.lengths().max_answer)?;
        atomic::write_json(&job.folder.join(HEAD), &task.head)?;
        atomic::write_json(&job.folder.join(ORIGIN), &origin)?;
        let mut details = json!(history);
        details["set_aside"] = json!(set_aside);
        atomic::write_json(&job.folder.join(HISTORY), &details)?;
        let report = Report {
            device: device.name,
            precision: limits.precision,
            settings: json!(Settings { micro_batch: limits.pass_tokens, ..settings }),
            teacher: self.teacher.clone(),
            parameters,
            vocabulary,
            rows_used: rows.len(),
            rows_set_aside: set_aside.len(),
            rows_cut,
            unlabelled_used,
            steps: history.losses.len(),
            best_epoch: history.best_epoch(),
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
