//! One file's records as texts and answers, before the answers take their last form.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde_json::Value;
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::row::{Field, Line};

use crate::answers::{self, Given};
use crate::layout::Layout;
use crate::options::ReadOptions;
use crate::record::{Position, Record};
use crate::{spans, text_columns};

/// The column that names the model which gave a row its answer.
pub const LABELLED_BY: &str = "model_labelled_by";

/// A row whose answer may still depend on the others.
pub struct Entry {
    pub line: Line,
    pub text: String,
    pub texts: Vec<String>,
    /// Its value in each slice's column. Empty if the file lacks one of those.
    pub slices: Vec<String>,
    /// The reason, if it is set aside.
    pub given: Result<Given, String>,
    /// In a joint task, beside the label that is `given`. `None` where their cell is blank.
    pub fields: Option<Vec<Field>>,
}

pub fn line(position: &Position, prefix: Option<&str>) -> Line {
    match (position.number(), prefix) {
        (Some(number), None) => Line::Number(number),
        (Some(number), Some(file)) => Line::InFile(format!("{file}:{number}")),
        (None, Some(folder)) => Line::InFile(position.within(folder)),
        (None, None) => Line::InFile(position.to_string()),
    }
}

pub struct Collector<'a> {
    layout: &'a Layout,
    options: &'a ReadOptions,
    prefix: Option<&'a str>,
    pub entries: Vec<Entry>,
    /// How many rows each model has labelled.
    pub model_labelled: BTreeMap<String, usize>,
    /// For each task that has been annotated, its entry and its answer's cells.
    tasks: HashMap<String, (usize, String)>,
}

impl<'a> Collector<'a> {
    pub fn new(layout: &'a Layout, options: &'a ReadOptions, prefix: Option<&'a str>) -> Self {
        Self {
            layout,
            options,
            prefix,
            entries: Vec::new(),
            model_labelled: BTreeMap::new(),
            tasks: HashMap::new(),
        }
    }

    pub fn add(&mut self, mut record: Record) -> Result<()> {
        let line = line(&record.position, self.prefix);
        if let Some(reason) = record.skipped.take().or_else(|| labelling_error(&record)) {
            self.entries.push(Entry {
                line,
                text: String::new(),
                texts: Vec::new(),
                slices: Vec::new(),
                given: Err(reason),
                fields: None,
            });
            return Ok(());
        }
        let slices = self.layout.slices.iter().map(|column| slice_value(record.cells.get(column))).collect();
        let text = text_columns::read(&mut record, &self.layout.text, self.options)?;
        let given = answers::given(&record, self.layout, &text, self.options)?;
        if let Some(task) = record.task.take() {
            let answer = given.comparable();
            let (first, agreed) = self
                .tasks
                .entry(format!("{task} {}", text.joined))
                .or_insert((self.entries.len(), answer.clone()));
            if let Some(entry) = self.entries.get_mut(*first) {
                if *agreed != answer {
                    entry.given = Err("its annotations disagree".into());
                }
                return Ok(());
            }
        }
        let labeller = slice_value(record.cells.get(LABELLED_BY));
        if !labeller.is_empty() && !matches!(given, Given::Nothing) {
            *self.model_labelled.entry(labeller).or_default() += 1;
        }
        let texts = if self.layout.text.is_plain() { Vec::new() } else { text.values };
        self.entries.push(Entry { line, text: text.joined, texts, slices, given: Ok(given), fields: None });
        Ok(())
    }
}

/// Of a row for which `annotate` got no answer. Its blank cells do not say that nothing applies.
fn labelling_error(record: &Record) -> Option<String> {
    let labeller = slice_value(Some(record.cells.get(LABELLED_BY)?));
    let error = slice_value(record.cells.get("error"));
    (labeller.is_empty() && !error.is_empty())
        .then(|| "it has an `error`; clear that cell if the answer has been filled in since".into())
}

/// An absent value is a slice of its own.
fn slice_value(cell: Option<&Value>) -> String {
    match cell {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.trim().into(),
        Some(other) => other.to_string(),
    }
}

/// Spans that follow an emoji show whether a file's offsets count UTF-16 units, as a browser's do.
pub fn settle_offsets(name: &str, entries: &mut [Entry], are_stated: bool) -> Result<Option<Offsets>> {
    let open = entries.iter().filter_map(|entry| match &entry.given {
        Ok(Given::Spans(list)) => Some((entry.text.as_str(), list.as_slice())),
        _ => None,
    });
    let unit = spans::likelier_unit(name, open);
    for entry in entries.iter_mut() {
        if let Ok(Given::Spans(list)) = &entry.given {
            let fields = spans::of_offsets(list, &entry.text, unit)
                .with_context(|| format!("{name}:{}", entry.line))?;
            entry.given = Ok(Given::Fields(fields));
        }
    }
    if !are_stated {
        let marked = entries.iter().filter_map(|entry| match &entry.given {
            Ok(Given::Fields(fields)) => Some((entry.text.as_str(), fields.as_slice())),
            _ => None,
        });
        spans::check_edges(name, marked)?;
    }
    Ok(Some(unit).filter(|unit| *unit != Offsets::default()))
}
