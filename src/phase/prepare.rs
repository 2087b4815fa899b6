//! `prepare`: a task's files to typed rows in three splits, and a report of what they hold.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Context, Inputs, Job, Phase, Step, StepId};
use crate::data::{self, Answer, Columns, Labelled, Row, SetAside, Summary, limits, lines};
use crate::error::bad_input;
use crate::log;
use crate::recipe::{Files, Head, TaskSettings};
use crate::store::{Digest, atomic};
use crate::task::Schema;
use crate::task::metrics::Gold;

/// A label with fewer training rows is pointed out.
const RARE: usize = 5;
pub const TRAIN: &str = "train.json";
pub const VALIDATION: &str = "validation.json";
pub const TEST: &str = "test.json";
pub const REPORT: &str = "report.json";

pub struct Prepare<'a> {
    pub name: &'a str,
    pub settings: &'a TaskSettings,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub columns: Columns,
    pub one_label: bool,
    /// Whether the rows that gates are judged on say where their values stand.
    pub offsets: bool,
    pub files: BTreeMap<String, Digest>,
    /// Rows in all the files: those of the splits, and those set aside.
    pub rows_read: usize,
    /// By split. A held-out row is set aside only if it has no answer.
    pub set_aside: BTreeMap<String, Vec<SetAside>>,
    pub splits: BTreeMap<String, Summary>,
}

/// The set that gates are judged on: its name, and its file.
pub fn judged_set(task: &TaskSettings) -> (&'static str, &'static str) {
    if task.test.is_some() { ("test", TEST) } else { ("validation", VALIDATION) }
}

/// Where a further set's rows are kept.
pub fn set_file(set: &str) -> String {
    format!("sets/{set}.json")
}

impl Prepare<'_> {
    /// Each split's name, the keys at which the recipe gives it, and its files.
    fn files(&self, context: &Context) -> Vec<(&str, Vec<&str>, Vec<PathBuf>)> {
        let TaskSettings { train, validation, test, sets, .. } = self.settings;
        let given = [("train", Some(train)), ("validation", validation.as_ref()), ("test", test.as_ref())];
        let given = given.into_iter().filter_map(|(split, files)| Some((split, vec![split], files?)));
        let further = sets.iter().map(|(name, set)| (name.as_str(), vec!["sets", name, "file"], &set.file));
        let resolved =
            |files: &Files| files.paths().iter().map(|path| context.recipe.resolve(path)).collect();
        given
            .chain(further)
            .map(|(split, keys, files)| (split, [vec!["tasks", self.name], keys].concat(), resolved(files)))
            .collect()
    }

    fn digests(&self, context: &Context) -> Result<BTreeMap<String, Digest>> {
        let mut digests = BTreeMap::new();
        for (split, keys, paths) in self.files(context) {
            let unreadable = |error| {
                context.recipe.source.error(
                    &keys,
                    format!("{error:#}"),
                    "paths are taken from the recipe's own folder",
                )
            };
            for (number, path) in (1..).zip(&paths) {
                let name = if paths.len() == 1 { split.into() } else { format!("{split} {number}") };
                digests.insert(name, context.digests.of_file(path).map_err(unreadable)?);
            }
        }
        Ok(digests)
    }

    /// Each split, in the recipe's order.
    fn read(&self, context: &Context) -> Result<Vec<(&str, Labelled)>> {
        let (files, reading) = (self.files(context), self.settings.reading());
        let mut splits: Vec<(&str, Labelled)> = files
            .iter()
            .map(|(split, _, paths)| Ok((*split, reading.labelled(paths)?)))
            .collect::<Result<_>>()?;
        if splits.iter().all(|(_, split)| split.lists_at_most_one()) {
            splits
                .iter_mut()
                .filter(|(_, split)| split.always_lists)
                .for_each(|(_, split)| split.take_single_labels());
        }
        let form = |split: &Labelled| split.rows.first().map(|row| std::mem::discriminant(&row.answer));
        for ((_, split), (_, _, paths)) in splits.iter().zip(&files) {
            if split.rows.is_empty() {
                return Err(bad_input(
                    format!("{} has no row with a label", paths[0].display()),
                    "label some rows",
                ));
            } else if form(split) != form(&splits[0].1) {
                let message = format!(
                    "only one of {} and {} has lists of labels",
                    paths[0].display(),
                    files[0].2[0].display()
                );
                return Err(bad_input(message, "give a list in every row of every file, or in none"));
            }
        }
        let Labelled { rows, set_aside, .. } = &mut splits[0].1;
        let blank = rows.extract_if(.., |row| row.text.trim().is_empty());
        set_aside.extend(blank.map(|row| SetAside { line: row.line, reason: "the text is empty".into() }));
        for (split, Labelled { set_aside, .. }) in
            splits.iter().filter(|(_, split)| !split.set_aside.is_empty())
        {
            let (count, places) = (set_aside.len(), lines(set_aside.iter().map(|row| &row.line)));
            self.warn(
                split,
                format!("{count} rows set aside, on {places}; the first because {}", set_aside[0].reason),
            );
        }
        Ok(splits)
    }

    fn warn(&self, split: &str, what: String) {
        log::warn(format_args!("prepare {}: {split}: {what}", self.name));
    }

    fn announce(&self, split: &str, summary: &Summary, known: &[&str], context: &Context) {
        let (name, Summary { rows, labels, characters, duplicates, .. }) = (self.name, summary);
        let (fewest, most) = (labels.values().min().unwrap_or(&0), labels.values().max().unwrap_or(&0));
        log::info(format_args!(
            "prepare {name}: {split} has {rows} rows, {} labels or fields ({fewest} to {most} of each), {} characters at the median ({} at most), {duplicates} duplicates",
            labels.len(),
            characters.p50,
            characters.max,
        ));
        let warn = |what: String| self.warn(split, what);
        let some = |labels: Vec<&String>| {
            (!labels.is_empty()).then(|| {
                format!(
                    "{:?}{}",
                    &labels[..labels.len().min(20)],
                    if labels.len() > 20 { " and more" } else { "" }
                )
            })
        };
        if !summary.conflicting_lines.is_empty() {
            warn(format!("a text repeats with another answer on {}", lines(&summary.conflicting_lines)));
        }
        for (how, by_split) in
            [("also stand", &summary.overlap_lines), ("have a near-duplicate", &summary.near_lines)]
        {
            for (other, shared) in by_split.iter().filter(|(_, shared)| !shared.is_empty()) {
                warn(format!("{} rows {how} in {other}, on {}", shared.len(), lines(shared)));
            }
        }
        for group in summary.lookalike_labels().into_iter().take(20) {
            warn(format!("{group:?} differ only in case or spaces, and are kept apart"));
        }
        if let Some(unseen) =
            some(labels.keys().filter(|label| known.binary_search(&label.as_str()).is_err()).collect())
        {
            warn(format!("training lacks {unseen}, which will count as missed"));
        }
        if let Some(rare) = some(
            labels
                .iter()
                .filter(|(_, count)| split == "train" && **count < RARE)
                .map(|(label, _)| label)
                .collect(),
        ) {
            warn(format!("{rare} are rare, with fewer than {RARE} rows each, and will be learned poorly"));
        }
        // The count of tokens is not known yet, but a word takes at least one.
        for (model, settings) in context
            .recipe
            .models
            .iter()
            .filter(|(_, model)| model.task == name && model.head != Some(Head::Spans))
        {
            if summary.most_words > settings.max_length {
                warn(format!(
                    "the longest text has {} words; `{model}` reads {} tokens at a time, so texts may be cut",
                    summary.most_words, settings.max_length
                ));
            }
        }
    }

    fn check_learnable(
        &self,
        context: &Context,
        known: &[&str],
        one_label: bool,
        validation: &[Row],
    ) -> Result<()> {
        let file = self.files(context)[0].2[0].display().to_string();
        let (message, help) = if known.len() <= usize::from(one_label) {
            (
                format!("{file} has nothing to learn: its labels or fields are {known:?}"),
                "give rows of two or more labels, or rows that have fields",
            )
        } else if known.len() > limits::LABELS {
            (
                format!("{file} has {} labels or fields, and the limit is {}", known.len(), limits::LABELS),
                "check that `label` is the right column",
            )
        } else if validation.is_empty() {
            (
                format!("{file} has too few rows of each label to spare any for validation"),
                "add rows, name a `validation` file, or check that `label` is the right column",
            )
        } else {
            return Ok(());
        };
        Err(bad_input(message, help))
    }
}

impl Step for Prepare<'_> {
    fn id(&self) -> StepId {
        Phase::Prepare.of(self.name)
    }

    fn needs(&self) -> Vec<StepId> {
        Vec::new()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let inputs = Inputs::new(2).with("reading", self.settings.reading());
        let inputs = inputs.with("seed", self.settings.validation.is_none().then_some(self.settings.seed));
        Ok(self
            .digests(context)?
            .iter()
            .fold(inputs, |inputs, (split, digest)| inputs.with(&format!("the {split} file"), digest)))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let mut read = self.read(context)?;
        let rows_read = read.iter().map(|(_, split)| split.rows.len() + split.set_aside.len()).sum();
        let set_aside = read
            .iter_mut()
            .map(|(name, split)| ((*name).to_owned(), std::mem::take(&mut split.set_aside)))
            .collect();
        let Labelled { rows: mut train, text_column, .. } = read.remove(0).1;
        let mut held_out: Vec<(&str, Vec<Row>)> =
            read.into_iter().map(|(name, split)| (name, split.rows)).collect();
        if self.settings.validation.is_none() {
            let validation;
            (train, validation) = data::split(train, self.settings.seed);
            held_out.insert(0, ("validation", validation));
        }
        let schema = Schema::learn(&train);
        let (known, one_label) =
            (schema.names(), train.iter().all(|row| matches!(row.answer, Answer::Label(_))));
        self.check_learnable(context, &known, one_label, &held_out[0].1)?;

        let mut splits = BTreeMap::from([("train".to_owned(), Summary::of(&train, &[]))]);
        self.announce("train", &splits["train"], &known, context);
        let (earlier, mut offsets) = ([("train", &train[..]), ("validation", &held_out[0].1[..])], false);
        for (split, rows) in &held_out {
            let summary = Summary::of(rows, &earlier[..if *split == "test" { 2 } else { 1 }]);
            self.announce(split, &summary, &known, context);
            if *split == judged_set(self.settings).0 {
                offsets = rows
                    .iter()
                    .flat_map(|row| row.answer.placed_items())
                    .all(|(_, _, start)| start.is_some());
            }
            let file = if self.settings.sets.contains_key(*split) {
                set_file(split)
            } else {
                format!("{split}.json")
            };
            let gold = Gold::new(rows.clone(), &train, summary.overlap_lines["train"].len());
            atomic::write_with(&job.folder.join(file), |file| Ok(serde_json::to_writer(file, &gold)?))?;
            splits.insert((*split).into(), summary);
        }
        atomic::write_with(&job.folder.join(TRAIN), |file| Ok(serde_json::to_writer(file, &train)?))?;
        let TaskSettings { kind, label, fields, label_separator, tags, offsets: counted, .. } =
            self.settings.clone();
        let columns =
            Columns { kind, text: text_column, label, fields, label_separator, tags, offsets: counted };
        let report = Report {
            columns,
            one_label,
            offsets,
            files: self.digests(context)?,
            rows_read,
            set_aside,
            splits,
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
