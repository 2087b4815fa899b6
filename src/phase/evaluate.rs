//! `evaluate`: the trained model's scores, in float on the CPU. Its answers are what each export is held against.

use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::Device;

use super::{Context, Inputs, Job, Phase, Step, StepId, prepare, train};
use crate::model::{BurnEngine, Model, Transformer};
use crate::recipe::{Format, ModelSettings};
use crate::store::atomic;
use crate::task::metrics::{Gold, Metrics};
use crate::task::{Task, Tokenizer};
use crate::{log, table};

pub struct Evaluate<'a> {
    pub name: &'a str,
    pub model: &'a ModelSettings,
}

/// Holds an answer, or `null`, for each row of a set.
pub fn answers_file(set: &str, format: Format) -> String {
    format!("answers/{set}.{format}.json")
}

impl Step for Evaluate<'_> {
    fn id(&self) -> StepId {
        Phase::Evaluate.of(self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        vec![Phase::Prepare.of(&self.model.task), Phase::Train.of(self.name)]
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let prepared = Phase::Prepare.of(&self.model.task);
        Ok(Inputs::new(1)
            .with("the trained model", context.digest(&Phase::Train.of(self.name), train::MODEL))
            .with("the validation rows", context.digest(&prepared, prepare::VALIDATION))
            .with("the test rows", context.digest(&prepared, prepare::TEST))
            .with("decoding", self.model.decoding))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (name, prepared, trained) =
            (self.name, Phase::Prepare.of(&self.model.task), Phase::Train.of(self.name));
        let model = Model::load(&context.path(&trained, train::MODEL))?;
        let task = Task::new(context.read(&trained, train::SPEC)?, Tokenizer::new(&model.bpe)?)?;
        let mut engine =
            BurnEngine::new(Transformer::new(&model.architecture, &model.weights, &Device::flex()));

        let sets = BTreeMap::from([
            ("validation", prepare::VALIDATION),
            prepare::judged_set(&context.recipe.tasks[&self.model.task]),
        ]);
        let (mut scores, mut tables) = (BTreeMap::<&str, BTreeMap<Format, Metrics>>::new(), String::new());
        for (set, file) in sets.into_iter().rev() {
            let gold: Gold = context.read(&prepared, file)?;
            for prompt in &task.spec.prompts {
                let (format, mut answers) = (prompt.format, Vec::new());
                let bar = log::bar(format_args!("evaluate {name}: {set}, {format}"), gold.rows.len());
                for texts in gold.texts().chunks(256) {
                    answers.extend(
                        task.answer(&mut engine, texts, prompt, self.model.decoding)?
                            .into_iter()
                            .map(|reply| reply.answer),
                    );
                    bar.inc(texts.len() as u64);
                }
                let metrics = gold.score(&answers);
                log::info(format_args!("evaluate {name}: {set}, {format}: {metrics}"));
                tables +=
                    &format!("{set}, {format}: {metrics}\n\n{}\n", table::render(&metrics.per_label_rows()));
                atomic::write(&job.folder.join(answers_file(set, format)), serde_json::to_vec(&answers)?)?;
                scores.entry(set).or_default().insert(format, metrics);
            }
        }
        atomic::write(&job.folder.join("metrics.txt"), tables)?;
        atomic::write_json(&job.folder.join("metrics.json"), &scores)
    }
}
