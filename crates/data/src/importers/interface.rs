//! What an importer provides, and what several share.

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::{bad_input, suggest};

use crate::notice::quoted;
use crate::options::ReadOptions;
use crate::record::Record;
use crate::{columns, literal};

/// Gives an importer if any record of the sample is its tool's. Rows to answer are each a sample of their own.
pub type Detect = fn(&[Record], &ReadOptions) -> Detected;
pub type Detected = Result<Option<Box<dyn Importer>>>;

pub trait Importer {
    fn tool(&self) -> &'static str;

    /// Leaves a record as it is that is not its tool's.
    fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()>;

    /// The only columns that can hold the answer, where the user has named them and the usual names may mislead.
    fn likely_answers(&self) -> Vec<String> {
        Vec::new()
    }
}

pub fn detected(is_there: bool, importer: impl Importer + 'static) -> Detected {
    Ok(if is_there { Some(Box::new(importer)) } else { None })
}

pub fn has_text(record: &Record, options: &ReadOptions) -> bool {
    columns::text_among(&record.names(), options).is_some()
}

/// Whether the answer stands in another column than `own`. Beside a completion, a `topic` only describes the row.
pub fn has_other_answer(record: &Record, own: &str, options: &ReadOptions) -> bool {
    let plain = if options.kind == Some(Kind::Extract) { ["fields", "spans"] } else { ["label", "labels"] };
    match &options.label {
        Some(stated) => !columns::is_named(&stated.all()[0], own),
        None => options.fields.is_some() || plain.iter().any(|column| record.has(column)),
    }
}

/// Puts what a model was to write where an answer is looked for: a label, a JSON list of them, or JSON fields.
pub fn put_completion(record: &mut Record, completion: &str, options: &ReadOptions) -> Result<()> {
    let Some(kind) = options.kind else { return Ok(()) };
    let completion = completion.trim();
    let unfenced = completion.strip_prefix("```").and_then(|fenced| fenced.strip_suffix("```"));
    let parsed = literal::parse(unfenced.map_or(completion, |fenced| fenced.trim_start_matches("json")));
    let (column, cell) = match (kind, parsed) {
        (Kind::Classify, Some(list @ Value::Array(_))) => ("labels", list),
        // A function that classifies has the label as its one argument.
        (Kind::Classify, Some(Value::Object(arguments))) if arguments.len() == 1 => {
            ("label", arguments.into_iter().map(|(_, value)| value).next().unwrap_or_default())
        }
        (Kind::Classify, _) => ("label", completion.into()),
        (Kind::Extract | Kind::Joint, Some(object @ Value::Object(_))) => ("fields", object),
        (Kind::Extract | Kind::Joint, _) => {
            return Err(bad_input(
                format!("the answer {completion:?} is not a JSON object"),
                "an extractor's answer is its fields, such as {\"city\": \"Oslo\"}",
            ));
        }
    };
    record.set(options.stated_label().unwrap_or(column), cell);
    Ok(())
}

/// The question whose answers are read, among those of the task's kind that a project asked.
pub fn choose_question(mut asked: Vec<String>, options: &ReadOptions) -> Result<Option<String>> {
    asked.sort();
    asked.dedup();
    let names: Vec<&str> = asked.iter().map(String::as_str).collect();
    let named =
        options.named_label().and_then(|named| columns::find(&names, named.trim_end_matches(".responses")));
    match (named, options.stated_label(), &names[..]) {
        (Some(named), _, _) => Ok(Some(named.into())),
        (None, Some(stated), [_, ..]) => {
            Err(bad_input(format!("no annotation answers `{stated}`"), suggest(stated, names)))
        }
        (None, _, []) => Ok(None),
        (None, None, [only]) => Ok(Some((*only).into())),
        (None, None, several) => Err(bad_input(
            format!("the annotations answer {}", quoted(several)),
            "name the one to learn with `label` in the task, or with --label",
        )),
    }
}

/// Sets a record's answer if its annotations agree. The order within a list does not count.
pub fn put_agreed(record: &mut Record, column: &str, mut answers: Vec<Value>) {
    for list in answers.iter_mut().filter_map(Value::as_array_mut) {
        list.sort_by_cached_key(Value::to_string);
    }
    answers.dedup();
    match answers.len() {
        0 => record.skip("it was skipped or never annotated"),
        1 => record.set(column, answers.remove(0)),
        _ => record.skip("its annotations disagree, and none is the ground truth"),
    }
}
