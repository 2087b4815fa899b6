//! The rules of a recipe that its types cannot hold: ranges, references and keys that clash.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::figures::*;
use super::settings::*;
use super::source::Source;
use crate::error::suggest;
use crate::store;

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
        self.require(store::is_name(name), name, "this cannot be a name", store::NAMES)?;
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
        head(&section, settings, document.tasks[&settings.task].kind)?;
        teacher(&section, name, document)?;
    }
    let measure = root.inner("measure");
    measure.within("requests", document.measure.requests as f64, 1.0..=1e6)?;
    measure.within("latency_budget_ms", document.measure.latency_budget_ms, 0.001..=1e7)?;
    if let Some(levels) = &document.measure.concurrency {
        measure.distinct("concurrency", levels)?;
        levels.iter().try_for_each(|level| measure.within("concurrency", *level as f64, 1.0..=1024.0))?;
    }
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
    for (key, files) in
        [("train", Some(&task.train)), ("validation", task.validation.as_ref()), ("test", task.test.as_ref())]
    {
        let Some(paths) = files.map(Files::paths) else { continue };
        section.distinct(key, paths)?;
        let plain = paths.iter().all(|path| !path.to_string_lossy().contains(char::is_control));
        section.require(
            plain,
            key,
            "a backslash in this path was read as an escape",
            "write paths with /, or in 'single quotes'",
        )?;
    }
    section.require(
        task.separator.is_none_or(|one| one.is_ascii()),
        "separator",
        "this cannot be a separator",
        "give one ASCII character",
    )?;
    section.require(
        task.label_separator.as_deref() != Some(""),
        "label_separator",
        "it is empty",
        "give what stands between two labels",
    )?;
    for (name, set) in &task.sets {
        let own = section.inner("sets").named(name)?;
        section.inner("sets").require(
            !["train", "validation", "test"].contains(&name.as_str()),
            name,
            "a split has this name",
            "choose another",
        )?;
        own.distinct("file", set.file.paths())?;
        gates(&own, &set.gates)?;
    }
    gates(section, &task.gates)
}

fn model<'a>(section: &Section<'a>, model: &'a ModelSettings) -> Result<()> {
    section.require(!model.base.is_empty(), "base", "the base is empty", "give a hub id or a folder")?;
    section.distinct("formats", &model.formats)?;
    section.distinct("exports", &model.exports)?;
    section.within("max_length", model.max_length as f64, 1.0..=131_072.0)?;
    match &model.layers {
        Some(Layers::Count(count)) => {
            section.require(*count > 0, "layers", "no layer is kept", "keep 1 or more")?
        }
        Some(Layers::Chosen(layers)) => section.distinct("layers", layers)?,
        Some(Layers::Search(_)) => {
            let help = "a search trains its candidates; remove one of the two";
            section.require(
                model.train.epochs != Some(0),
                "layers",
                "\"auto\" clashes with epochs = 0",
                help,
            )?
        }
        None => {}
    }
    section.within("tolerance", model.tolerance.unwrap_or(0.0), 0.0..=1.0)?;
    section.within("abstain", model.abstain.unwrap_or(0.0), 0.0..=1.0)?;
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
    training(&section.inner("train"), &model.train)?;
    gates(section, &model.gates)
}

fn head<'a>(section: &Section<'a>, model: &ModelSettings, kind: Kind) -> Result<()> {
    let (unfit, fit) =
        if kind == Kind::Classify { (Head::Spans, Head::Label) } else { (Head::Label, Head::Spans) };
    let message = format!("head = \"{unfit}\" clashes with the task's kind = \"{kind}\"");
    section.require(model.head != Some(unfit), "head", message, format!("choose \"{fit}\" or \"generate\""))
}

fn teacher<'a>(section: &Section<'a>, name: &str, document: &Document) -> Result<()> {
    let (models, model) = (&document.models, &document.models[name]);
    let Some(teacher) = &model.teacher else {
        let (read, help) =
            (model.unlabelled.is_none() || model.searches(), "name a `teacher`, or set layers = \"auto\"");
        return section.require(read, "unlabelled", "no teacher would answer these texts", help);
    };
    let help = suggest(teacher, models.keys().filter(|other| *other != name));
    section.require(
        models.contains_key(teacher),
        "teacher",
        format!("there is no model `{teacher}`"),
        help,
    )?;
    let help = format!("choose a model whose task is `{}`", model.task);
    section.require(
        models[teacher].task == model.task,
        "teacher",
        format!("`{teacher}` has another task"),
        help,
    )?;
    let mut line =
        std::iter::successors(Some(teacher), |one| models.get(*one)?.teacher.as_ref()).take(models.len());
    section.require(
        line.all(|one| one != name),
        "teacher",
        "the model would teach itself",
        "remove one `teacher` of the circle",
    )
}

fn training<'a>(table: &Section<'a>, train: &'a TrainSettings) -> Result<()> {
    let count = |count: Option<usize>| count.map(|count| count as f64);
    for (key, value, range) in [
        ("epochs", count(train.epochs), 0.0..=1e5),
        ("batch_size", count(train.batch_size), 1.0..=1e6),
        ("micro_batch", count(train.micro_batch), 1.0..=1e7),
        ("lora", count(train.lora), 1.0..=1024.0),
        ("embedding_rate", train.embedding_rate, 0.0..=100.0),
        ("weight_decay", Some(train.weight_decay), 0.0..=10.0),
        ("warmup", Some(train.warmup), 0.0..=1.0),
        ("dropout", train.dropout, 0.0..=0.9),
        ("label_smoothing", train.label_smoothing, 0.0..=0.9),
        ("swap_values", train.swap_values, 0.0..=1.0),
        ("checkpoint_seconds", Some(train.checkpoint_seconds), 0.0..=1e6),
    ] {
        value.map_or(Ok(()), |value| table.within(key, value, range))?;
    }
    let mut positive = vec![("learning_rate", train.learning_rate.unwrap_or(1.0)), ("clip", train.clip)];
    if let Some(ClassWeights::Given(weights)) = &train.class_weights {
        positive.extend(weights.values().map(|weight| ("class_weights", *weight)));
    }
    positive.into_iter().try_for_each(|(key, value)| {
        table.require(
            value > 0.0 && value.is_finite(),
            key,
            format!("{value} is out of range"),
            "give a number above 0",
        )
    })
}

fn gates<'a>(section: &Section<'a>, gates: &'a Gates) -> Result<()> {
    let table = section.inner("gates");
    let known = if section.keys.get(2) == Some(&"sets") {
        QUALITY_FIGURES.iter().copied().filter(|figure| !DRIFT_FIGURES.contains(figure)).collect()
    } else {
        [QUALITY_FIGURES, CALIBRATION_FIGURES, LOAD_FIGURES].concat()
    };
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
