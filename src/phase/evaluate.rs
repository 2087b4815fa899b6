//! `evaluate`: the trained model's scores, in float on the CPU. Its answers are what each export is held against.

use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::Device;
use serde_json::json;

use super::{Context, Inputs, Job, Phase, Step, StepId, prepare, train};
use crate::model::{BurnEngine, Transformer};
use crate::recipe::{Decoding, Format, ModelSettings};
use crate::store::atomic;
use crate::task::Reply;
use crate::task::metrics::{self, Gold};
use crate::{log, measure, table};

pub struct Evaluate<'a> {
    pub name: &'a str,
    pub model: &'a ModelSettings,
}

/// Holds a reply for each row of a set.
pub fn answers_file(set: &str, manner: Option<(Format, Decoding)>) -> String {
    format!("answers/{}.json", measure::title(set, manner).replace(", ", "."))
}

/// The rows that are not wholly right, the most confident first: those are the likeliest to be labelled wrongly.
pub fn wrong_lines(gold: &Gold, replies: &[Reply]) -> String {
    let counted = gold.rows.iter().zip(replies).zip(metrics::counts(&gold.rows, replies));
    let mut wrong: Vec<_> =
        counted.filter(|(_, counts)| counts.extra + counts.missed > 0).map(|(pair, _)| pair).collect();
    wrong.sort_by(|a, b| b.1.confidence.unwrap_or(0.0).total_cmp(&a.1.confidence.unwrap_or(0.0)));
    let told = wrong.into_iter().map(|(row, reply)| {
        let (expected, given) = (row.answer.to_json(&row.text), reply.to_json(&row.text));
        json!({"line": row.line, "text": row.text, "expected": expected, "given": given, "confidence": reply.confidence})
    });
    told.map(|row| format!("{row}\n")).collect()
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
        Ok(Inputs::new(2)
            .with("the trained model", context.digest(&Phase::Train.of(self.name), train::MODEL))
            .with("the validation rows", context.digest(&prepared, prepare::VALIDATION))
            .with("the test rows", context.digest(&prepared, prepare::TEST))
            .with("decoding", self.model.decoding)
            .with("abstain", self.model.abstain))
    }

    /// `train` does not read `abstain`, so it can be fresh when that is new.
    fn check(&self, context: &Context) -> Result<()> {
        let prepared: prepare::Report =
            context.read(&Phase::Prepare.of(&self.model.task), prepare::REPORT)?;
        if self.model.abstain.is_some() && !prepared.one_label {
            let message = "only a task with one label a row can abstain";
            return Err(context.recipe.source.error(&["models", self.name, "abstain"], message, "remove it"));
        }
        Ok(())
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (name, prepared, (model, task)) =
            (self.name, Phase::Prepare.of(&self.model.task), train::load(context, self.name)?);
        let mut engine =
            BurnEngine::new(Transformer::new(&model.architecture, model.weights, &Device::flex()));
        let sets = BTreeMap::from([
            ("validation", prepare::VALIDATION),
            prepare::judged_set(&context.recipe.tasks[&self.model.task]),
        ]);
        let (mut scores, mut tables) = (BTreeMap::new(), String::new());
        for (set, file) in sets.into_iter().rev() {
            let gold: Gold = context.read(&prepared, file)?;
            for (number, way) in task.spec.ways(self.model.decoding).into_iter().enumerate() {
                let (manner, mut replies) = (task.spec.manner(way), Vec::new());
                let title = measure::title(set, manner);
                let bar = log::bar(format_args!("evaluate {name}: {title}"), gold.rows.len());
                for texts in gold.texts().chunks(256) {
                    replies
                        .extend(task.answer(&mut engine, texts, way)?.into_iter().map(Reply::without_times));
                    bar.inc(texts.len() as u64);
                }
                let metrics = gold.score(&replies);
                log::info(format_args!("evaluate {name}: {title}: {metrics}"));
                tables += &format!("{title}: {metrics}\n\n{}\n", table::render(&metrics.per_label_rows()));
                atomic::write(&job.folder.join(answers_file(set, manner)), serde_json::to_vec(&replies)?)?;
                if number == 0 {
                    atomic::write(
                        &job.folder.join(format!("wrong.{set}.jsonl")),
                        wrong_lines(&gold, &replies),
                    )?;
                }
                scores.insert(title, metrics);
            }
        }
        atomic::write(&job.folder.join("metrics.txt"), tables)?;
        atomic::write_json(&job.folder.join("metrics.json"), &scores)
    }
}
