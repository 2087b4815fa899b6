//! Distillation: another model's answers as rows, and its probabilities as targets.

use anyhow::Result;
use rand::prelude::*;

use crate::data::Row;
use crate::model::{BurnEngine, Transformer};
use crate::task::{Example, Reply, Task, Way};

/// Softens the teacher's probabilities, so that its second thoughts count.
const TEMPERATURE: f64 = 1.5;
/// Classes kept of each choice.
const KEPT: usize = 16;

pub struct Teacher {
    pub task: Task,
    pub model: Transformer,
    pub unlabelled: Vec<String>,
}

impl Teacher {
    pub fn answer(&self, texts: &[&str]) -> Result<Vec<Reply>> {
        self.task.answer(&mut BurnEngine::new(self.model.clone()), texts, Way::FIRST)
    }

    /// For each column of the teacher's logits, the student's class of the same name.
    pub fn classes_in(&self, student: &Task) -> Vec<Option<u32>> {
        let theirs: std::collections::HashMap<&str, u32> = student.classes().into_iter().collect();
        self.task.classes().iter().map(|(name, _)| theirs.get(name).copied()).collect()
    }

    /// Gives the teacher this `share` of each target that it has a view on.
    pub fn blend(&self, example: &mut Example, reply: &Reply, classes: &[Option<u32>], share: f32) {
        let several = self.task.has_several_labels();
        for target in &mut example.targets {
            let found =
                target.about.and_then(|about| reply.logits.binary_search_by_key(&about, |(at, _)| *at).ok());
            let Some(at) = found else { continue };
            let views = self.task.probabilities(&reply.logits[at].1, if several { 1.0 } else { TEMPERATURE });
            let mut views: Vec<(u32, f32)> =
                classes.iter().zip(views).filter_map(|(class, p)| Some(((*class)?, p as f32))).collect();
            views.sort_by(|a, b| b.1.total_cmp(&a.1));
            views.truncate(if several { usize::MAX } else { KEPT - 1 });
            let total: f32 = if several { 1.0 } else { views.iter().map(|(_, p)| p).sum() };
            if total > 0.0 {
                target.classes.iter_mut().for_each(|(_, weight)| *weight *= 1.0 - share);
                target.classes.extend(views.into_iter().map(|(class, p)| (class, share * p / total)));
            }
        }
    }
}

/// A text near the training set but not in it, on which the teacher has something new to say: a row with some of
/// its words dropped or taken from another.
pub fn nearby_text(rows: &[Row], row: &Row, random: &mut impl Rng) -> String {
    let mut words: Vec<&str> = row.text.split_whitespace().collect();
    let other: Vec<&str> = rows.choose(random).unwrap_or(row).text.split_whitespace().collect();
    let cut = |words: &[&str], random: &mut dyn Rng| random.random_range(0..=words.len());
    if random.random_bool(0.5) {
        words.truncate(cut(&words, random).max(words.len() / 3));
        words.extend(&other[cut(&other, random).min(other.len() * 2 / 3)..]);
    } else {
        words.retain(|_| random.random_bool(0.8));
        for word in &mut words {
            *word = other.choose(random).filter(|_| random.random_bool(0.1)).unwrap_or(word);
        }
    }
    if words.is_empty() { row.text.clone() } else { words.join(" ") }
}
