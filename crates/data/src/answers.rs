//! How a record's cells become a typed answer.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::{Kind, Offsets};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Field};

use crate::options::ReadOptions;
use crate::record::Record;
use crate::{cells, columns, spans};

pub fn answer_of(record: &Record, text_column: &str, text: &str, options: &ReadOptions) -> Result<Answer> {
    let names = record.names();
    if let Some(wanted) = &options.fields
        && (options.trained.is_none() || columns::find(&names, &wanted[0]).is_some())
    {
        return field_columns(record, wanted).map(Answer::Fields);
    }
    let column = columns::require_answer(&names, options)?;
    if column == text_column {
        return Err(bad_input(
            format!("`{column}` is both the text and the label"),
            "set `text` and `label` in the task",
        ));
    }
    if options.kind == Some(Kind::Classify) {
        return labels(record, column, options);
    }
    let cell = cells::structured(record, column)?;
    let tokens = cells::tokens(record, text_column).or_else(|| cells::tokens(record, "tokens"));
    let fields = match (&*cell, tokens) {
        (Value::Object(object), _) => fields(object)?,
        (Value::Array(tags), Some(tokens)) if are_tags(tags) => tagged(&tokens, tags, text, options)?,
        (Value::Array(list), _) => {
            spans::of_offsets(list, text, options.offsets.unwrap_or(Offsets::CodePoints))?
        }
        (other, _) => {
            return Err(bad_input(
                format!("`{column}` is {other}"),
                "give an object of fields or a list of spans; {} and [] mean that there are none",
            ));
        }
    };
    Ok(Answer::Fields(fields))
}

fn labels(record: &Record, column: &str, options: &ReadOptions) -> Result<Answer> {
    let cell = &record.cells[column];
    let may_be_list = cell.is_array()
        || columns::is_named(column, "labels")
        || options.named_label().is_some_and(|named| columns::is_named(column, named));
    let parsed = cells::structured(record, column).ok();
    let mut labels: Vec<String> = if may_be_list && let Some(Value::Array(list)) = parsed.as_deref() {
        list.iter().map(|value| cells::label(value, column)).collect::<Result<_>>()?
    } else if let Some(joined) = cell.as_str()
        && let Some(separator) = &options.label_separator
    {
        let parts = joined.split(separator.as_str()).map(str::trim);
        parts.filter(|label| !label.is_empty()).map(str::to_owned).collect()
    } else {
        return cells::label(cell, column).map(Answer::Label);
    };
    labels.sort();
    labels.dedup();
    Ok(Answer::Labels(labels))
}

/// Each of the `wanted` columns holds one field. In a table, a cell may spell a list of strings.
fn field_columns(record: &Record, wanted: &[String]) -> Result<Vec<Field>> {
    let names = record.names();
    let mut values = Vec::new();
    for name in wanted {
        let column = columns::require(&names, name)?;
        let value = match cells::structured(record, column) {
            Ok(list) if is_list_of_strings(&list) => list,
            _ => Cow::Borrowed(&record.cells[column]),
        };
        values.push(value);
    }
    fields(wanted.iter().zip(values.iter().map(|value| &**value)))
}

fn is_list_of_strings(value: &Value) -> bool {
    value.as_array().is_some_and(|list| list.iter().all(Value::is_string))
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

/// A span is an object or a list, and a tag is neither.
fn are_tags(list: &[Value]) -> bool {
    list.first().is_some_and(|first| !first.is_object() && !first.is_array())
}

/// Where the row has a text of its own beside its tokens, the spans are moved into that.
fn tagged(tokens: &[String], tags: &[Value], text: &str, options: &ReadOptions) -> Result<Vec<Field>> {
    if tokens.len() != tags.len() {
        return Err(bad_input(
            format!("the row has {} tokens and {} tags", tokens.len(), tags.len()),
            "give one tag for each token",
        ));
    }
    let offsets = token_offsets(tokens, text)?;
    let names: Vec<String> = tags.iter().map(|tag| tag_name(tag, options)).collect::<Result<_>>()?;
    Ok(spans::of_tags(text, &offsets, &names))
}

/// In bytes.
fn token_offsets(tokens: &[String], text: &str) -> Result<Vec<Range<usize>>> {
    let mut offsets = Vec::new();
    let mut end = 0;
    for token in tokens {
        let Some(gap) = text[end..].find(token.as_str()) else {
            return Err(bad_input(
                format!("the text lacks the token {token:?}"),
                "the tokens must stand in the text in order; or set text = \"tokens\" to use them alone",
            ));
        };
        let start = end + gap;
        end = start + token.len();
        offsets.push(start..end);
    }
    Ok(offsets)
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
