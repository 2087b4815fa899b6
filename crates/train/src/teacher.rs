//! Distillation: another model's answers as rows, and its probabilities as targets. The teacher is asked once, since
//! it is slower than its students, and any number of them can learn from what it said.

use std::collections::HashMap;

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::param::Module;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::row::{Line, Row};
use toolkit_runtime::task::Task;
use toolkit_store::log;

use crate::altering::Alterer;
use crate::device::TrainDevice;
use crate::model::inference::Inference;

/// Softens the teacher's probabilities, so that its second thoughts count.
const TEMPERATURE: f64 = 1.5;
/// Classes kept of each choice.
const KEPT: usize = 15;
/// Smaller probabilities are left out.
const NEGLIGIBLE: f64 = 1e-4;
/// Of all altered copies together.
const ALTERED_TOKENS: usize = 420_000;
const MOST_COPIES: usize = 20;
/// Texts between two updates of the progress bar.
const CHUNK: usize = 1024;

pub struct Teacher {
    task: Task,
    model: Box<dyn Inference>,
    token_table: Matrix,
}

/// What a teacher is asked.
pub struct Questions<'a> {
    pub rows: &'a [Row],
    /// How many altered copies of the rows it answers.
    pub altered: usize,
    pub unlabelled: &'a [String],
    pub seed: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TeacherAnswers {
    /// The name of each of the teacher's classes.
    classes: Vec<String>,
    /// Whether each class is right or wrong by itself.
    several: bool,
    /// Empty if the teacher has no probabilities to add to the rows' own answers.
    pub rows: Vec<Answered>,
    pub altered: Vec<Answered>,
    pub unlabelled: Vec<Answered>,
}

#[derive(Serialize, Deserialize)]
pub struct Answered {
    /// With the teacher's answer.
    pub row: Row,
    /// What each of its choices was about, in order, with the likeliest classes and their probabilities.
    choices: Vec<(usize, Vec<(u32, f32)>)>,
}

/// How many altered copies of `rows` rows of about `tokens` tokens are worth a teacher's time.
pub fn altered_count(rows: usize, tokens: usize) -> usize {
    (ALTERED_TOKENS / tokens.max(1)).min(MOST_COPIES * rows)
}

impl Teacher {
    pub fn new(model: Model, task: Task, device: &TrainDevice) -> Self {
        let token_table = model.weights[&Module::Embedding.param()].clone();
        Self { task, model: device.load(&model.architecture, model.weights), token_table }
    }

    /// `name` is for the progress bar.
    pub fn ask(&self, name: &str, questions: Questions) -> Result<TeacherAnswers> {
        let Questions { rows, altered, unlabelled, seed } = questions;
        let classes: Vec<String> =
            self.task.head.classes().into_iter().map(|(name, _)| name.into()).collect();
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut shuffled: Vec<&Row> = rows.iter().collect();
        shuffled.shuffle(&mut random);
        let tags = self.task.head.output().reads == Reads::EachToken;
        let alterer = Alterer::new(rows, &self.task.tokenizer, &self.token_table);
        let copies: Vec<String> =
            shuffled.iter().cycle().take(altered).map(|row| alterer.alter(row, tags, &mut random)).collect();
        let texts: Vec<String> =
            rows.iter().filter(|_| !classes.is_empty()).map(|row| row.text.clone()).collect();

        let count = texts.len() + copies.len() + unlabelled.len();
        let bar = log::bar(format_args!("train {name}: the teacher's answers"), count);
        let mut engine = self.model.engine();
        let mut answer = |texts: &[String]| -> Result<Vec<Answered>> {
            let mut answered = Vec::new();
            for chunk in texts.chunks(CHUNK) {
                let texts: Vec<&str> = chunk.iter().map(String::as_str).collect();
                let predictions = self.task.predict(engine.as_mut(), &texts, DecodeOptions::FIRST)?;
                for (text, prediction) in chunk.iter().zip(predictions) {
                    let Some(answer) = prediction.answer else { continue };
                    let choices =
                        prediction.logits.iter().map(|(about, logits)| (*about, self.likeliest(logits)));
                    let row = Row::new(Line::Number(0), text.clone(), answer);
                    answered.push(Answered { row, choices: choices.collect() });
                }
                bar.inc(chunk.len() as u64);
            }
            Ok(answered)
        };
        Ok(TeacherAnswers {
            classes,
            several: self.task.has_several_labels(),
            rows: answer(&texts)?,
            altered: answer(&copies)?,
            unlabelled: answer(unlabelled)?,
        })
    }

    fn likeliest(&self, logits: &[f32]) -> Vec<(u32, f32)> {
        let several = self.task.has_several_labels();
        let probabilities = self.task.head.probabilities(logits, if several { 1.0 } else { TEMPERATURE });
        // Those of each softmax sum to 1.
        let softmaxes = probabilities.iter().sum::<f64>().round() as usize;
        let notable = (0..).zip(probabilities).filter(|(_, probability)| *probability >= NEGLIGIBLE);
        let mut classes: Vec<(u32, f32)> =
            notable.map(|(class, probability)| (class, probability as f32)).collect();
        classes.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        if !several {
            classes.truncate(KEPT * softmaxes);
        }
        classes
    }
}

impl TeacherAnswers {
    /// For each of the teacher's classes, the student's of the same name.
    pub fn classes_in(&self, student: &Task) -> Vec<Option<u32>> {
        let by_name: HashMap<&str, u32> = student.head.classes().into_iter().collect();
        self.classes.iter().map(|name| by_name.get(name.as_str()).copied()).collect()
    }

    /// Gives the teacher this `share` of each target that it has probabilities for. `classes` are the student's.
    pub fn blend(&self, example: &mut Example, answered: &Answered, classes: &[Option<u32>], share: f32) {
        for target in &mut example.targets {
            let Some(about) = target.about else { continue };
            let Ok(choice) = answered.choices.binary_search_by_key(&about, |(at, _)| *at) else { continue };
            let (_, likeliest) = &answered.choices[choice];
            let own =
                |(class, probability): &(u32, f32)| Some(((*classes.get(*class as usize)?)?, *probability));
            let mut soft: Vec<(u32, f32)> = likeliest.iter().filter_map(own).collect();
            soft.retain(|(class, _)| target.among.as_ref().is_none_or(|among| among.contains(class)));
            let mass: f32 =
                if self.several { 1.0 } else { target.classes.iter().map(|(_, weight)| weight).sum() };
            let total: f32 =
                if self.several { 1.0 } else { soft.iter().map(|(_, probability)| probability).sum() };
            if total > 0.0 {
                for (_, weight) in &mut target.classes {
                    *weight *= 1.0 - share;
                }
                target.classes.extend(
                    soft.iter().map(|(class, probability)| (*class, mass * share * probability / total)),
                );
            }
        }
    }
}
