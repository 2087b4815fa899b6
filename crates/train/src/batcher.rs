//! An epoch's batches. They follow from the seed and the epoch alone, so a resumed run sees the same ones.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rayon::prelude::*;
use toolkit_runtime::example::Example;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::row::Row;
use toolkit_runtime::task::Task;

use crate::augment::Augmenter;
use crate::joining::join_some;
use crate::options::ClassWeights;
use crate::settings::Settings;
use crate::teacher::{Answered, TeacherAnswers};
use crate::training::Training;
use crate::vocabulary::Fragments;

/// Rows are sorted by length within pools of this many batches. Sorting them all would fill a batch with
/// one kind of row, since length tells of the answer.
const POOL: usize = 8;

pub struct Batcher<'a> {
    task: &'a Task,
    rows: &'a [Row],
    settings: &'a Settings,
    fragments: Option<&'a Fragments>,
    teacher: Option<&'a TeacherAnswers>,
    /// For each of the teacher's classes, the student's.
    student_classes: Vec<Option<u32>>,
    /// The teacher's answers to `rows`, by their text.
    answered: HashMap<&'a str, &'a Answered>,
    /// Those of the unlabelled texts that can be trained on.
    pseudo_labelled: Vec<&'a Answered>,
    /// From [`windows_of`].
    windows: usize,
}

/// What the batches of these rows hold together: a spans head's windows, each of which has targets of its own, or else rows.
pub fn windows_of(task: &Task, rows: &[Row]) -> usize {
    if task.head.kind().reads() != Reads::EachToken {
        return rows.len();
    }
    let max_length = task.head.lengths().max_length;
    let windows = |row: &Row| {
        if row.text.len() < max_length { 1 } else { task.examples(row, 0).map_or(1, |all| all.len()) }
    };
    rows.par_iter().map(windows).sum()
}

/// One row of an epoch.
struct Sample<'a> {
    row: Cow<'a, Row>,
    /// Used if `row` cannot be trained on.
    fallback: &'a Row,
    soft_target: Option<SoftTarget<'a>>,
}

/// A teacher's answer, and its share of the target.
#[derive(Clone, Copy)]
struct SoftTarget<'a> {
    answered: &'a Answered,
    share: f32,
}

impl<'a> Batcher<'a> {
    pub fn new(training: &'a Training, rows: &'a [Row], teacher: Option<&'a TeacherAnswers>) -> Self {
        let Training { task, ref settings, fragments, .. } = *training;
        let student_classes = teacher.map(|teacher| teacher.classes_in(task)).unwrap_or_default();
        let of_rows = teacher.iter().flat_map(|teacher| &teacher.rows);
        let answered = of_rows.map(|answered| (answered.row.text.as_str(), answered)).collect();
        let fits = |answered: &&Answered| {
            (0..task.head.formats()).all(|prompt| task.examples(&answered.row, prompt).is_ok())
        };
        let pseudo_labelled = teacher.iter().flat_map(|teacher| &teacher.unlabelled).filter(fits).collect();
        let windows = windows_of(task, rows);
        Self { task, rows, settings, fragments, teacher, student_classes, answered, pseudo_labelled, windows }
    }

    pub fn unlabelled_used(&self) -> usize {
        self.pseudo_labelled.len()
    }

    /// An epoch takes as many of the altered copies as there are rows, and the next goes on from there.
    fn altered(&self, epoch: usize) -> impl Iterator<Item = &'a Answered> {
        let all = self.teacher.map_or(&[][..], |teacher| &teacher.altered);
        let count = all.len().min(self.rows.len());
        (epoch * count..(epoch + 1) * count).map(move |number| &all[number % all.len()])
    }

    pub fn steps_per_epoch(&self) -> usize {
        let rows = self.rows.len() + self.pseudo_labelled.len() + self.altered(0).count();
        (rows * self.windows / self.rows.len().max(1)).max(rows).div_ceil(self.settings.batch_size)
    }

    /// Each row stands once, and takes the prompt formats in turn from one epoch to the next.
    pub fn batches(&self, epoch: usize) -> Result<Vec<Vec<Example>>> {
        let mut random = self.stream(epoch as u64 + 1);
        let mut samples = self.labelled_samples(&mut random);
        let pseudo_labelled = self.pseudo_labelled.iter().map(|answered| (*answered, &answered.row));
        for (answered, fallback) in pseudo_labelled.chain(self.altered(epoch).zip(self.rows)) {
            let soft_target = Some(SoftTarget { answered, share: 1.0 });
            samples.push(Sample { row: Cow::Borrowed(&answered.row), fallback, soft_target });
        }

        let prompts = self.prompts(samples.len(), epoch);
        let class_weights = self.class_weights();
        let mut coin = self.stream(u64::MAX - epoch as u64);
        let in_fragments: Vec<bool> =
            samples.iter().map(|_| coin.random_bool(self.settings.fragments)).collect();
        let examples: Vec<Vec<Example>> = (&samples, prompts, in_fragments)
            .into_par_iter()
            .map(|(sample, prompt, in_fragments)| self.examples(sample, prompt, in_fragments, &class_weights))
            .collect::<Result<_>>()?;
        if self.task.head.kind().reads() == Reads::EachToken {
            return Ok(self.batches_of_windows(examples.into_iter().flatten().collect(), &mut random));
        }
        Ok(self.shuffled_batches(examples, &mut random))
    }

    fn stream(&self, number: u64) -> ChaCha8Rng {
        let mut random = ChaCha8Rng::seed_from_u64(self.settings.seed);
        random.set_stream(number);
        random
    }

    /// The training rows, some with their values exchanged. The teacher has seen only the others.
    fn labelled_samples(&self, random: &mut ChaCha8Rng) -> Vec<Sample<'_>> {
        let augmenter = Augmenter::new(self.task, self.rows);
        let mut samples = Vec::new();
        for row in self.rows {
            if let Some(varied) = augmenter.vary(row, self.settings.swap_values, random) {
                samples.push(Sample { row: Cow::Owned(varied), fallback: row, soft_target: None });
            } else {
                let soft_target =
                    self.answered.get(row.text.as_str()).map(|answered| SoftTarget { answered, share: 0.5 });
                samples.push(Sample { row: Cow::Borrowed(row), fallback: row, soft_target });
            }
        }
        samples
    }

    /// The prompt format of each sample. The same stream serves every epoch, so that they move on by one.
    fn prompts(&self, samples: usize, epoch: usize) -> Vec<usize> {
        let formats = self.task.head.formats();
        let mut random = self.stream(0);
        (0..samples).map(|_| (random.random_range(0..formats) + epoch) % formats).collect()
    }

    fn examples(
        &self,
        sample: &Sample,
        prompt: usize,
        in_fragments: bool,
        class_weights: &BTreeMap<u32, f32>,
    ) -> Result<Vec<Example>> {
        let examples = match self.fragments.filter(|_| in_fragments) {
            Some(fragments) => fragments.examples(&self.task.head, &sample.row),
            None => self.task.examples(&sample.row, prompt),
        };
        let Ok(mut examples) = examples else {
            return self.task.examples(sample.fallback, prompt);
        };
        for example in &mut examples {
            if let Some(teacher) = self.teacher
                && let Some(soft) = sample.soft_target
            {
                teacher.blend(example, soft.answered, &self.student_classes, soft.share);
            }
            // With several labels, the loss applies the weights.
            if !self.task.has_several_labels() {
                weigh_classes(example, class_weights);
            }
        }
        Ok(examples)
    }

    /// `by_row` holds each row's examples, which stay in one batch.
    fn shuffled_batches(&self, mut by_row: Vec<Vec<Example>>, random: &mut ChaCha8Rng) -> Vec<Vec<Example>> {
        let batch_size = self.settings.batch_size;
        by_row.shuffle(random);
        for pool in by_row.chunks_mut(POOL * batch_size) {
            pool.sort_by_key(|examples| examples[0].ids.len());
        }
        let mut remaining = by_row.into_iter();
        let mut batches: Vec<Vec<Example>> = Vec::new();
        for _ in 0..self.steps_per_epoch() {
            batches.push(remaining.by_ref().take(batch_size).flatten().collect());
        }
        batches.shuffle(random);
        batches
    }

    /// A row's windows vary in number with its values and fragments, so they are shared out evenly among the steps.
    fn batches_of_windows(&self, mut windows: Vec<Example>, random: &mut ChaCha8Rng) -> Vec<Vec<Example>> {
        windows.shuffle(random);
        let steps = self.steps_per_epoch();
        let batch = |step: usize| {
            let start = step * windows.len() / steps;
            let end = ((step + 1) * windows.len() / steps).max(start + 1);
            join_some(&windows[start..end], self.settings.join_rows, self.task, random)
        };
        (0..steps).map(batch).collect()
    }

    /// Balanced weights make each label count alike, as scikit-learn's do.
    pub fn class_weights(&self) -> BTreeMap<u32, f32> {
        let Some(chosen) = &self.settings.class_weights else { return BTreeMap::new() };
        let mut counts: BTreeMap<&str, f64> = BTreeMap::new();
        for (label, _) in self.rows.iter().flat_map(|row| row.answer.items()) {
            *counts.entry(label).or_default() += 1.0;
        }
        let mean = counts.values().sum::<f64>() / counts.len() as f64;
        let weight = |label: &str| match chosen {
            ClassWeights::Balanced(_) => counts.get(label).map(|count| mean / count),
            ClassWeights::Given(given) => given.get(label).copied(),
        };
        let classes = self.task.head.classes();
        classes.into_iter().filter_map(|(label, class)| Some((class, weight(label)? as f32))).collect()
    }
}

fn weigh_classes(example: &mut Example, class_weights: &BTreeMap<u32, f32>) {
    for target in example.targets.iter_mut().filter(|target| target.about.is_some()) {
        for (class, weight) in &mut target.classes {
            *weight *= class_weights.get(class).unwrap_or(&1.0);
        }
    }
}
