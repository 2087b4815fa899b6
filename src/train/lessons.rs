//! An epoch's batches. They follow from the seed and the epoch alone, so a resumed run sees the same ones.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rayon::prelude::*;

use super::Settings;
use super::swap::Swapper;
use super::teacher::{Teacher, nearby_text};
use crate::data::{Line, Row};
use crate::recipe::{ClassWeights, Head};
use crate::task::{Example, Reply, Task};

/// Rows are sorted by length within pools of this many batches. Sorting them all would fill a batch with
/// one kind of row, since length tells of the answer.
const POOL: usize = 8;

pub struct Lessons<'a> {
    task: &'a Task,
    rows: &'a [Row],
    settings: &'a Settings,
    teacher: Option<&'a Teacher>,
    /// The teacher's reply to each of `rows`, and the unlabelled texts that it answered.
    replies: Vec<Reply>,
    answered: Vec<(Row, Reply)>,
}

/// A row, the row to use if that cannot be taught, and the teacher's reply with its share of the target.
struct Lesson<'a> {
    row: Cow<'a, Row>,
    fallback: &'a Row,
    view: Option<(&'a Reply, f32)>,
}

fn as_row(text: &str, reply: &Reply) -> Option<Row> {
    Some(Row { line: Line::Number(0), text: text.into(), answer: reply.answer.clone()? })
}

impl<'a> Lessons<'a> {
    pub fn new(
        task: &'a Task,
        rows: &'a [Row],
        settings: &'a Settings,
        teacher: Option<&'a Teacher>,
    ) -> Result<Self> {
        let mut lessons = Self { task, rows, settings, teacher, replies: Vec::new(), answered: Vec::new() };
        if let Some(teacher) = teacher {
            if teacher.classes_in(task).iter().any(Option::is_some) {
                lessons.replies =
                    teacher.answer(&rows.iter().map(|row| row.text.as_str()).collect::<Vec<_>>())?;
            }
            let texts: Vec<&str> = teacher.unlabelled.iter().map(String::as_str).collect();
            let answered = texts
                .iter()
                .zip(teacher.answer(&texts)?)
                .filter_map(|(text, reply)| Some((as_row(text, &reply)?, reply)));
            let teachable =
                |row: &Row| (0..task.spec.formats()).all(|prompt| task.examples(row, prompt).is_ok());
            lessons.answered = answered.filter(|(row, _)| teachable(row)).collect();
        }
        Ok(lessons)
    }

    pub fn unlabelled_used(&self) -> usize {
        self.answered.len()
    }

    /// The teacher answers a new text near each row in every epoch. A tagger has enough in the teacher's
    /// view of each word.
    fn nearby(&self) -> &[Row] {
        if self.teacher.is_some() && self.task.spec.head != Head::Spans { self.rows } else { &[] }
    }

    pub fn steps_per_epoch(&self) -> usize {
        (self.rows.len() + self.answered.len() + self.nearby().len()).div_ceil(self.settings.batch_size)
    }

    /// Each row stands once, and takes the prompt formats in turn from one epoch to the next.
    pub fn batches(&self, epoch: usize) -> Result<Vec<Vec<Example>>> {
        let (Self { task, rows, settings, .. }, stream) = (self, |number: u64| {
            let mut random = ChaCha8Rng::seed_from_u64(self.settings.seed);
            random.set_stream(number);
            random
        });
        let (mut turns, mut random, swapper) =
            (stream(0), stream(epoch as u64 + 1), Swapper::new(task, rows));
        let texts: Vec<String> =
            self.nearby().iter().map(|row| nearby_text(rows, row, &mut random)).collect();
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let replies = self.teacher.map(|teacher| teacher.answer(&texts)).transpose()?.unwrap_or_default();

        let mut lessons = Vec::new();
        for (number, row) in rows.iter().enumerate() {
            lessons.push(match swapper.vary(row, settings.swap_values, &mut random) {
                Some(varied) => Lesson { row: Cow::Owned(varied), fallback: row, view: None },
                None => Lesson {
                    row: Cow::Borrowed(row),
                    fallback: row,
                    view: self.replies.get(number).map(|reply| (reply, 0.5)),
                },
            });
        }
        lessons.extend(self.answered.iter().map(|(row, reply)| Lesson {
            row: Cow::Borrowed(row),
            fallback: row,
            view: Some((reply, 1.0)),
        }));
        for ((text, reply), row) in texts.iter().zip(&replies).zip(*rows) {
            lessons.push(Lesson {
                row: as_row(text, reply).map_or(Cow::Borrowed(row), Cow::Owned),
                fallback: row,
                view: Some((reply, 1.0)),
            });
        }

        let formats = task.spec.formats();
        let prompts: Vec<usize> =
            lessons.iter().map(|_| (turns.random_range(0..formats) + epoch) % formats).collect();
        let (classes, weights) =
            (self.teacher.map(|teacher| teacher.classes_in(task)).unwrap_or_default(), self.class_weights());
        let examples = |(lesson, prompt): (&Lesson, usize)| {
            let Ok(mut examples) = task.examples(&lesson.row, prompt) else {
                return task.examples(lesson.fallback, prompt);
            };
            for example in &mut examples {
                if let (Some(teacher), Some((reply, share))) = (self.teacher, lesson.view) {
                    teacher.blend(example, reply, &classes, share);
                }
                let choices = example
                    .targets
                    .iter_mut()
                    .filter(|target| target.about.is_some() && !task.has_several_labels());
                choices
                    .flat_map(|target| &mut target.classes)
                    .for_each(|(class, weight)| *weight *= weights.get(class).unwrap_or(&1.0));
            }
            Ok(examples)
        };
        let mut each: Vec<Vec<Example>> =
            lessons.par_iter().zip(prompts).map(examples).collect::<Result<_>>()?;
        each.shuffle(&mut random);
        for pool in each.chunks_mut(POOL * settings.batch_size) {
            pool.sort_by_key(|examples| examples[0].ids.len());
        }
        let mut each = each.into_iter();
        let mut batches: Vec<Vec<Example>> = (0..self.steps_per_epoch())
            .map(|_| each.by_ref().take(settings.batch_size).flatten().collect())
            .collect();
        batches.shuffle(&mut random);
        Ok(batches)
    }

    /// Balanced weights make each label count alike, as scikit-learn's do.
    pub fn class_weights(&self) -> BTreeMap<u32, f32> {
        let (Some(weights), mut counts) = (&self.settings.class_weights, BTreeMap::<&str, f64>::new()) else {
            return BTreeMap::new();
        };
        for (label, _) in self.rows.iter().flat_map(|row| row.answer.items()) {
            *counts.entry(label).or_default() += 1.0;
        }
        let mean = counts.values().sum::<f64>() / counts.len() as f64;
        let weight = |label: &str| match weights {
            ClassWeights::Balanced(_) => counts.get(label).map(|count| mean / count),
            ClassWeights::Given(given) => given.get(label).copied(),
        };
        self.task
            .classes()
            .into_iter()
            .filter_map(|(label, class)| Some((class, weight(label)? as f32)))
            .collect()
    }
}
