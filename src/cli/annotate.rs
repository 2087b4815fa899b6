//! `annotate`: a large model's answers to a file's texts, as rows to train on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use toolkit_data::LABELLED_BY;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::{Exit, bad_input};
use toolkit_runtime::row::Answer;
use toolkit_runtime::schema::{FieldRule, Schema, Values};
use toolkit_runtime::typed::{FieldType, NamedType};
use toolkit_store::log;

use super::args::Options;
use super::label_args::AnnotateArgs;
use super::output::{present, print};
use super::texts::{Text, Texts};
use crate::label::{Cache, Endpoint, Labeller, Patience, Question, Refused, Usage};
use crate::phase::{TaskReader, TaskRows};
use crate::recipe::{Names, Recipe, TaskSettings};

const ATTEMPTS: u32 = 6;
/// If this many texts are refused before any is answered, or get no reply one after another, the fault is not theirs.
const MOST_FAILURES: usize = 10;

pub fn run(options: &Options, args: AnnotateArgs) -> Result<Exit> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let reader = TaskReader::new(&recipe, task_name(&recipe, args.task.as_deref())?, &options.artifacts)?;
    let task = reader.settings();
    let rows = log::quietly(|| reader.rows_so_far())?;
    let question = question(task, &rows, args.several);
    if question.schema.names().is_empty() {
        return Err(bad_input(
            "the task has no labels or fields yet",
            "list them in its `labels`, or check its `train`",
        ));
    }
    let texts = Texts::read(&args.file, args.read.into(), &rows.columns)?;
    let writer = RowWriter { task, model: &args.model, schema: question.schema.clone() };
    let patience = Patience { timeout: Duration::from_secs(args.timeout_seconds.into()), attempts: ATTEMPTS };
    let endpoint = Endpoint::new(&args.endpoint, patience)?;
    let cache = Cache::new(&options.artifacts);
    let _lock = if args.dry_run { None } else { Some(cache.lock()?) };
    let labeller =
        Labeller::new(endpoint.into(), question, &args.model, args.param.into_iter().collect(), Some(cache));

    // Copies of a text are asked about once.
    let mut places: HashMap<&str, usize> = HashMap::new();
    let mut distinct: Vec<&str> = Vec::new();
    for row in &texts.rows {
        places.entry(&row.shown).or_insert_with(|| {
            distinct.push(&row.shown);
            distinct.len() - 1
        });
    }
    if args.dry_run {
        return estimate(options, &labeller, texts.rows.len(), &distinct).map(|()| Exit::Done);
    }
    let mut rows = texts.rows.iter().peekable();
    let mut failed = Vec::new();
    let outcome = ask_all(&labeller, &distinct, args.concurrency.into(), |answers| {
        while let Some(row) = rows.peek()
            && let Some(answer) = &answers[places[row.shown.as_str()]]
        {
            failed.extend(answer.as_ref().err().map(|reason| format!("line {}: {reason}", row.line)));
            if !print(&format!("{}\n", writer.row(row, answer)))? {
                return Ok(false);
            }
            rows.next();
        }
        Ok(true)
    });
    let Usage { requests, prompt_tokens, completion_tokens } = labeller.usage();
    log::info(format_args!(
        "{} rows are model-labelled by {}, in {requests} new requests of {prompt_tokens} prompt and \
         {completion_tokens} completion tokens",
        texts.rows.len() - rows.len() - failed.len(),
        args.model
    ));
    outcome.context("annotate stopped; a rerun takes the replies so far from the cache")?;
    let Some(first) = failed.first() else { return Ok(Exit::Done) };
    log::error(format_args!(
        "{} rows have an `error` in place of an answer; the first is on {first}",
        failed.len()
    ));
    Ok(Exit::Other)
}

fn task_name<'a>(recipe: &'a Recipe, given: Option<&'a str>) -> Result<&'a str> {
    let names: Vec<&str> = recipe.tasks.keys().map(String::as_str).collect();
    match (given, names.as_slice()) {
        (Some(name), _) | (None, &[name]) => Ok(name),
        _ => Err(bad_input(
            "the recipe has several tasks",
            format!("name one with --task: {}", names.join(", ")),
        )),
    }
}

/// The recipe's names, or else those of the training rows. These also show what form an answer takes.
fn question(task: &TaskSettings, rows: &TaskRows, several: bool) -> Question {
    let learnt = Schema::learn_typed(rows.first_rows(), &task.types);
    let descriptions = task.descriptions().unwrap_or_default();
    let stated = |names: &Option<Names>| names.as_ref().map(Names::names);
    let mut labels = stated(&task.labels).unwrap_or_else(|| learnt.labels().to_vec());
    labels.sort();
    let rule = |name: String| {
        let own = learnt.rule(&name).cloned().unwrap_or(FieldRule::copied(&name, Values::Characters));
        let choices = match task.types.get(&name) {
            Some(FieldType::Choices(choices)) => choices.clone(),
            Some(FieldType::Named(NamedType::Boolean)) => vec!["true".into(), "false".into()],
            _ => return own,
        };
        FieldRule { values: Values::Free, choices, ..own }
    };
    let rules = |names: Option<Vec<String>>| {
        let names = names.unwrap_or_else(|| learnt.rules().iter().map(|rule| rule.name.clone()).collect());
        names.into_iter().map(rule).collect()
    };
    let schema = match task.kind {
        Kind::Extract if task.labels.is_some() => Schema::Fields { fields: rules(Some(labels)) },
        Kind::Extract => Schema::Fields { fields: rules(stated(&task.fields)) },
        Kind::Joint => Schema::Record { labels, fields: rules(stated(&task.fields)) },
        Kind::Classify if several || matches!(learnt, Schema::Labels { .. }) => Schema::Labels { labels },
        Kind::Classify => Schema::Label { labels },
    };
    Question { schema, descriptions }
}

fn estimate(options: &Options, labeller: &Labeller, rows: usize, texts: &[&str]) -> Result<()> {
    let each: Vec<Usage> = texts.iter().filter_map(|text| labeller.estimate(text)).collect();
    let requests = each.len();
    let cached = texts.len() - requests;
    let prompt: u64 = each.iter().map(|usage| usage.prompt_tokens).sum();
    let completion: u64 = each.iter().map(|usage| usage.completion_tokens).sum();
    let json = json!({
        "rows": rows, "cached": cached, "requests": requests, "prompt_tokens": prompt, "completion_tokens": completion,
    });
    present(options, &json, || {
        format!(
            "{rows} rows need {requests} requests, of about {prompt} prompt and {completion} completion tokens; \
             {cached} texts have a reply in the cache\n"
        )
    })
}

/// A text's answer, or why it has none.
type Outcome = Result<Answer, String>;

/// Calls `on_answer` with each text's outcome so far, whenever one comes. That returns whether to go on.
fn ask_all(
    labeller: &Labeller,
    texts: &[&str],
    concurrency: usize,
    mut on_answer: impl FnMut(&[Option<Outcome>]) -> Result<bool>,
) -> Result<()> {
    let bar = log::bar("annotating", texts.len());
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for sender in std::iter::repeat_n(sender, concurrency) {
            let next = &next;
            scope.spawn(move || {
                loop {
                    let number = next.fetch_add(1, Relaxed);
                    let Some(text) = texts.get(number) else { return };
                    if sender.send((number, labeller.answer(text))).is_err() {
                        return;
                    }
                }
            });
        }
        let mut outcomes: Vec<Option<Outcome>> = vec![None; texts.len()];
        let mut has_answer = false;
        let mut without_reply = 0;
        for (count, (number, answer)) in (1..).zip(receiver) {
            bar.inc(1);
            has_answer |= answer.is_ok();
            let has_reply = answer.as_ref().err().is_none_or(anyhow::Error::is::<Refused>);
            without_reply = if has_reply { 0 } else { without_reply + 1 };
            outcomes[number] = Some(match answer {
                Ok(answer) => Ok(answer),
                Err(error) if !has_reply && (!has_answer || without_reply == MOST_FAILURES) => {
                    return Err(error);
                }
                Err(error) if has_answer || count < MOST_FAILURES => Err(format!("{error:#}")),
                Err(error) => {
                    let help = "try another model; or, if the server refuses a key of the request, set it with --param, \
                                as in temperature=null or 'response_format={\"type\":\"json_object\"}'";
                    return Err(bad_input(format!("the first {count} texts got no answer: {error}"), help));
                }
            });
            if !on_answer(&outcomes)? {
                break;
            }
        }
        Ok(())
    })
}

/// Spells rows as the task reads them.
struct RowWriter<'a> {
    task: &'a TaskSettings,
    model: &'a str,
    schema: Schema,
}

impl RowWriter<'_> {
    fn row(&self, text: &Text, outcome: &Outcome) -> Value {
        let keys: &[&str] = match self.schema {
            Schema::Label { .. } => &["label"],
            Schema::Labels { .. } => &["labels"],
            Schema::Fields { .. } => &["fields"],
            Schema::Record { .. } => &["label", "fields"],
        };
        let mut row = Value::from(text.cells.clone());
        let stated = self.task.read_options();
        for &key in keys {
            let answer =
                outcome.as_ref().map_or(Value::Null, |answer| answer.to_json(&text.shown)[key].take());
            let fields = stated.fields.as_ref().filter(|_| key == "fields");
            let columns = stated.label.as_ref().filter(|_| key == keys[0]).map(|names| names.all());
            match (fields, columns) {
                (Some(fields), _) => {
                    for field in fields {
                        row[field] = answer[field].clone();
                    }
                    row[key] = answer;
                }
                (None, Some([column])) => row[column] = answer,
                (None, Some(marks)) => {
                    for label in marks {
                        let given = answer.as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
                        row[label] = json!(outcome.is_ok().then(|| given.iter().any(|one| one == label)));
                    }
                }
                (None, None) => row[key] = answer,
            }
        }
        match outcome {
            Ok(_) => row[LABELLED_BY] = self.model.into(),
            Err(reason) => {
                row[LABELLED_BY] = Value::Null;
                row["error"] = reason.as_str().into();
            }
        }
        row
    }
}
