//! Spans, by offsets or by the tags of tokens, to fields.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;

use super::Field;
use super::Offsets;
use super::columns::label;
use crate::error::bad_input;

pub fn is_tag(text: &str) -> bool {
    text == "O" || matches!(text.as_bytes(), [b'B' | b'I' | b'E' | b'S' | b'L' | b'U', b'-', _, ..])
}

/// The spans of BIO, IOB1, BIOES or BILOU tags on the `tokens` of a text. A bare name is a span's inside.
pub fn of_tags(text: &str, tokens: &[Range<usize>], tags: &[String]) -> Vec<Field> {
    let (mut spans, mut open) = (Vec::<(&str, Range<usize>)>::new(), None);
    for (token, tag) in tokens.iter().zip(tags).filter(|(token, _)| !token.is_empty()) {
        let (mark, name) = if is_tag(tag) && tag != "O" { tag.split_at(2) } else { ("I-", tag.as_str()) };
        match spans.last_mut() {
            _ if tag == "O" => {}
            Some((_, range)) if open == Some(name) && ["I-", "E-", "L-"].contains(&mark) => {
                range.end = token.end
            }
            _ => spans.push((name, token.clone())),
        }
        open = (tag != "O" && ["B-", "I-"].contains(&mark)).then_some(name);
    }
    Field::of_spans(text, spans)
}

/// For each offset in a unit, and the one past the end, its byte; `None` inside a character.
fn bytes_at(text: &str, unit: Offsets) -> Vec<Option<usize>> {
    let units = |c: char| match unit {
        Offsets::CodePoints => 1,
        Offsets::Utf16 => c.len_utf16(),
        Offsets::Bytes => c.len_utf8(),
    };
    text.char_indices()
        .flat_map(|(at, c)| (0..units(c)).map(move |part| (part == 0).then_some(at)))
        .chain([Some(text.len())])
        .collect()
}

/// The start, end and labels of a span as we, Label Studio, doccano or Prodigy write it.
fn parts(span: &Value) -> Option<(usize, usize, &[Value])> {
    let offset = |key: &str, place: usize| {
        let given = span.get(key).or(span.get(format!("{key}_offset"))).or(span.get(place))?;
        given
            .as_u64()
            .or_else(|| given.as_str()?.parse().ok())
            .or(given.as_f64().filter(|x| *x >= 0.0 && x.fract() == 0.0).map(|x| x as u64))
    };
    let names = ["label", "labels", "entity", "type"].iter().find_map(|key| span.get(key)).or(span.get(2))?;
    Some((
        offset("start", 0)? as usize,
        offset("end", 1)? as usize,
        names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice),
    ))
}

pub fn of_offsets(list: &[Value], text: &str, unit: Offsets) -> Result<Vec<Field>> {
    let (bytes, mut spans) = (bytes_at(text, unit), Vec::new());
    let range =
        |bytes: &[Option<usize>], start: usize, end: usize| Some((*bytes.get(start)?)?..(*bytes.get(end)?)?);
    for span in
        list.iter().filter(|span| !["reject", "ignore"].iter().any(|verdict| span["answer"] == *verdict))
    {
        let Some((start, end, names)) = parts(span) else {
            return Err(bad_input(
                format!("{span} is not a span"),
                r#"write {"start": 8, "end": 12, "label": "city"}"#,
            ));
        };
        let quoted = span["text"].as_str().or(span["value"].as_str());
        // Label Studio quotes a line break as a backslash and an n.
        let agrees = |range: &Range<usize>| {
            quoted.is_none_or(|quoted| {
                text[range.clone()] == *quoted || text[range.clone()].replace('\n', "\\n") == quoted
            })
        };
        let fault = match range(&bytes, start, end) {
            _ if start >= end => "is empty or runs backwards".into(),
            Some(range) if agrees(&range) => {
                spans.extend(
                    names
                        .iter()
                        .map(|name| Ok((label(name, "label")?, range.clone())))
                        .collect::<Result<Vec<_>>>()?,
                );
                continue;
            }
            Some(range) => format!("covers {:?}, but says {:?}", &text[range], quoted.unwrap_or_default()),
            None if end >= bytes.len() => format!(
                "ends past the text ({} {})",
                bytes.len() - 1,
                if unit == Offsets::CodePoints { "characters" } else { "units" }
            ),
            None => "cuts a character in two".into(),
        };
        let fits = |other: &Offsets| {
            start < end && range(&bytes_at(text, *other), start, end).is_some_and(|range| agrees(&range))
        };
        let help = match [Offsets::CodePoints, Offsets::Utf16, Offsets::Bytes].into_iter().find(fits) {
            Some(other) => format!("the span would fit with offsets = \"{other}\""),
            None => format!(
                "with offsets = \"{unit}\" they count from 0, and `end` is the first one past the span"
            ),
        };
        return Err(bad_input(format!("span {start}..{end} {fault}"), help));
    }
    spans.sort_by(|a, b| (a.1.start, a.1.end, &a.0).cmp(&(b.1.start, b.1.end, &b.0)));
    spans.dedup();
    Ok(Field::of_spans(text, spans))
}
