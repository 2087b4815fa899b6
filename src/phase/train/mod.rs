//! `train`: cut the base to the chosen layers and tokens, train it, and save it as Transformers would.

mod finish;
mod head;
mod layers;
mod search;
mod start;

use anyhow::{Context as _, Result};
use burn::tensor::Device;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Context, Inputs, Job, Phase, Step, StepId, pins, prepare};
use crate::data;
use crate::export::Origin;
use crate::log;
use crate::model::location::Location;
use crate::model::{Model, Transformer};
use crate::recipe::{DeviceChoice, Head, Layers, ModelSettings};
use crate::store::{Digest, atomic};
use crate::task::metrics::Gold;
use crate::task::{Spec, Task, Tokenizer};
use crate::train::{Settings, Teacher, Trained, Training, device};
use start::Start;

pub const MODEL: &str = "model";
const SPEC: &str = "model/task.json";
pub const ORIGIN: &str = "origin.json";
pub const REPORT: &str = "report.json";
pub const HISTORY: &str = "history.json";

pub struct Train<'a> {
    pub name: &'a str,
    pub model: &'a ModelSettings,
}

#[derive(Serialize, Deserialize)]
struct Report {
    device: String,
    precision: String,
    settings: Value,
    teacher: Option<String>,
    parameters: usize,
    vocabulary: usize,
    rows_used: usize,
    rows_set_aside: usize,
    /// Rows of which only the first `max_length` tokens were read.
    rows_cut: usize,
    unlabelled_used: usize,
    steps: usize,
    validation_scores: Vec<f64>,
    best_epoch: Option<usize>,
    /// The saved model's score.
    validation: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    search: Vec<search::Candidate>,
}

/// A finished `train` step's model, and its task with the recipe's `abstain`.
pub fn load(context: &Context, name: &str) -> Result<(Model, Task)> {
    let (step, abstain) = (Phase::Train.of(name), context.recipe.models[name].abstain);
    let model = Model::load(&context.path(&step, MODEL))?;
    let task = Task::new(Spec { abstain, ..context.read(&step, SPEC)? }, Tokenizer::new(&model.vocab)?)?;
    Ok((model, task))
}

impl Train<'_> {
    fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.model.task)
    }

    fn location(&self, context: &Context) -> Result<Option<Location>> {
        match &self.model.parent {
            Some(parent) => Ok(Some(Location::Folder(context.path(&Phase::Train.of(parent), MODEL)))),
            None => pins::locate(context, self.name),
        }
    }

    /// For a count, the first layers: those that are kept if nothing is trained.
    fn named_layers(&self, context: &Context, depth: usize) -> Result<Vec<usize>> {
        let fits = match &self.model.layers {
            None | Some(Layers::Search(_)) => Some((0..depth).collect()),
            Some(Layers::Count(count)) => (*count <= depth).then(|| (0..*count).collect()),
            Some(Layers::Chosen(layers)) => layers.iter().all(|layer| *layer < depth).then(|| layers.clone()),
        };
        let help = format!("give a count up to {depth}, or a list of numbers from 0 to {}", depth - 1);
        fits.ok_or_else(|| {
            self.fault(context, &["layers"], format!("the base has only {depth} layers"), help)
        })
    }

    fn origin(&self, context: &Context, location: &Location, layers: &[usize]) -> Result<Origin> {
        let Some(parent) = &self.model.parent else {
            let (base, base_revision) = identity(context, location)?;
            return Ok(Origin { base, base_revision, layers: layers.into() });
        };
        let origin: Origin = context.read(&Phase::Train.of(parent), ORIGIN)?;
        Ok(Origin { layers: layers.iter().map(|layer| origin.layers[*layer]).collect(), ..origin })
    }

    fn unlabelled(&self, context: &Context) -> Result<Vec<String>> {
        let Some(path) = &self.model.unlabelled else { return Ok(Vec::new()) };
        let columns = context.read::<prepare::Report>(&self.prepared(), prepare::REPORT)?.columns;
        data::Reading::default()
            .like(&columns)
            .unlabelled(&context.recipe.resolve(path))?
            .map(|row| row.text)
            .collect()
    }

    fn teacher(&self, context: &Context, device: &Device) -> Result<Option<Teacher>> {
        let Some(name) = &self.model.teacher else { return Ok(None) };
        let (model, task) = load(context, name)?;
        let model = Transformer::new(&model.architecture, model.weights, device);
        Ok(Some(Teacher { task, model, unlabelled: self.unlabelled(context)? }))
    }

    /// Returns how many texts are cut.
    fn warn_of_rows(&self, Start { task, rows, set_aside, .. }: &Start) -> usize {
        let warn = |what: String| log::warn(format_args!("train {}: {what}", self.name));
        if let Some(first) = set_aside.first() {
            let lines = data::lines(set_aside.iter().map(|row| &row.line));
            warn(format!(
                "{} rows set aside, on {lines}; the first because {}",
                set_aside.len(),
                first.reason
            ));
        }
        let cut = rows
            .iter()
            .filter(|row| task.readable(&row.text).is_ok_and(|head| head.len() < row.text.len()))
            .count();
        if cut > 0 {
            warn(format!("{cut} texts are cut to max_length, {} tokens", task.spec.max_length));
        }
        cut
    }

    fn train(&self, context: &Context, job: &Job) -> Result<()> {
        let (name, given, start) = (self.name, &self.model.train, self.start(context)?);
        let (rows_cut, device) = (self.warn_of_rows(&start), device::choose(given.device, given.precision)?);
        let validation = context.read::<Gold>(&self.prepared(), prepare::VALIDATION)?.rows;
        let training = |layers: &[usize]| {
            let (mut architecture, layers, start) =
                (start.base.shape(layers, &start.output), layers.to_vec(), &start);
            if self.model.halved {
                // Quantized blocks hold 32 values of a row.
                architecture.intermediate_size = (architecture.intermediate_size / 2)
                    .next_multiple_of(32)
                    .min(architecture.intermediate_size);
            }
            Training {
                name,
                task: &start.task,
                train: &start.rows,
                validation: &validation,
                settings: Settings::new(given, &architecture, &start.task.spec, start.rows.len()),
                device: &device,
                architecture,
                opened: start.opened.clone(),
                start: Box::new(move |shape| start.weights(shape, &layers)),
            }
        };
        let depth = start.base.architecture.layers.len();
        let mut layers = self.named_layers(context, depth)?;
        if start.trains && layers.len() < depth && matches!(self.model.layers, Some(Layers::Count(_))) {
            layers = layers::choose(name, &start, layers.len(), |layers| training(layers).trial())?;
        }
        let (training, origin) = (training(&layers), self.origin(context, &start.base.location, &layers)?);
        let (architecture, settings) = (training.architecture.clone(), training.settings.clone());
        let (parameters, vocabulary, head) =
            (architecture.parameters(), start.task.tokenizer.size(), start.task.spec.head);
        log::info(format_args!(
            "train {name}: {} rows, head {head}, layers {:?}, {vocabulary} tokens, {:.1}M parameters, on {}",
            start.rows.len(),
            origin.layers,
            parameters as f64 / 1e6,
            device.name
        ));
        let Trained { weights, history, effort, unlabelled_used } =
            training.run(self.teacher(context, &device.device)?, job.checkpoint)?;

        let Start { base, mut task, rows, set_aside, trains, .. } = start;
        let mut model = Model { architecture, weights, vocab: base.vocab };
        let mut score = history.scores.iter().copied().reduce(f64::max);
        if head == Head::Label || !trains {
            score = Some(self.finish(&mut task, &mut model, &validation, &device.device)?);
        }
        model.save(&job.folder.join(MODEL), task.spec.max_answer)?;
        atomic::write_json(&job.folder.join(SPEC), &task.spec)?;
        atomic::write_json(&job.folder.join(ORIGIN), &origin)?;
        let mut details = json!(history);
        details["set_aside"] = json!(set_aside);
        atomic::write_json(&job.folder.join(HISTORY), &details)?;
        let report = Report {
            device: device.name,
            precision: effort.precision(),
            settings: json!(Settings { micro_batch: effort.pass_tokens, ..settings }),
            teacher: self.model.teacher.clone(),
            parameters,
            vocabulary,
            rows_used: rows.len(),
            rows_set_aside: set_aside.len(),
            rows_cut,
            unlabelled_used,
            steps: history.losses.len(),
            best_epoch: history.best_epoch(),
            validation_scores: history.scores,
            validation: score.unwrap_or_default(),
            search: Vec::new(),
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}

/// A base's name, and what its content is known by.
fn identity(context: &Context, location: &Location) -> Result<(String, String)> {
    Ok(match location {
        Location::Hub { id, commit } => (id.clone(), commit.clone()),
        Location::Folder(folder) => {
            let digests = location
                .files()?
                .iter()
                .map(|file| context.digests.of_file(file))
                .collect::<Result<Vec<_>>>()?;
            (
                folder.file_name().unwrap_or_default().to_string_lossy().into(),
                Digest::of_json(&digests).to_string(),
            )
        }
    })
}

impl Step for Train<'_> {
    fn id(&self) -> StepId {
        Phase::Train.of(self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        [self.prepared()]
            .into_iter()
            .chain(self.model.teacher.iter().map(|teacher| Phase::Train.of(teacher)))
            .collect()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let (model, base) =
            (self.model, self.location(context)?.map(|location| identity(context, &location)).transpose()?);
        let unlabelled = model.unlabelled.as_ref().map(|path| {
            let unreadable = |error| {
                self.fault(
                    context,
                    &["unlabelled"],
                    format!("{error:#}"),
                    "paths are taken from the recipe's own folder",
                )
            };
            context.digests.of_file(&context.recipe.resolve(path)).map_err(unreadable)
        });
        let inputs = Inputs::new(2)
            .with("the training rows", context.digest(&self.prepared(), prepare::TRAIN))
            .with("the validation rows", context.digest(&self.prepared(), prepare::VALIDATION))
            .with("base", base.map(|(_, revision)| revision))
            .with("layers", &model.layers)
            .with("halved", model.halved.then_some(true))
            .with("head", model.head)
            .with("labels", &model.labels)
            .with("formats", &model.formats)
            .with("vocabulary", model.vocabulary)
            .with("vocabulary_budget", model.vocabulary_budget)
            .with("max_length", model.max_length)
            .with(
                "the teacher",
                model.teacher.as_ref().map(|teacher| context.digest(&Phase::Train.of(teacher), MODEL)),
            )
            .with("the unlabelled texts", unlabelled.transpose()?)
            .with("train", &model.train);
        Ok(if model.searches() { self.search_inputs(context, inputs) } else { inputs })
    }

    fn check(&self, context: &Context) -> Result<()> {
        let given = &self.model.train;
        if given.device == DeviceChoice::Gpu && !context.remote {
            device::choose(given.device, given.precision)
                .with_context(|| context.recipe.source.place(&["models", self.name, "train", "device"]))?;
        }
        let start = self.start(context)?;
        let layers = self.named_layers(context, start.base.architecture.layers.len())?;
        let shape = start.base.shape(&layers, &start.output);
        start.base.weights(&shape, &layers, shape.slots())?;
        self.unlabelled(context).map(drop)
    }

    fn start_over(&self, context: &Context) -> Result<()> {
        self.discard_candidates(context)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        if self.model.searches() { self.search(context, job) } else { self.train(context, job) }
    }
}
