//! How a record's cells become a typed answer.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Field};

use crate::answer_columns::AnswerColumns;
use crate::layout::Layout;
use crate::options::ReadOptions;
use crate::record::{Lists, Record};
use crate::text_columns::Text;
use crate::{cells, columns, spans, tokens};

/// An answer as one row gives it. Its last form may depend on the other rows.
pub enum Given {
    /// A blank cell.
    Nothing,
    Label(String),
    /// In the file's order.
    Labels(Vec<String>, Lists),
    Fields(Vec<Field>),
    /// Spans by offsets, which depend on what those count.
    Spans(Vec<Value>),
}

impl Given {
    /// The same for two annotations that agree.
    pub fn comparable(&self) -> String {
        let mut items: Vec<String> = match self {
            Self::Nothing => Vec::new(),
            Self::Label(label) => vec![label.clone()],
            Self::Labels(labels, _) => labels.clone(),
            Self::Fields(fields) => fields.iter().map(|field| format!("{field:?}")).collect(),
            Self::Spans(spans) => spans.iter().map(Value::to_string).collect(),
        };
        items.sort();
        format!("{items:?}")
    }

    /// `None` for what is not yet settled.
    pub fn into_answer(self) -> Option<Answer> {
        match self {
            Self::Nothing | Self::Spans(_) => None,
            Self::Label(label) => Some(Answer::Label(label)),
            Self::Labels(mut labels, _) => {
                labels.sort();
                labels.dedup();
                Some(Answer::Labels(labels))
            }
            Self::Fields(fields) => Some(Answer::Fields(fields)),
        }
    }
}

pub fn given(record: &Record, layout: &Layout, text: &Text, options: &ReadOptions) -> Result<Given> {
    let column = match &layout.answer {
        AnswerColumns::Fields(wanted) => return field_columns(record, wanted).map(Given::Fields),
        AnswerColumns::Marks(wanted) => return mark_columns(record, wanted),
        AnswerColumns::One(column) => column,
    };
    let names = record.names();
    // One row may have `label` and the next `labels`, or `fields` and then `spans`.
    let other = || {
        columns::first_of(&names, "label labels fields spans")
            .filter(|_| options.label.is_none() && !layout.answer_is_inferred)
    };
    let classifies = options.kind == Some(Kind::Classify);
    let found = columns::find(&names, column).or_else(other);
    // A key that is left out may be a slip, or may mean no answer or an empty one.
    if found.is_none() && !record.is_annotated {
        columns::require(&names, column)?;
    }
    match found.filter(|column| !cells::is_blank(&record.cells[*column])) {
        Some(column) if classifies => labels(record, column, layout),
        Some(column) => extracted(record, column, text, options),
        None if !record.is_annotated => Ok(Given::Nothing),
        None if classifies => Ok(Given::Labels(Vec::new(), Lists::Chosen)),
        None => Ok(Given::Fields(Vec::new())),
    }
}

fn labels(record: &Record, column: &str, layout: &Layout) -> Result<Given> {
    let cell = &record.cells[column];
    let parsed = cells::structured(cell);
    match &*parsed {
        // Among plain labels, `[1]` is one too, but `["a"]` or `[1, 2]` is a list.
        Value::Array(list)
            if cell.is_array()
                || layout.spells_lists
                || list.len() > 1
                || list.iter().any(Value::is_string) =>
        {
            // doccano writes a list under these names, whatever the project's kind.
            let is_doccanos = cell.is_array() && ["label", "cats"].contains(&column);
            let lists = record.lists.unwrap_or(if is_doccanos { Lists::Chosen } else { Lists::Written });
            Ok(Given::Labels(
                list.iter().map(|value| cells::label(value, column)).collect::<Result<_>>()?,
                lists,
            ))
        }
        Value::Object(marks) if marks.is_empty() => Ok(Given::Nothing),
        // SNLI's mark for a row on which its annotators did not agree.
        Value::String(label) if label == "-" && column == "gold_label" => Ok(Given::Nothing),
        Value::Object(marks) => marked(marks.iter().map(|(label, mark)| (label.as_str(), mark))),
        _ => cells::label(cell, column).map(Given::Label),
    }
}

/// A row whose marks are all blank was never labelled. Beside others, a blank one is a 0.
fn mark_columns(record: &Record, wanted: &[String]) -> Result<Given> {
    let names = record.names();
    let mark = |label| {
        Some((label, record.cells.get(label).or_else(|| record.cells.get(columns::find(&names, label)?))?))
    };
    let marks: Vec<_> = wanted
        .iter()
        .map(String::as_str)
        .filter_map(mark)
        .filter(|(_, cell)| !cells::is_blank(cell))
        .collect();
    if marks.is_empty() { Ok(Given::Nothing) } else { marked(marks) }
}

fn marked<'a>(marks: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Result<Given> {
    let mut labels = Vec::new();
    for (label, cell) in marks {
        let Some(applies) = cells::mark(cell) else {
            let message = format!("`{label}` is {cell}, which does not say whether that label applies");
            return Err(bad_input(message, "give 1 or 0, or true or false"));
        };
        labels.extend(applies.then(|| label.to_owned()));
    }
    Ok(Given::Labels(labels, Lists::Marked))
}

fn extracted(record: &Record, column: &str, text: &Text, options: &ReadOptions) -> Result<Given> {
    let cell = cells::structured(&record.cells[column]);
    let tokens = cells::tokens(record, &text.column).or_else(|| cells::tokens(record, "tokens"));
    let list = match &*cell {
        Value::Object(object) => match spans::listed_in(object) {
            Some(list) => list,
            None => return fields(object).map(Given::Fields),
        },
        Value::Array(list) => list.clone(),
        // A text and its tags may both be parted by spaces.
        Value::String(tags) if tags.split_whitespace().all(tokens::is_tag) => {
            tags.split_whitespace().map(Value::from).collect()
        }
        other => {
            return Err(bad_input(
                format!("`{column}` is {other}"),
                "give an object of fields or a list of spans, in a table as JSON; {} and [] mean that there are none",
            ));
        }
    };
    if list.is_empty() {
        return Ok(Given::Fields(Vec::new()));
    }
    if text.values.len() > 1 || options.template.is_some() {
        let message = format!("`{column}` marks places in one text, but the text is made of several pieces");
        return Err(bad_input(message, "name one text column, or give the values as fields"));
    }
    // A span is an object or a list with numbers. Nested spans take a list of tags for each depth.
    let layers: Vec<&[Value]> = match &list[0] {
        Value::Array(tags) if tokens.is_some() && tags.iter().all(Value::is_string) => {
            list.iter().map(cells::one_or_many).collect()
        }
        Value::Array(_) | Value::Object(_) => {
            return match record.offsets.or(options.offsets) {
                None if text.joined.chars().any(|one| one.len_utf16() > 1) => Ok(Given::Spans(list)),
                unit => spans::of_offsets(&list, &text.joined, unit.unwrap_or_default()).map(Given::Fields),
            };
        }
        _ => vec![&list],
    };
    let tokens = tokens.unwrap_or_else(|| text.joined.split_whitespace().map(str::to_owned).collect());
    tagged(&tokens, &layers, &text.joined, options).map(Given::Fields)
}

/// Each of the `wanted` columns holds one field. In a table, a cell may spell a list of strings.
fn field_columns(record: &Record, wanted: &[String]) -> Result<Vec<Field>> {
    let names = record.names();
    let mut values = Vec::new();
    for name in wanted {
        let cell = columns::find(&names, name).map_or(&Value::Null, |column| &record.cells[column]);
        let parsed = cells::structured(cell);
        let is_list = parsed.as_array().is_some_and(|list| list.iter().all(Value::is_string));
        values.push(if record.tabular && is_list { parsed } else { Cow::Borrowed(cell) });
    }
    fields(wanted.iter().zip(values.iter().map(|value| &**value)))
}

/// `null`, `""` and `[]` each say that a field has no value in this row.
fn fields<'a>(named_cells: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for (name, cell) in named_cells {
        let mut values = Vec::new();
        for value in cells::one_or_many(cell) {
            if value.is_null() || value.as_str() == Some("") {
                continue;
            }
            let Some(text) = cells::scalar(value) else {
                return Err(bad_input(
                    format!("the field `{name}` holds {value}"),
                    "a value is a string or a list of strings; flatten nested objects",
                ));
            };
            values.push(text);
        }
        if !values.is_empty() {
            fields.push(Field { name: name.clone(), values, list: cell.is_array(), starts: Vec::new() });
        }
    }
    Ok(fields)
}

/// Where the row has a text of its own beside its tokens, the spans are moved into that.
fn tagged(tokens: &[String], layers: &[&[Value]], text: &str, options: &ReadOptions) -> Result<Vec<Field>> {
    let offsets = tokens::offsets(tokens, text).map_err(|token| {
        bad_input(
            format!("the text lacks the token {token:?}"),
            "the tokens must stand in the text in order; or set text = \"tokens\" to use them alone",
        )
    })?;
    let mut found = Vec::new();
    for tags in layers {
        if tokens.len() != tags.len() {
            let message = format!("the row has {} tokens and {} tags", tokens.len(), tags.len());
            return Err(bad_input(message, "give one tag for each token"));
        }
        let names: Vec<String> = tags.iter().map(|tag| tag_name(tag, options)).collect::<Result<_>>()?;
        found.extend(spans::of_tags(&offsets, &names));
    }
    Ok(spans::to_fields(text, found))
}

fn tag_name(tag: &Value, options: &ReadOptions) -> Result<String> {
    if let Some(name) = tag.as_str() {
        return Ok(name.to_owned());
    }
    let numbered = tag.as_u64().and_then(|number| options.tags.as_ref()?.get(number as usize));
    numbered.cloned().ok_or_else(|| {
        bad_input(
            format!("the tag {tag} has no name"),
            "give the tags' names in order, as in tags = [\"O\", \"B-city\", \"I-city\"]",
        )
    })
}
