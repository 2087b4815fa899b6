//! The rules of a recipe that its types cannot hold: ranges, references and keys that clash.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::settings::*;
use super::source::Source;
use crate::error::suggest;

/// A table of the recipe, for errors about its keys.
struct Section<'a> {
    source: &'a Source,
    keys: Vec<&'a str>,
}

impl<'a> Section<'a> {
    fn inner(&self, key: &'a str) -> Self {
        Self { source: self.source, keys: [self.keys.as_slice(), &[key]].concat() }
    }

    fn require(
        &self,
        holds: bool,
        key: &'a str,
        message: impl AsRef<str>,
        help: impl Into<String>,
    ) -> Result<()> {
        if holds { Ok(()) } else { Err(self.source.error(&self.inner(key).keys, message, help)) }
    }

    fn within(&self, key: &'a str, value: f64, range: RangeInclusive<f64>) -> Result<()> {
        let help = format!("give a value from {} to {}", range.start(), range.end());
        self.require(range.contains(&value), key, format!("{value} is out of range"), help)
    }

    fn distinct<T: Ord>(&self, key: &'a str, items: &[T]) -> Result<()> {
        self.require(!items.is_empty(), key, "the list is empty", "name at least one, or remove the key")?;
        let distinct = items.iter().collect::<BTreeSet<_>>().len() == items.len();
        self.require(distinct, key, "the list holds the same entry twice", "name each once")
    }

    /// Names become folder names and parts of references.
    fn named(&self, name: &'a str) -> Result<Self> {
        let valid = name.len() <= 100
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let help = "start with a letter or digit, and use up to 100 letters, digits, `-`, `_` and `.`";
        self.require(valid, name, "this cannot be a name", help)?;
        Ok(self.inner(name))
    }
}

pub fn document(document: &Document, source: &Source) -> Result<()> {
    let root = Section { source, keys: Vec::new() };
    let version = document.version.unwrap_or(1);
    root.require(
        version == 1,
        "version",
        format!("version {version} is not known"),
        "this release reads version 1",
    )?;
    root.require(!document.tasks.is_empty(), "tasks", "the recipe has no task", "add a [tasks.NAME] table")?;
    for (name, settings) in &document.tasks {
        task(&root.inner("tasks").named(name)?, settings)?;
    }
    for (name, settings) in &document.models {
        let section = root.inner("models").named(name)?;
        let (known, help) =
            (document.tasks.contains_key(&settings.task), suggest(&settings.task, document.tasks.keys()));
        section.require(known, "task", format!("there is no task `{}`", settings.task), help)?;
        model(&section, settings)?;
    }
    let measure = root.inner("measure");
    measure.within("requests", document.measure.requests as f64, 1.0..=1e6)?;
    measure.within("warmup", document.measure.warmup as f64, 0.0..=1e6)?;
    measure.within("timeout_seconds", document.measure.timeout_seconds, 0.001..=86_400.0)
}

fn task<'a>(section: &Section<'a>, task: &'a TaskSettings) -> Result<()> {
    if let Some(fields) = &task.fields {
        section.distinct("fields", fields)?;
        let help = "remove `fields`, or set kind = \"extract\"";
        section.require(
            task.kind == Kind::Extract,
            "fields",
            "`fields` clashes with kind = \"classify\"",
            help,
        )?;
        section.require(
            task.label.is_none(),
            "fields",
            "`fields` clashes with `label`",
            "keep one of the two",
        )?;
    }
    gates(section, &task.gates)
}

fn model<'a>(section: &Section<'a>, model: &'a ModelSettings) -> Result<()> {
    section.require(!model.base.is_empty(), "base", "the base is empty", "give a hub id or a folder")?;
    section.distinct("formats", &model.formats)?;
    section.distinct("exports", &model.exports)?;
    section.within("max_length", model.max_length as f64, 1.0..=131_072.0)?;
    match &model.layers {
        Some(Layers::First(count)) => {
            section.require(*count > 0, "layers", "no layer is kept", "keep 1 or more")?
        }
        Some(Layers::Chosen(layers)) => section.distinct("layers", layers)?,
        None => {}
    }
    for (export, settings) in &model.export {
        let word = export.to_string();
        let table = section.inner("export");
        let (listed, help) =
            (model.exports.contains(export), "add it to `exports`, or remove these settings");
        table.require(listed, &word, format!("`{word}` is not in `exports`"), help)?;
        let applies = settings.reduce_range.is_none() || *export == Export::OnnxInt8;
        table.inner(&word).require(
            applies,
            "reduce_range",
            "only onnx-int8 has this setting",
            "remove it",
        )?;
        gates(&table.inner(&word), &settings.gates)?;
    }
    let (table, train) = (section.inner("train"), &model.train);
    table.within("epochs", train.epochs.unwrap_or(1) as f64, 0.0..=1e5)?;
    table.within("batch_size", train.batch_size as f64, 1.0..=1e6)?;
    for (key, value) in [("learning_rate", train.learning_rate), ("clip", train.clip)] {
        table.require(
            value > 0.0 && value.is_finite(),
            key,
            format!("{value} is out of range"),
            "give a number above 0",
        )?;
    }
    table.within("embedding_rate", train.embedding_rate, 0.0..=100.0)?;
    table.within("weight_decay", train.weight_decay, 0.0..=10.0)?;
    table.within("warmup", train.warmup, 0.0..=1.0)?;
    table.within("swap_values", train.swap_values, 0.0..=1.0)?;
    table.within("checkpoint_seconds", train.checkpoint_seconds, 0.0..=1e6)?;
    gates(section, &model.gates)
}

fn gates<'a>(section: &Section<'a>, gates: &'a Gates) -> Result<()> {
    let table = section.inner("gates");
    let known = [QUALITY_FIGURES, CALIBRATION_FIGURES].concat();
    for (key, limit) in gates {
        table.require(
            known.contains(&key.as_str()),
            key,
            format!("unknown key `{key}`"),
            suggest(key, &known),
        )?;
        let bounds: Vec<f64> = limit.min.into_iter().chain(limit.max).collect();
        let usable = !bounds.is_empty() && bounds.iter().all(|bound| bound.is_finite());
        table.require(
            usable,
            key,
            "the gate has no usable limit",
            "give `min`, `max` or both, as finite numbers",
        )?;
        table.require(
            bounds.is_sorted(),
            key,
            "`min` is above `max`",
            "nothing could pass; change one of them",
        )?;
    }
    Ok(())
}
