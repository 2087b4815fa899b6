//! A few rows of each label, or only names, on a sentence encoder. A head is fitted to its frozen embeddings, where
//! cross-validation takes the place of held-out rows. Fine-tuning then pulls each text towards its label's row of that
//! head, and away from the others.

mod learnt;
pub mod names;
mod spreading;
mod study;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::row::{Answer, Line, Row};
use toolkit_runtime::task::Task;

pub use self::learnt::Learnt;
use self::learnt::{SAMPLE, first_scale};
use self::names::Descriptions;
pub use self::study::Findings;
use self::study::Material;
use crate::device::TrainDevice;
use crate::frozen::embedding::{Embeddings, features};
use crate::frozen::folds;
use crate::frozen::logistic::{self, Labelled};
use crate::options::TrainSettings;
use crate::settings::encoder_rate;

/// Rows are few up to this many a label, on average.
const FEW_A_LABEL: usize = 25;
const MOST_ROWS: usize = 2000;
/// Of more, a sample is used: finding neighbours grows with the square.
pub const MOST_UNLABELLED: usize = 20_000;

/// What a task has beside its labelled rows.
#[derive(Default)]
pub struct Hints {
    pub descriptions: Descriptions,
    pub unlabelled: Vec<String>,
    /// Whether another model teaches this one, and so answers the `unlabelled` texts.
    pub has_teacher: bool,
}

pub fn are_few(rows: usize, labels: usize) -> bool {
    rows <= MOST_ROWS.min(FEW_A_LABEL * labels.max(4))
}

pub struct FewShot {
    names: Vec<Row>,
    /// Without answers.
    pub unlabelled: Vec<Row>,
    /// Once the rows have been studied.
    pub learnt: Option<Learnt>,
}

impl FewShot {
    /// Adds the names of `labels` to `rows`.
    pub fn new(labels: &[&str], rows: &mut Vec<Row>, hints: Hints) -> Self {
        let names: Vec<Row> =
            labels.iter().flat_map(|label| names::rows_of(label, &hints.descriptions)).collect();
        rows.retain(|row| !names.contains(row));
        rows.extend_from_slice(&names);
        let mut seen: HashSet<String> = rows.iter().map(Row::folded).collect();
        let unanswered = |text| Row::new(Line::InFile("unlabelled".into()), text, Answer::Labels(Vec::new()));
        let mut unlabelled: Vec<Row> = hints.unlabelled.into_iter().map(unanswered).collect();
        unlabelled.retain(|row| seen.insert(row.folded()));
        unlabelled.sort_by_cached_key(|row| Digest::of(&row.text));
        unlabelled.truncate(MOST_UNLABELLED);
        Self { names, unlabelled, learnt: None }
    }

    /// `rows` become what is to be trained on: the user's own, and the names and the unlabelled texts that help.
    pub fn study(
        &mut self,
        task: &Task,
        rows: &mut Vec<Row>,
        (arch, weights): (&Architecture, Weights),
        device: &TrainDevice,
    ) -> Result<()> {
        rows.retain(|row| !self.names.contains(row));
        let labelled: HashSet<String> = rows.iter().map(Row::folded).collect();
        self.unlabelled.retain(|row| !labelled.contains(&row.folded()));
        let all: Vec<&Row> = rows.iter().chain(&self.unlabelled).chain(&self.names).collect();
        let texts: Vec<&str> = all.iter().map(|row| row.text.as_str()).collect();
        let embeddings = Embeddings::new(features(task, arch, device.load(arch, weights).as_ref(), &texts)?);

        let labels = task.head.schema().names();
        let classes: HashMap<&str, usize> = labels.iter().copied().zip(0..).collect();
        let with_class = |row: usize| Some(Labelled::new(row, classes[all[row].answer.items().first()?.0]));
        let material = Material {
            vectors: &embeddings.vectors,
            rows: (0..rows.len()).filter_map(with_class).collect(),
            folds: folds::assign(rows),
            unlabelled: self.unlabelled.len(),
            names: (rows.len()..all.len()).filter_map(with_class).collect(),
            classes: labels.len(),
        };
        let mut study = material.study();
        let mut unseen = Vec::new();
        if study.cross_validated.is_some() && !study.pseudo_labelled.is_empty() {
            // A tenth at most.
            let stride = self.unlabelled.len().div_ceil(SAMPLE).max(10);
            unseen.extend(self.unlabelled.iter().step_by(stride).cloned());
            study.pseudo_labelled.retain(|one| !(one.row - rows.len()).is_multiple_of(stride));
        }
        let added = [study.names.as_slice(), &study.pseudo_labelled].concat();
        let known = [material.rows.as_slice(), &added].concat();
        let scale = first_scale(&logistic::logits(&embeddings.vectors, &study.weights), &known);
        let as_row =
            |one: &Labelled| Row { answer: Answer::Label(labels[one.class].into()), ..all[one.row].clone() };
        let added: Vec<Row> = added.iter().map(as_row).collect();
        self.learnt = Some(Learnt {
            findings: study.findings,
            labelled: rows.len(),
            pseudo_labelled: study.pseudo_labelled.len(),
            head: study.weights * (scale / embeddings.length),
            unseen,
            folds: material.folds,
            cross_validated: study.cross_validated,
        });
        rows.extend(added);
        Ok(())
    }
}

/// Fills in what the recipe leaves open, for this many rows of all kinds.
pub fn settings(given: &TrainSettings, arch: &Architecture, rows: usize) -> TrainSettings {
    const STEPS: usize = 145;
    let is_large = rows > 2 * MOST_ROWS;
    let batch_size = given.batch_size.unwrap_or(if is_large { 32 } else { 16 });
    let epochs = STEPS.div_ceil(rows.div_ceil(batch_size).max(1)).clamp(if is_large { 2 } else { 3 }, 12);
    let for_lora = if given.lora.is_some() { 5.0 } else { 1.0 };
    TrainSettings {
        batch_size: Some(batch_size),
        epochs: given.epochs.or(Some(epochs)),
        learning_rate: given.learning_rate.or(Some((for_lora * encoder_rate(arch) / 3.0).min(1e-3))),
        // Most words of new texts stand in no row, so the table stays as they will find it.
        embedding_rate: given.embedding_rate.or(Some(0.0)),
        label_smoothing: given.label_smoothing.or(Some(0.0)),
        ..given.clone()
    }
}
