//! `train`: cut the base to the chosen layers and tokens, train it, and save it as Transformers would.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Job, Phase, Step, StepId, pins, prepare};
use crate::data::{Row, SetAside};
use crate::error::bad_input;
use crate::export::{Origin, gguf};
use crate::log;
use crate::model::Model;
use crate::model::base::{Base, Location};
use crate::recipe::{DeviceChoice, Layers, ModelSettings, Vocabulary};
use crate::runtime::Runtime;
use crate::store::{Digest, atomic};
use crate::task::metrics::Gold;
use crate::task::{Prompt, Schema, Spec, Task, Tokenizer, answer_ids};
use crate::train::{History, Training, device};

pub const MODEL: &str = "model";
pub const SPEC: &str = "model/task.json";
pub const ORIGIN: &str = "origin.json";
pub const REPORT: &str = "report.json";
const HISTORY: &str = "history.json";

pub struct Train<'a> {
    pub name: &'a str,
    pub model: &'a ModelSettings,
}

#[derive(Serialize, Deserialize)]
struct Report {
    device: String,
    settings: serde_json::Value,
    parameters: usize,
    vocabulary: usize,
    rows_used: usize,
    rows_set_aside: usize,
    /// Rows of which only the first `max_length` tokens were read.
    rows_cut: usize,
    steps: usize,
    validation_scores: Vec<f64>,
    best_epoch: Option<usize>,
}

#[derive(Serialize)]
struct Details<'a> {
    #[serde(flatten)]
    history: &'a History,
    set_aside: &'a [SetAside],
}

/// All that comes before the first step.
struct Start {
    model: Model,
    origin: Origin,
    task: Task,
    rows: Vec<Row>,
    set_aside: Vec<SetAside>,
}

impl Train<'_> {
    fn prepared(&self) -> StepId {
        Phase::Prepare.of(&self.model.task)
    }

    fn layers(&self, context: &Context, depth: usize) -> Result<Vec<usize>> {
        let fits = match &self.model.layers {
            None => Some((0..depth).collect()),
            Some(Layers::First(count)) => (*count <= depth).then(|| (0..*count).collect()),
            Some(Layers::Chosen(layers)) => layers.iter().all(|layer| *layer < depth).then(|| layers.clone()),
        };
        let help = format!("give a count up to {depth}, or a list of numbers from 0 to {}", depth - 1);
        fits.ok_or_else(|| {
            context.recipe.source.error(
                &["models", self.name, "layers"],
                format!("the base has only {depth} layers"),
                help,
            )
        })
    }

    /// The ids of the training rows, in every format. No other split is read.
    fn tokens_in_use(&self, rows: &[Row], tokenizer: &Tokenizer) -> Result<BTreeSet<u32>> {
        let (schema, mut used) = (Schema::learn(rows), BTreeSet::new());
        let prompts: Vec<Prompt> = self.model.formats.iter().copied().map(Prompt::new).collect();
        for row in rows {
            for prompt in &prompts {
                used.extend(prompt.ids(tokenizer, tokenizer.head(&row.text, self.model.max_length)?)?);
            }
            used.extend(answer_ids(&schema, tokenizer, row)?);
        }
        Ok(used)
    }

    fn start(&self, context: &Context) -> Result<Start> {
        let location = pins::locate(context, self.name)?.context("the base is not pinned")?;
        let mut base = Base::open(&location)?;
        let layers = self.layers(context, base.architecture.num_hidden_layers)?;
        if self.model.exports.iter().any(|export| Runtime::of(*export) == Runtime::Llama) {
            gguf::pre_tokenizer(&base.bpe).with_context(|| location.clone())?;
        }
        let mut rows: Vec<Row> = context.read(&self.prepared(), prepare::TRAIN)?;
        if self.model.vocabulary == Vocabulary::Trim {
            let used = self.tokens_in_use(&rows, &Tokenizer::new(&base.bpe)?)?;
            base.bpe.trim(used, self.model.vocabulary_budget);
        }
        let (tokenizer, positions) = (Tokenizer::new(&base.bpe)?, base.architecture.max_position_embeddings);
        let task = Task::new(
            Spec::fit(&rows, &self.model.formats, &tokenizer, self.model.max_length, positions)?,
            tokenizer,
        )?;
        let mut set_aside = Vec::new();
        rows.retain(|row| {
            let fault = task.spec.prompts.iter().find_map(|prompt| task.example(row, prompt).err());
            fault
                .map(|fault| set_aside.push(SetAside { line: row.line, reason: fault.to_string() }))
                .is_none()
        });
        if let (true, Some(SetAside { line, reason })) = (rows.is_empty(), set_aside.first()) {
            let message = format!("no training row fits the model; on line {line}, {reason}");
            return Err(bad_input(message, "raise `max_length`, or choose a base with more positions"));
        }
        let (architecture, weights) = base.cut(&layers)?;
        let (name, base_revision) = identity(context, &location)?;
        let origin = Origin { base: name, base_revision, layers };
        Ok(Start { model: Model { architecture, weights, bpe: base.bpe }, origin, task, rows, set_aside })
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
        vec![self.prepared()]
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let base =
            pins::locate(context, self.name)?.map(|location| identity(context, &location)).transpose()?;
        let model = self.model;
        Ok(Inputs::new(1)
            .with("the training rows", context.digest(&self.prepared(), prepare::TRAIN))
            .with("the validation rows", context.digest(&self.prepared(), prepare::VALIDATION))
            .with("base", base.map(|(_, revision)| revision))
            .with("layers", &model.layers)
            .with("formats", &model.formats)
            .with("vocabulary", model.vocabulary)
            .with(
                "vocabulary_budget",
                (model.vocabulary == Vocabulary::Trim).then_some(model.vocabulary_budget),
            )
            .with("max_length", model.max_length)
            .with("train", &model.train))
    }

    fn check(&self, context: &Context) -> Result<()> {
        if self.model.train.device == DeviceChoice::Gpu {
            device::choose(DeviceChoice::Gpu)
                .with_context(|| context.recipe.source.place(&["models", self.name, "train", "device"]))?;
        }
        self.start(context).map(drop)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (name, settings) = (self.name, &self.model.train);
        let Start { mut model, origin, task, rows, set_aside } = self.start(context)?;
        if let Some(first) = set_aside.first() {
            let lines = prepare::lines(&set_aside.iter().map(|row| row.line).collect::<Vec<_>>());
            log::warn(format_args!(
                "train {name}: {} rows set aside, on {lines}; the first because {}",
                set_aside.len(),
                first.reason
            ));
        }
        let rows_cut = rows
            .iter()
            .filter(|row| task.readable(&row.text).is_ok_and(|head| head.len() < row.text.len()))
            .count();
        if rows_cut > 0 {
            log::warn(format_args!(
                "train {name}: {rows_cut} texts are cut to max_length, {} tokens",
                task.spec.max_length
            ));
        }
        let (device, parameters, vocabulary) =
            (device::choose(settings.device)?, model.architecture.parameters(), task.tokenizer.size());
        log::info(format_args!(
            "train {name}: {} rows, layers {:?}, {vocabulary} tokens, {:.1}M parameters, on {}",
            rows.len(),
            origin.layers,
            parameters as f64 / 1e6,
            device.name
        ));

        let validation: Gold = context.read(&self.prepared(), prepare::VALIDATION)?;
        let training = Training {
            name,
            task: &task,
            train: &rows,
            validation: &validation.rows,
            settings,
            device: &device,
            checkpoint: job.checkpoint,
        };
        let history;
        (model.weights, history) = training.run(&model.architecture, model.weights)?;

        model.save(&job.folder.join(MODEL), task.spec.max_answer)?;
        atomic::write_json(&job.folder.join(SPEC), &task.spec)?;
        atomic::write_json(&job.folder.join(ORIGIN), &origin)?;
        atomic::write_json(&job.folder.join(HISTORY), &Details { history: &history, set_aside: &set_aside })?;
        let report = Report {
            device: device.name,
            settings: serde_json::to_value(settings)?,
            parameters,
            vocabulary,
            rows_used: rows.len(),
            rows_set_aside: set_aside.len(),
            rows_cut,
            steps: history.losses.len(),
            best_epoch: history.best_epoch(),
            validation_scores: history.scores,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
