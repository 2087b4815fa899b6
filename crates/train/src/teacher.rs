//! Distillation: another model's answers as rows, and its probabilities as targets.

use std::collections::HashMap;

use anyhow::Result;
use rand::prelude::*;
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::example::Example;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::task::Task;

use crate::model::inference::Inference;

/// Softens the teacher's probabilities, so that its second thoughts count.
const TEMPERATURE: f64 = 1.5;
/// Classes kept of each choice.
const KEPT: usize = 16;

pub struct Teacher {
    pub task: Task,
    pub model: Box<dyn Inference>,
    pub unlabelled: Vec<String>,
}

impl Teacher {
    pub fn predict(&self, texts: &[&str]) -> Result<Vec<Prediction>> {
        self.task.predict(self.model.engine().as_mut(), texts, DecodeOptions::FIRST)
    }

    /// For each column of the teacher's logits, the student's class of the same name.
    pub fn classes_in(&self, student: &Task) -> Vec<Option<u32>> {
        let by_name: HashMap<&str, u32> = student.head.classes().into_iter().collect();
        self.task.head.classes().iter().map(|(name, _)| by_name.get(name).copied()).collect()
    }

    /// Gives the teacher this `share` of each target that it has logits for.
    pub fn blend(&self, example: &mut Example, prediction: &Prediction, classes: &[Option<u32>], share: f32) {
        for target in &mut example.targets {
            let Some(about) = target.about else { continue };
            let Ok(choice) = prediction.logits.binary_search_by_key(&about, |(at, _)| *at) else { continue };
            let (_, logits) = &prediction.logits[choice];
            let (soft, total) = self.soft_target(logits, classes);
            if total > 0.0 {
                for (_, weight) in &mut target.classes {
                    *weight *= 1.0 - share;
                }
                for (class, probability) in soft {
                    target.classes.push((class, share * probability / total));
                }
            }
        }
    }

    /// The student's classes with their probabilities, the likeliest first, and what to divide those by.
    fn soft_target(&self, logits: &[f32], classes: &[Option<u32>]) -> (Vec<(u32, f32)>, f32) {
        let several = self.task.has_several_labels();
        let probabilities = self.task.head.probabilities(logits, if several { 1.0 } else { TEMPERATURE });
        let mut soft: Vec<(u32, f32)> = classes
            .iter()
            .zip(probabilities)
            .filter_map(|(class, probability)| Some(((*class)?, probability as f32)))
            .collect();
        soft.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        if several {
            return (soft, 1.0);
        }
        soft.truncate(KEPT - 1);
        let total = soft.iter().map(|(_, probability)| probability).sum();
        (soft, total)
    }
}

/// A text near the training set but not in it, on which the teacher has something new to say: a row with some of
/// its words dropped or taken from another.
pub fn nearby_text(rows: &[Row], row: &Row, random: &mut impl Rng) -> String {
    let mut words: Vec<&str> = row.text.split_whitespace().collect();
    let other: Vec<&str> = rows.choose(random).unwrap_or(row).text.split_whitespace().collect();
    if random.random_bool(0.5) {
        let end = random.random_range(0..=words.len()).max(words.len() / 3);
        let start = random.random_range(0..=other.len()).min(other.len() * 2 / 3);
        words.truncate(end);
        words.extend(&other[start..]);
    } else {
        words.retain(|_| random.random_bool(0.8));
        for word in &mut words {
            if let Some(&replacement) = other.choose(random)
                && random.random_bool(0.1)
            {
                *word = replacement;
            }
        }
    }
    if words.is_empty() { row.text.clone() } else { words.join(" ") }
}
