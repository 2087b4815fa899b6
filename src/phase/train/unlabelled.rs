//! A model's unlabelled texts: its own file, or else its task's.

use std::collections::HashSet;

use anyhow::Result;
use toolkit_data::ReadOptions;
use toolkit_runtime::row::{Row, folded};
use toolkit_runtime::score::metrics::Gold;

use crate::phase::pins::DataName;
use crate::phase::prepare;
use crate::pipeline::{Context, Inputs, Phase, StepId};
use crate::recipe::Recipe;

#[derive(Clone)]
pub struct UnlabelledFiles {
    pub files: Vec<DataName>,
    /// The task's. Its other keys about files tell of the labelled ones.
    encoding: Option<String>,
    prepared: StepId,
}

impl UnlabelledFiles {
    pub fn new(recipe: &Recipe, name: &str) -> Self {
        let model = &recipe.models[name];
        let task = &recipe.tasks[&model.task];
        let files = match &model.unlabelled {
            Some(path) => vec![DataName::new(recipe, path, &["models", name, "unlabelled"])],
            None => {
                let paths = task.unlabelled.iter().flat_map(|files| files.paths());
                paths.map(|path| DataName::new(recipe, path, &["tasks", &model.task, "unlabelled"])).collect()
            }
        };
        Self { files, encoding: task.read_options().encoding, prepared: Phase::Prepare.of(&model.task) }
    }

    /// Without those that are held out, whose scores must come from a model that has not seen them.
    pub fn texts(&self, context: &Context) -> Result<Vec<String>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let report: prepare::Report = context.read(&self.prepared, prepare::REPORT)?;
        let mut held_out: Vec<Row> = Vec::new();
        for file in report.held_out_files() {
            held_out.extend(context.read::<Gold>(&self.prepared, &file)?.rows);
        }
        if report.threshold_rows > 0 {
            held_out.extend(context.read::<Vec<Row>>(&self.prepared, prepare::THRESHOLD)?);
        }
        let held_out: HashSet<String> = held_out.iter().map(Row::folded).collect();
        let options = ReadOptions { encoding: self.encoding.clone(), ..ReadOptions::default() };
        let options = options.for_new_texts(&report.columns);
        let mut texts = Vec::new();
        for file in &self.files {
            texts.extend(options.texts(&file.path(context)?)?);
        }
        texts.retain(|text| !held_out.contains(&folded(text)));
        Ok(texts)
    }

    pub fn add_inputs(&self, inputs: Inputs, context: &Context) -> Result<Inputs> {
        if self.files.is_empty() {
            return Ok(inputs);
        }
        let report: prepare::Report = context.read(&self.prepared, prepare::REPORT)?;
        let digests: Vec<_> = self.files.iter().map(|file| file.digest(context)).collect::<Result<_>>()?;
        let mut held_out = report.held_out_files();
        held_out.extend((report.threshold_rows > 0).then(|| prepare::THRESHOLD.into()));
        let held_out: Vec<_> = held_out.iter().map(|file| context.digest(&self.prepared, file)).collect();
        Ok(inputs
            .with("the unlabelled texts", digests)
            .with("their columns", (report.columns, &self.encoding))
            .with("the held-out rows", held_out))
    }
}
