//! Spans, by offsets or by the tags of tokens, to fields.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Field;

use crate::cells;

pub fn is_tag(text: &str) -> bool {
    text == "O" || matches!(text.as_bytes(), [b'B' | b'I' | b'E' | b'S' | b'L' | b'U', b'-', _, ..])
}

/// The spans of BIO, IOB1, BIOES or BILOU tags on the `tokens` of a text. A bare name is a span's inside.
pub fn of_tags(text: &str, tokens: &[Range<usize>], tags: &[String]) -> Vec<Field> {
    let mut spans: Vec<(&str, Range<usize>)> = Vec::new();
    let mut open = None;
    for (token, tag) in tokens.iter().zip(tags).filter(|(token, _)| !token.is_empty()) {
        if tag == "O" {
            open = None;
            continue;
        }
        let (prefix, name) = if is_tag(tag) { tag.split_at(2) } else { ("I-", tag.as_str()) };
        let continues = open == Some(name) && matches!(prefix, "I-" | "E-" | "L-");
        match spans.last_mut() {
            Some((_, range)) if continues => range.end = token.end,
            _ => spans.push((name, token.clone())),
        }
        open = if matches!(prefix, "B-" | "I-") { Some(name) } else { None };
    }
    Field::of_spans(text, spans)
}

pub fn of_offsets(list: &[Value], text: &str, unit: Offsets) -> Result<Vec<Field>> {
    let bytes = bytes_at(text, unit);
    let mut spans = Vec::new();
    for given in list {
        if matches!(given["answer"].as_str(), Some("reject" | "ignore")) {
            continue;
        }
        let Some(span) = Span::parse(given) else {
            return Err(bad_input(
                format!("{given} is not a span"),
                r#"write {"start": 8, "end": 12, "label": "city"}"#,
            ));
        };
        let range = span.locate(text, &bytes).ok_or_else(|| span.misfit(text, &bytes, unit))?;
        for label in span.labels {
            spans.push((cells::label(label, "label")?, range.clone()));
        }
    }
    spans.sort_by(|a, b| (a.1.start, a.1.end, &a.0).cmp(&(b.1.start, b.1.end, &b.0)));
    spans.dedup();
    Ok(Field::of_spans(text, spans))
}

/// For each offset in a unit, and the one past the end, its byte; `None` inside a character.
fn bytes_at(text: &str, unit: Offsets) -> Vec<Option<usize>> {
    let mut bytes = Vec::new();
    for (at, character) in text.char_indices() {
        let units = match unit {
            Offsets::CodePoints => 1,
            Offsets::Utf16 => character.len_utf16(),
            Offsets::Bytes => character.len_utf8(),
        };
        bytes.push(Some(at));
        bytes.extend(std::iter::repeat_n(None, units - 1));
    }
    bytes.push(Some(text.len()));
    bytes
}

/// A span as we, Label Studio, doccano or Prodigy write it. Its offsets are in the file's unit.
struct Span<'a> {
    start: usize,
    end: usize,
    labels: &'a [Value],
    /// The text that it says it covers.
    quoted: Option<&'a str>,
}

impl<'a> Span<'a> {
    fn parse(span: &'a Value) -> Option<Self> {
        let offset = |key: &str, position: usize| {
            let given = span.get(key).or(span.get(format!("{key}_offset"))).or(span.get(position))?;
            whole_number(given)
        };
        let labels =
            ["label", "labels", "entity", "type"].iter().find_map(|key| span.get(key)).or(span.get(2))?;
        Some(Self {
            start: offset("start", 0)? as usize,
            end: offset("end", 1)? as usize,
            labels: cells::one_or_many(labels),
            quoted: span["text"].as_str().or(span["value"].as_str()),
        })
    }

    /// `bytes` is from [`bytes_at`].
    fn byte_range(&self, bytes: &[Option<usize>]) -> Option<Range<usize>> {
        let start = bytes.get(self.start).copied().flatten()?;
        let end = bytes.get(self.end).copied().flatten()?;
        Some(start..end)
    }

    /// Its bytes, if it covers some and they are what it quotes.
    fn locate(&self, text: &str, bytes: &[Option<usize>]) -> Option<Range<usize>> {
        if self.start >= self.end {
            return None;
        }
        let range = self.byte_range(bytes)?;
        let covered = &text[range.clone()];
        // Label Studio quotes a line break as a backslash and an n.
        let agrees =
            self.quoted.is_none_or(|quoted| covered == quoted || covered.replace('\n', "\\n") == quoted);
        if agrees { Some(range) } else { None }
    }

    /// Why it cannot be located, and whether it could in another unit.
    fn misfit(&self, text: &str, bytes: &[Option<usize>], unit: Offsets) -> anyhow::Error {
        let fault = if self.start >= self.end {
            "is empty or runs backwards".to_owned()
        } else if let Some(range) = self.byte_range(bytes) {
            format!("covers {:?}, but says {:?}", &text[range], self.quoted.unwrap_or_default())
        } else if self.end >= bytes.len() {
            let units = if unit == Offsets::CodePoints { "characters" } else { "units" };
            format!("ends past the text ({} {units})", bytes.len() - 1)
        } else {
            "cuts a character in two".to_owned()
        };
        let fits = |other: &Offsets| self.locate(text, &bytes_at(text, *other)).is_some();
        let help = match [Offsets::CodePoints, Offsets::Utf16, Offsets::Bytes].into_iter().find(fits) {
            Some(other) => format!("the span would fit with offsets = \"{other}\""),
            None => format!(
                "with offsets = \"{unit}\" they count from 0, and `end` is the first one past the span"
            ),
        };
        bad_input(format!("span {}..{} {fault}", self.start, self.end), help)
    }
}

/// Written as 8, "8" or 8.0.
fn whole_number(value: &Value) -> Option<u64> {
    if let Some(spelled) = value.as_str() {
        return spelled.parse().ok();
    }
    let whole_float = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
    value.as_u64().or(whole_float.map(|number| number as u64))
}
