//! A bundle, loaded in the engine that it was proven in.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::bundle_files::BundleFiles;
use crate::columns::{Columns, Kind};
use crate::decode::options::DecodeOptions;
use crate::engine::Engine;
use crate::engine::runtime::ModelFile;
use crate::error::{Error, bad_input};
use crate::manifest::{HEAD_FILE, Manifest, STAGE_AGAIN};
use crate::model::config;
use crate::model::trained::Model;
use crate::novelty::Novelty;
use crate::prediction::Prediction;
use crate::task::Task;
use crate::text::pieces::without_marks;
use crate::text::tokenizer::Tokenizer;
use crate::text::vocab::Vocab;

/// A loaded bundle. It can move to another thread; to predict on several at once, have one for each.
pub struct Predictor {
    #[doc(hidden)]
    pub task: Arc<Task>,
    #[doc(hidden)]
    pub engine: Box<dyn Engine>,
    /// How `predict` asks.
    #[doc(hidden)]
    pub options: DecodeOptions,
    columns: Columns,
}

impl Predictor {
    /// Checks each file of a bundle's folder against its manifest, and loads it to run on `threads` threads.
    pub fn open(folder: impl AsRef<Path>, threads: usize) -> Result<Self, Error> {
        Ok(Self::verify_and_load(&BundleFiles::Folder(folder.as_ref().to_owned()), threads)?)
    }

    /// As [`Self::open`], from each file's path within the bundle and its bytes. llama.cpp needs a folder.
    pub fn from_bytes(files: BTreeMap<String, Vec<u8>>, threads: usize) -> Result<Self, Error> {
        let files = files.into_iter().map(|(name, bytes)| (name, Arc::new(bytes))).collect();
        Ok(Self::verify_and_load(&BundleFiles::Memory(files), threads)?)
    }

    /// Another predictor for one thread, which shares this one's weights. Only the native engine can give one.
    pub fn share(&self) -> Option<Self> {
        let engine = self.engine.share()?;
        Some(Self { task: self.task.clone(), engine, options: self.options, columns: self.columns.clone() })
    }

    /// The text's label, labels, spans or fields. A text that is too long to extract from is bad input.
    pub fn predict(&mut self, text: &str) -> Result<Prediction, Error> {
        Ok(self.answered(&without_marks(text))?)
    }

    /// For a model that was trained on several text columns: each column's name, and its text. They are joined as
    /// they were in training.
    pub fn predict_texts(&mut self, texts: &[(&str, &str)]) -> Result<Prediction, Error> {
        Ok(self.answered(&self.joined(texts)?)?)
    }

    #[doc(hidden)]
    pub fn joined(&self, texts: &[(&str, &str)]) -> Result<String> {
        let rule = self.columns.text_rule()?;
        let mut values = Vec::new();
        for column in &rule.columns {
            let Some((_, text)) = texts.iter().find(|(name, _)| name == column) else {
                let help = format!("the model reads: {}", rule.columns.join(", "));
                return Err(bad_input(format!("there is no text for `{column}`"), help));
            };
            values.push((*text).to_owned());
        }
        Ok(rule.join(&values, self.columns.kind == Kind::Classify))
    }

    /// The columns that it reads.
    #[doc(hidden)]
    pub fn text_columns(&self) -> Result<Vec<String>> {
        Ok(self.columns.text_rule()?.columns)
    }

    /// The text of a row that has one of `cells` for each of [`Self::text_columns`].
    #[doc(hidden)]
    pub fn text_of(&self, cells: &[String]) -> Result<String> {
        let rule = self.columns.text_rule()?;
        ensure!(cells.len() == rule.columns.len(), "the model reads: {}", rule.columns.join(", "));
        let text = rule.join(cells, self.columns.kind == Kind::Classify);
        // An extractor has a right answer for an empty text, but any label would be made up.
        if self.columns.kind != Kind::Extract && text.trim().is_empty() {
            return Err(bad_input("the text is empty", "fill it in, or leave the row out"));
        }
        Ok(text)
    }

    fn verify_and_load(files: &BundleFiles, threads: usize) -> Result<Self> {
        let manifest = Manifest::read_from(files)?;
        manifest.verify_files(files)?;
        Self::load(files, &manifest, threads.max(1))
    }

    /// Checks no digest, and reads nothing but `files`.
    #[doc(hidden)]
    pub fn load(files: &BundleFiles, manifest: &Manifest, threads: usize) -> Result<Self> {
        // The runtimes' threads spin, so more of them than cores only hold each other up.
        let threads = threads.min(crate::host::cores());
        let read_task = || read_task(files, manifest).map(Arc::new);
        let load_engine = || {
            load_engine(files, manifest, threads)
                .with_context(|| format!("cannot load {}", files.place(&manifest.model_file)))
        };
        let options = manifest.decode_options();
        let columns = manifest.columns.clone();
        if threads == 1 || cfg!(target_family = "wasm") {
            // The weights then take up the memory that reading the tokenizer has freed.
            return Ok(Self { options, columns, task: read_task()?, engine: load_engine()? });
        }
        // The two take about as long, so side by side they halve the cold start.
        std::thread::scope(|scope| {
            let reading = scope.spawn(read_task);
            let engine = load_engine();
            let task = reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok(Self { options, columns, engine: engine?, task: task? })
        })
    }

    /// A fault of the text is in the prediction; a fault of the engine is the error.
    #[doc(hidden)]
    pub fn predict_with(&mut self, text: &str, options: DecodeOptions) -> Result<Prediction> {
        self.task.predict(self.engine.as_mut(), &[text], options)?.pop().context("no prediction")
    }

    /// The object that `toolkit predict` prints, with the `top` best labels if any are asked for.
    #[doc(hidden)]
    pub fn predict_json(&mut self, text: &str, top: usize) -> Result<Value> {
        let prediction = self.answered(text)?;
        self.describe(text, &prediction, top)
    }

    /// As [`Self::predict_json`], for a prediction that has been made.
    #[doc(hidden)]
    pub fn describe(&mut self, text: &str, prediction: &Prediction, top: usize) -> Result<Value> {
        let mut json = prediction.to_json(text);
        if top > 0 {
            let ranked = self.task.ranked_labels(self.engine.as_mut(), text, prediction)?;
            let best = ranked.into_iter().take(top);
            json["top"] = best.map(|(label, score)| json!({"label": label, "score": score})).collect();
        }
        Ok(json)
    }

    /// `text` may have the marks of several columns.
    #[doc(hidden)]
    pub fn answered(&mut self, text: &str) -> Result<Prediction> {
        if let Err(error) = self.task.readable(text) {
            return Err(bad_input(
                error.to_string(),
                "shorten the text, or train with a larger `max_length`",
            ));
        }
        let prediction = self.predict_with(text, self.options)?;
        ensure!(prediction.answer.is_some(), prediction.error.unwrap_or_default());
        Ok(prediction)
    }
}

fn read_task(files: &BundleFiles, manifest: &Manifest) -> Result<Task> {
    let json = files.json(Model::TOKENIZER, STAGE_AGAIN)?;
    let vocab = Vocab::from_json(json).with_context(|| files.place(Model::TOKENIZER))?;
    let mut task = Task::new(manifest.head.clone(), Tokenizer::new(&vocab)?)?;
    task.types = manifest.columns.types.clone();
    if manifest.files.contains_key(Novelty::FILE) {
        let json = files.json(Novelty::FILE, STAGE_AGAIN)?;
        task.novelty = Some(serde_json::from_value(json).with_context(|| files.place(Novelty::FILE))?);
        task.most_novelty = manifest.abstain_novelty;
    }
    Ok(task)
}

fn load_engine(files: &BundleFiles, manifest: &Manifest, threads: usize) -> Result<Box<dyn Engine>> {
    let json = files.json(Model::CONFIG, STAGE_AGAIN)?;
    let file = ModelFile {
        files,
        name: &manifest.model_file,
        export: manifest.export,
        architecture: config::parse(json).with_context(|| files.place(Model::CONFIG))?,
        head_file: manifest.separate_head.as_ref().map(|_| HEAD_FILE),
        context: manifest.head.lengths().context,
    };
    manifest.runtime().in_this_build().load(file, threads)
}
