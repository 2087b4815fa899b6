//! Which columns hold the text and the answer, and how their cells become a typed row.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;

use super::limits::{self, ROW_BYTES};
use super::{Answer, Field, Reading, Record, spans};
use super::{Kind, Offsets};
use crate::error::{bad_input, suggest};

const TEXT: &[&str] = &[
    "text",
    "sentence",
    "utterance",
    "query",
    "input",
    "message",
    "content",
    "body",
    "review",
    "prompt",
    "tokens",
    "words",
];
const LABEL: &[&str] = &[
    "label",
    "labels",
    "category",
    "intent",
    "class",
    "target",
    "sentiment",
    "topic",
    "tags",
    "cats",
    "completion",
];
const EXTRACTED: &[&str] =
    &["fields", "spans", "entities", "slots", "ner_tags", "tags", "label", "labels", "completion"];

/// A column's own spelling of a name. Case, and spaces against underscores, do not count.
fn find<'a>(names: &[&'a str], wanted: &str) -> Option<&'a str> {
    let folded =
        |name: &str| name.trim_start_matches('\u{feff}').trim().to_lowercase().replace([' ', '-'], "_");
    names
        .iter()
        .find(|name| **name == wanted)
        .or_else(|| names.iter().find(|name| folded(name) == folded(wanted)))
        .copied()
}

fn among<'a>(names: &[&'a str], chosen: Option<&str>, usual: &[&str]) -> Option<&'a str> {
    chosen.map_or_else(|| usual.iter().find_map(|name| find(names, name)), |chosen| find(names, chosen))
}

fn missing(names: &[&str], chosen: Option<&str>, usual: &[&str], setting: &str) -> anyhow::Error {
    if let Some(chosen) = chosen {
        return bad_input(format!("the row has no `{chosen}`"), suggest(chosen, names));
    }
    let or_fields = if usual == EXTRACTED { ", or one column a field with `fields = [...]`" } else { "" };
    bad_input(
        format!(
            "the row has no `{}`, nor another usual column ({}); it has: {}",
            usual[0],
            usual[1..].join(", "),
            names.join(", ")
        ),
        format!(
            "name the column in the task with `{setting} = \"...\"`{or_fields}; a table starts with its header"
        ),
    )
}

impl Reading {
    fn usual_answers(&self) -> &'static [&'static str] {
        if self.kind == Some(Kind::Extract) { EXTRACTED } else { LABEL }
    }

    pub(super) fn text_among<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        self.trained
            .iter()
            .find_map(|trained| find(names, &trained.text))
            .filter(|_| self.text.is_none())
            .or_else(|| among(names, self.text.as_deref(), TEXT))
    }

    pub(super) fn answer_among<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let trained = self.trained.iter().find_map(|trained| find(names, trained.label.as_ref()?));
        trained
            .filter(|_| self.label.is_none())
            .or_else(|| among(names, self.label.as_deref(), self.usual_answers()))
    }

    /// Whether a row of cells names the columns that are needed.
    pub(super) fn finds_columns(&self, names: &[&str]) -> bool {
        let has_fields = self.fields.as_ref().is_some_and(|fields| find(names, &fields[0]).is_some());
        let has_answer = self.kind.is_none() || has_fields || self.answer_among(names).is_some();
        (self.text_among(names).is_some() && has_answer) || names.contains(&"messages")
    }

    /// The column's name, and the text. A list of tokens is joined by spaces.
    pub fn text_of<'a>(&self, record: &'a Record) -> Result<(&'a str, Cow<'a, str>)> {
        let names = record.names();
        let name =
            self.text_among(&names).ok_or_else(|| missing(&names, self.text.as_deref(), TEXT, "text"))?;
        let text = match (tokens(record, name), &record.cells[name]) {
            (Some(tokens), _) => tokens.join(" ").into(),
            (_, Value::String(text)) => Cow::from(text),
            (_, cell) => {
                return Err(bad_input(format!("`{name}` is {cell}, not a string"), "put the text in quotes"));
            }
        };
        if text.len() > ROW_BYTES { Err(limits::long_row(&format!("`{name}`"))) } else { Ok((name, text)) }
    }

    pub(super) fn answer_of(&self, record: &Record, text_column: &str, text: &str) -> Result<Answer> {
        let names = record.names();
        if let Some(wanted) =
            self.fields.as_ref().filter(|wanted| self.trained.is_none() || find(&names, &wanted[0]).is_some())
        {
            let cell = |name: &String| {
                let own = find(&names, name).ok_or_else(|| missing(&names, Some(name), &[], "fields"))?;
                let is_list =
                    |cell: &Cow<Value>| cell.as_array().is_some_and(|list| list.iter().all(Value::is_string));
                Ok(structured(record, own).ok().filter(is_list).unwrap_or(Cow::Borrowed(&record.cells[own])))
            };
            let cells = wanted.iter().map(cell).collect::<Result<Vec<_>>>()?;
            return fields(wanted.iter().zip(cells.iter().map(|cell| &**cell)).collect());
        }
        let name = self
            .answer_among(&names)
            .ok_or_else(|| missing(&names, self.label.as_deref(), self.usual_answers(), "label"))?;
        if name == text_column {
            return Err(bad_input(
                format!("`{name}` is both the text and the label"),
                "set `text` and `label` in the task",
            ));
        } else if self.kind == Some(Kind::Classify) {
            return self.labels(record, name);
        }
        match (&*structured(record, name)?, tokens(record, text_column).or_else(|| tokens(record, "tokens")))
        {
            (Value::Object(object), _) => fields(object.iter().collect()),
            (Value::Array(tags), Some(tokens))
                if tags.first().is_some_and(|tag| !tag.is_object() && !tag.is_array()) =>
            {
                self.tagged(&tokens, tags, text)
            }
            (Value::Array(list), _) => Ok(Answer::Fields(spans::of_offsets(
                list,
                text,
                self.offsets.unwrap_or(Offsets::CodePoints),
            )?)),
            (other, _) => Err(bad_input(
                format!("`{name}` is {other}"),
                "give an object of fields or a list of spans; {} and [] mean that there are none",
            )),
        }
    }

    fn labels(&self, record: &Record, name: &str) -> Result<Answer> {
        let cell = &record.cells[name];
        let spelled = structured(record, name).ok().filter(|list| {
            list.is_array()
                && (cell.is_array()
                    || ["labels"]
                        .into_iter()
                        .chain(self.named_label())
                        .any(|own| find(&[name], own).is_some()))
        });
        let mut labels: Vec<String> = match (
            spelled.as_deref().and_then(Value::as_array),
            cell.as_str().zip(self.label_separator.as_ref()),
        ) {
            (Some(list), _) => list.iter().map(|value| label(value, name)).collect::<Result<_>>()?,
            (_, Some((cell, separator))) => cell
                .split(separator)
                .map(str::trim)
                .filter(|label| !label.is_empty())
                .map(str::to_owned)
                .collect(),
            _ => return Ok(Answer::Label(label(cell, name)?)),
        };
        labels.sort();
        labels.dedup();
        Ok(Answer::Labels(labels))
    }

    /// Where the row has a text of its own beside its tokens, the spans are moved into that.
    fn tagged(&self, tokens: &[String], tags: &[Value], text: &str) -> Result<Answer> {
        if tokens.len() != tags.len() {
            return Err(bad_input(
                format!("the row has {} tokens and {} tags", tokens.len(), tags.len()),
                "give one tag for each token",
            ));
        }
        let name = |tag: &Value| {
            let numbered = tag.as_u64().and_then(|number| self.tags.as_ref()?.get(number as usize));
            let help = "give the tags' names in order, as in tags = [\"O\", \"B-city\", \"I-city\"]";
            tag.as_str()
                .or(numbered.map(String::as_str))
                .map(str::to_owned)
                .ok_or_else(|| bad_input(format!("the tag {tag} has no name"), help))
        };
        let (mut starts, mut next) = (Vec::new(), 0);
        for token in tokens {
            let help =
                "the tokens must stand in the text in order; or set text = \"tokens\" to use them alone";
            next += text[next..]
                .find(token.as_str())
                .ok_or_else(|| bad_input(format!("the text lacks the token {token:?}"), help))?;
            starts.push(next..next + token.len());
            next += token.len();
        }
        Ok(Answer::Fields(spans::of_tags(text, &starts, &tags.iter().map(name).collect::<Result<Vec<_>>>()?)))
    }
}

impl Record {
    pub fn names(&self) -> Vec<&str> {
        self.cells.keys().map(String::as_str).collect()
    }
}

pub(super) fn tokens(record: &Record, name: &str) -> Option<Vec<String>> {
    record.cells.get(name).filter(|cell| {
        cell.is_array() || (record.tabular && among(&[name], None, &["tokens", "words"]).is_some())
    })?;
    structured(record, name).ok()?.as_array()?.iter().map(|token| token.as_str().map(str::to_owned)).collect()
}

pub(super) fn structured<'a>(record: &'a Record, name: &str) -> Result<Cow<'a, Value>> {
    match &record.cells[name] {
        Value::String(spelled) if record.tabular => {
            serde_json::from_str(spelled).map(Cow::Owned).map_err(|error| {
                bad_input(
                    format!("`{name}` is not JSON: {error}"),
                    "in a table, write a list or an object as JSON: [] or {}",
                )
            })
        }
        cell => Ok(Cow::Borrowed(cell)),
    }
}

/// A number or a boolean stands for its JSON spelling.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn label(value: &Value, column: &str) -> Result<String> {
    scalar(value).filter(|label| !label.trim().is_empty()).ok_or_else(|| {
        bad_input(
            format!("`{column}` is {value}, which is not a label"),
            "label the row or remove it; for several labels, give every row a list",
        )
    })
}

/// `null`, `""` and `[]` each say that a field has no value in this row.
fn fields(cells: Vec<(&String, &Value)>) -> Result<Answer> {
    let mut fields = Vec::new();
    for (name, cell) in cells {
        let given = cell.as_array().map_or(std::slice::from_ref(cell), Vec::as_slice);
        let values = given.iter().filter(|value| !value.is_null() && *value != "").map(|value| {
            let help = "a value is a string or a list of strings; flatten nested objects";
            scalar(value).ok_or_else(|| bad_input(format!("the field `{name}` holds {value}"), help))
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        if !values.is_empty() {
            fields.push(Field { name: name.clone(), values, list: cell.is_array(), starts: Vec::new() });
        }
    }
    Ok(Answer::Fields(fields))
}
