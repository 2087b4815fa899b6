//! The rules of a recipe that its types cannot hold: ranges, references and keys that clash.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use toml::Table;
use toolkit_runtime::choices::{Export, PromptChoice};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::suggest;
use toolkit_runtime::head::HeadKind;
use toolkit_runtime::row::folded;
use toolkit_runtime::typed::FieldType;
use toolkit_train::options::{ClassWeights, TrainSettings};

use super::abstain::Abstain;
use super::gates::Gates;
use super::metric::Metric;
use super::section::Section;
use super::settings::{Document, Files, Layers, MeasureSettings, ModelSettings, SetSettings, TaskSettings};
use super::source::Source;

/// `written` is the table that `document` was read from.
pub fn document(document: &Document, written: &Table, source: &Source) -> Result<()> {
    let root = Section::root(source, written);
    let version = document.version.unwrap_or(1);
    let message = format!("version {version} is not known");
    root.require(version == 1, "version", message, "this release reads version 1")?;
    root.require(!document.tasks.is_empty(), "tasks", "the recipe has no task", "add a [tasks.NAME] table")?;
    for (name, settings) in &document.tasks {
        task(&root.inner("tasks").named(name)?, settings)?;
    }
    for (name, settings) in &document.models {
        let section = root.inner("models").named(name)?;
        let Some(task) = document.tasks.get(&settings.task) else {
            let help = suggest(&settings.task, document.tasks.keys());
            return Err(section.error("task", format!("there is no task `{}`", settings.task), help));
        };
        model(&section, settings)?;
        head(&section, settings, task.kind)?;
        teacher(&section, name, &document.models)?;
    }
    measure(&root.inner("measure"), &document.measure)
}

fn task(section: &Section, task: &TaskSettings) -> Result<()> {
    if let Some(fields) = &task.fields {
        section.distinct("fields", &fields.names())?;
        let message = "`fields` clashes with kind = \"classify\"";
        let help = "remove `fields`, or set kind = \"extract\" or \"joint\"";
        section.require(task.kind != Kind::Classify, "fields", message, help)?;
        let message = "`fields` clashes with `label`";
        let help = "keep one of the two, or set kind = \"joint\"";
        section.require(task.label.is_none() || task.kind == Kind::Joint, "fields", message, help)?;
    }
    let help = "set kind = \"joint\"; an extractor's column is named with `label`";
    section.require(
        task.spans.is_none() || task.kind == Kind::Joint,
        "spans",
        "only a joint task has this key",
        help,
    )?;
    types(section, task)?;
    for (key, names) in [("text", &task.text), ("label", &task.label)] {
        if let Some(names) = names {
            section.distinct(key, names.all())?;
        }
    }
    let takes_marks =
        task.kind != Kind::Extract || task.label.as_ref().is_none_or(|names| names.all().len() == 1);
    section.require(
        takes_marks,
        "label",
        "an extractor's answer is one column",
        "name several with `fields`",
    )?;
    task.read_options().stated_text().with_context(|| section.place("template"))?;
    labels(section, task)?;
    for (key, files) in [
        ("train", &task.train),
        ("validation", &task.validation),
        ("test", &task.test),
        ("unlabelled", &task.unlabelled),
    ] {
        if let Some(files) = files {
            split(section, key, files)?;
        }
    }
    let ascii = task.separator.is_none_or(|separator| separator.is_ascii());
    section.require(ascii, "separator", "this cannot be a separator", "give one ASCII character")?;
    let empty = task.label_separator.as_deref() == Some("");
    section.require(!empty, "label_separator", "it is empty", "give what stands between two labels")?;
    for (name, settings) in &task.sets {
        set(&section.inner("sets"), name, settings)?;
    }
    slices(section, task)?;
    gates(section, &task.gates, Metric::all())
}

fn types(section: &Section, task: &TaskSettings) -> Result<()> {
    let help = "remove them, or set kind = \"extract\" or \"joint\"";
    section.require(
        task.types.is_empty() || task.kind != Kind::Classify,
        "types",
        "only fields have types",
        help,
    )?;
    for (field, own) in &task.types {
        let FieldType::Choices(choices) = own else { continue };
        let folded: Vec<String> = choices.iter().map(|choice| folded(choice)).collect();
        let table = section.inner("types");
        table.distinct(field, &folded)?;
        table.require(
            !folded.contains(&String::new()),
            field,
            "a choice is empty",
            "remove it: a blank cell has no value",
        )?;
    }
    let key = if task.locale.is_some() { "locale" } else { "types" };
    task.read_options().field_types().with_context(|| section.place(key))?;
    Ok(())
}

fn labels(section: &Section, task: &TaskSettings) -> Result<()> {
    let Some(labels) = &task.labels else {
        let has_source = task.train.is_some() || task.fields.is_some();
        let help = "name a file of labelled rows, or list the task's `labels`";
        return section.require(has_source, "train", "missing field `train`", help);
    };
    let names = labels.names();
    section.distinct("labels", &names)?;
    let has_blank = names.iter().any(|name| name.trim().is_empty());
    section.require(!has_blank, "labels", "a name is empty", "give it one, or remove it")
}

fn slices(section: &Section, task: &TaskSettings) -> Result<()> {
    if let Some(columns) = &task.slices {
        section.distinct("slices", columns)?;
    }
    let columns = task.slices.as_deref().unwrap_or_default();
    let tables = section.inner("slice_gates");
    for (key, written) in &task.slice_gates {
        let column = key.split_once('=').map_or(key.as_str(), |(column, _)| column);
        let is_sliced = columns.iter().any(|name| name == column || name == key);
        tables.require(is_sliced, key, format!("`{column}` is not in `slices`"), "add it there")?;
        limits(&tables.inner(key), written, scores())?;
    }
    Ok(())
}

/// The metrics that need no trained model to compare with.
fn scores() -> impl Iterator<Item = Metric> {
    Metric::all().filter(|metric| metric.is_quality() && !metric.is_drift())
}

fn split(section: &Section, key: &str, files: &Files) -> Result<()> {
    let paths = files.paths();
    section.distinct(key, paths)?;
    let escaped = paths.iter().any(|path| path.to_string_lossy().contains(char::is_control));
    let message = "a backslash in this path was read as an escape";
    section.require(!escaped, key, message, "write paths with /, or in 'single quotes'")
}

fn set(sets: &Section, name: &str, set: &SetSettings) -> Result<()> {
    let section = sets.named(name)?;
    let taken = ["train", "validation", "test"].contains(&name);
    sets.require(!taken, name, "a split has this name", "choose another")?;
    section.distinct("file", set.file.paths())?;
    gates(&section, &set.gates, scores())
}

fn model(section: &Section, model: &ModelSettings) -> Result<()> {
    section.require(!model.base.is_empty(), "base", "the base is empty", "give a hub id or a folder")?;
    formats(section, &model.formats)?;
    section.distinct("exports", &model.exports)?;
    section.within_if_set("max_length", model.max_length.map(|length| length as f64), 1.0..=131_072.0)?;
    languages(section, model)?;
    layers(section, model)?;
    section.within_if_set("tolerance", model.tolerance, 0.0..=1.0)?;
    model.abstain.map_or(Ok(()), |given| abstain(section, given))?;
    exports(&section.inner("export"), model)?;
    training(&section.inner("train"), &model.train)?;
    gates(section, &model.gates, Metric::all())
}

fn abstain(section: &Section, abstain: Abstain) -> Result<()> {
    let limits: Vec<f64> = abstain.score().into_iter().chain(abstain.novelty()).collect();
    limits.iter().try_for_each(|limit| section.within("abstain", *limit, 0.0..=1.0))?;
    let Some(promise) = abstain.promise() else {
        let has_confidence = matches!(abstain, Abstain::Limits { confidence: Some(_), .. });
        section.require(
            !has_confidence,
            "abstain",
            "`confidence` is that of an `accuracy`",
            "add one, or remove it",
        )?;
        return section.require(
            !limits.is_empty(),
            "abstain",
            "it has no limit",
            "give `accuracy`, `score` or `novelty`",
        );
    };
    let help = "`accuracy` finds the score; keep one of the two";
    section.require(abstain.score().is_none(), "abstain", "`accuracy` clashes with `score`", help)?;
    section.within("abstain", promise.accuracy, 0.01..=0.9999)?;
    section.within("abstain", promise.confidence, 0.5..=0.9999)
}

fn formats(section: &Section, formats: &[PromptChoice]) -> Result<()> {
    for format in formats {
        let PromptChoice::Template(template) = format else { continue };
        let is_usable = template.matches("{text}").count() == 1 && !template.ends_with("{text}");
        let help = r#"write "raw", "chat", or a template with {text} once and something after it, such as "Mail: {text}\nTopic:""#;
        section.require(is_usable, "formats", format!("{template:?} is no format"), help)?;
    }
    section.distinct("formats", formats)
}

fn languages(section: &Section, model: &ModelSettings) -> Result<()> {
    let Some(codes) = &model.languages else { return Ok(()) };
    section.distinct("languages", codes)?;
    let known = toolkit_train::languages::known();
    for code in codes {
        let help = format!("give ISO 639-1 codes, of these: {}", known.join(" "));
        section.require(
            known.contains(&code.as_str()),
            "languages",
            format!("`{code}` is not known"),
            help,
        )?;
    }
    Ok(())
}

fn layers(section: &Section, model: &ModelSettings) -> Result<()> {
    match &model.layers {
        Some(Layers::Count(count)) => {
            section.require(*count > 0, "layers", "no layer is kept", "keep 1 or more")
        }
        Some(Layers::Chosen(layers)) => section.distinct("layers", layers),
        Some(Layers::Search(_)) => {
            let trains = model.train.epochs != Some(0);
            let help = "a search trains its candidates; remove one of the two";
            section.require(trains, "layers", "\"auto\" clashes with epochs = 0", help)
        }
        None => Ok(()),
    }
}

fn exports(table: &Section, model: &ModelSettings) -> Result<()> {
    for (export, settings) in &model.export {
        let name = export.to_string();
        let listed = model.exports.contains(export);
        let help = "add it to `exports`, or remove these settings";
        table.require(listed, &name, format!("`{name}` is not in `exports`"), help)?;

        let section = table.inner(&name);
        let applies = settings.reduce_range.is_none() || *export == Export::OnnxInt8;
        section.require(applies, "reduce_range", "only onnx-int8 has this setting", "remove it")?;
        if let Some(runtime) = settings.runtime {
            let help = "the native engine runs gguf-q8_0, gguf-q4_0, gguf-f16, gguf-bf16 and safetensors";
            section.require(
                runtime.runs(*export),
                "runtime",
                format!("\"{runtime}\" cannot run {name}"),
                help,
            )?;
        }
        gates(&section, &settings.gates, Metric::all())?;
    }
    Ok(())
}

fn head(section: &Section, model: &ModelSettings, kind: Kind) -> Result<()> {
    let Some(head) = model.head else { return Ok(()) };
    let message = format!("head = \"{head}\" clashes with the task's kind = \"{kind}\"");
    let or_generate = if HeadKind::Generate.answers(kind) { " or \"generate\"" } else { "" };
    let help = format!("choose \"{}\"{or_generate}", HeadKind::one_pass(kind));
    section.require(head.answers(kind), "head", message, help)
}

fn teacher(section: &Section, name: &str, models: &BTreeMap<String, ModelSettings>) -> Result<()> {
    let model = &models[name];
    let Some(teacher_name) = &model.teacher else {
        let unused = model.unlabelled.is_some() && !model.searches();
        let help = "name a `teacher`, set layers = \"auto\", or make them the task's `unlabelled`";
        return section.require(!unused, "unlabelled", "no teacher would answer these texts", help);
    };
    let Some(teacher) = models.get(teacher_name) else {
        let help = suggest(teacher_name, models.keys().filter(|other| *other != name));
        return Err(section.error("teacher", format!("there is no model `{teacher_name}`"), help));
    };
    let message = format!("`{teacher_name}` has another task");
    let help = format!("choose a model whose task is `{}`", model.task);
    section.require(teacher.task == model.task, "teacher", message, help)?;

    let teachers =
        std::iter::successors(Some(teacher_name), |student| models.get(*student)?.teacher.as_ref());
    // The chain may run into a circle of other models, and never end.
    let circular = teachers.take(models.len()).any(|teacher| teacher == name);
    section.require(
        !circular,
        "teacher",
        "the model would teach itself",
        "remove one `teacher` of the circle",
    )
}

fn training(table: &Section, train: &TrainSettings) -> Result<()> {
    let count = |count: Option<usize>| count.map(|count| count as f64);
    table.within_if_set("epochs", count(train.epochs), 0.0..=1e5)?;
    table.within_if_set("steps", count(train.steps), 1.0..=1e9)?;
    table.within_if_set("minutes", train.minutes, 0.01..=1e6)?;
    table.within_if_set("fragments", train.fragments, 0.0..=1.0)?;
    table.within_if_set("join_rows", train.join_rows, 0.0..=1.0)?;
    table.within_if_set("batch_size", count(train.batch_size), 1.0..=1e6)?;
    table.within_if_set("micro_batch", count(train.micro_batch), 1.0..=1e7)?;
    table.within_if_set("lora", count(train.lora), 1.0..=1024.0)?;
    table.within_if_set("embedding_rate", train.embedding_rate, 0.0..=100.0)?;
    table.within("weight_decay", train.weight_decay, 0.0..=10.0)?;
    table.within("warmup", train.warmup, 0.0..=1.0)?;
    table.within_if_set("dropout", train.dropout, 0.0..=0.9)?;
    table.within_if_set("label_smoothing", train.label_smoothing, 0.0..=0.9)?;
    table.within_if_set("swap_values", train.swap_values, 0.0..=1.0)?;
    table.within("checkpoint_seconds", train.checkpoint_seconds, 0.0..=1e6)?;
    if let Some(rate) = train.learning_rate {
        table.positive("learning_rate", rate)?;
    }
    table.positive("clip", train.clip)?;
    if let Some(ClassWeights::Given(weights)) = &train.class_weights {
        for weight in weights.values() {
            table.positive("class_weights", *weight)?;
        }
    }
    Ok(())
}

fn measure(table: &Section, measure: &MeasureSettings) -> Result<()> {
    table.within("requests", measure.requests as f64, 1.0..=1e6)?;
    table.within("latency_budget_ms", measure.latency_budget_ms, 0.001..=1e7)?;
    if let Some(levels) = &measure.concurrency {
        table.distinct("concurrency", levels)?;
        for level in levels {
            table.within("concurrency", *level as f64, 1.0..=1024.0)?;
        }
    }
    table.within("warmup", measure.warmup as f64, 0.0..=1e6)?;
    table.within("timeout_seconds", measure.timeout_seconds, 0.001..=86_400.0)
}

fn gates(section: &Section, gates: &Gates, allowed: impl Iterator<Item = Metric>) -> Result<()> {
    limits(&section.inner("gates"), gates, allowed)
}

/// Goes by the written keys, since `gates` lacks those that name no metric.
fn limits(table: &Section, gates: &Gates, allowed: impl Iterator<Item = Metric>) -> Result<()> {
    let allowed: Vec<Metric> = allowed.collect();
    for key in table.written_keys() {
        let metric = allowed.iter().find(|metric| metric.name() == key);
        let Some(limit) = metric.and_then(|metric| gates.get(metric)) else {
            let help = suggest(key, allowed.iter().map(|metric| metric.name()));
            return Err(table.error(key, format!("unknown key `{key}`"), help));
        };
        let bounds: Vec<f64> = limit.min.into_iter().chain(limit.max).collect();
        let usable = !bounds.is_empty() && bounds.iter().all(|bound| bound.is_finite());
        let help = "give `min`, `max` or both, as finite numbers";
        table.require(usable, key, "the gate has no usable limit", help)?;
        let help = "nothing could pass; change one of them";
        table.require(bounds.is_sorted(), key, "`min` is above `max`", help)?;
    }
    Ok(())
}
