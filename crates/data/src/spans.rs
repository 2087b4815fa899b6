//! Spans, by offsets or by the tags of tokens, to fields.

use std::ops::Range;

use anyhow::Result;
use serde_json::{Map, Value};
use toolkit_runtime::columns::Offsets;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::Field;
use toolkit_runtime::text::offsets::{ends_word, starts_word};

use crate::tokens::split_tag;
use crate::{cells, notice};

/// A label, and the bytes that it covers.
type Marked = (String, Range<usize>);

/// The spans of BIO, IOB1, BIOES, BMES or BILOU tags on the `tokens` of a text.
pub fn of_tags(tokens: &[Range<usize>], tags: &[String]) -> Vec<Marked> {
    let mut spans: Vec<Marked> = Vec::new();
    let mut open = None;
    for (token, tag) in tokens.iter().zip(tags).filter(|(token, _)| !token.is_empty()) {
        if tag == "O" {
            open = None;
            continue;
        }
        let (place, name) = split_tag(tag);
        let continues = open == Some(name) && b"IMEL".contains(&place);
        match spans.last_mut() {
            Some((_, range)) if continues => range.end = token.end,
            _ => spans.push((name.into(), token.clone())),
        }
        open = if b"BIM".contains(&place) { Some(name) } else { None };
    }
    spans
}

pub fn to_fields(text: &str, mut spans: Vec<Marked>) -> Vec<Field> {
    spans.sort_by(|a, b| (a.1.start, a.1.end, &a.0).cmp(&(b.1.start, b.1.end, &b.0)));
    spans.dedup();
    Field::of_spans(text, spans)
}

/// The spans of an object that holds nothing else: spaCy's `entities` or `sc`, or a list each of starts, ends and labels, as
/// Hugging Face's `datasets` stores a list of objects.
pub fn listed_in(object: &Map<String, Value>) -> Option<Vec<Value>> {
    if let Some(Value::Array(entities)) = object.get("entities").or(object.get("sc"))
        && entities.iter().all(|entity| entity.is_array() || entity.is_object())
    {
        return Some(entities.clone());
    }
    let starts = object.get("start")?.as_array().filter(|starts| starts.iter().all(Value::is_u64))?;
    let span = |at: usize| object.iter().map(|(key, list)| (key.clone(), list[at].clone())).collect();
    object
        .get("end")
        .and(object.get("label"))
        .map(|_| (0..starts.len()).map(span).map(Value::Object).collect())
}

/// The unit in which the spans of these texts, which have characters beyond 16 bits, cover whole words.
pub fn likelier_unit<'a>(file: &str, rows: impl Iterator<Item = (&'a str, &'a [Value])>) -> Offsets {
    // For code points and for UTF-16: the rows that do not fit, and the spans that cut a word.
    let mut faults = [(0, 0); 2];
    let mut differ = false;
    for (text, list) in rows {
        let readings = [Offsets::CodePoints, Offsets::Utf16].map(|unit| located(list, text, unit).ok());
        differ |= readings[0] != readings[1];
        for ((misfits, cuts), reading) in faults.iter_mut().zip(readings) {
            let cuts_word =
                |(_, range): &&Marked| !starts_word(text, range.start) || !ends_word(text, range.end);
            *misfits += usize::from(reading.is_none());
            *cuts += reading.iter().flatten().filter(cuts_word).count();
        }
    }
    if faults[1].0 == 0 && faults[1] < faults[0] {
        notice::tell(format!(
            "{file}: spans after an emoji cover whole words only if offsets count UTF-16 units (offsets = \"utf16\")"
        ));
        return Offsets::Utf16;
    }
    if differ && faults[0] == faults[1] {
        notice::warn(format!(
            "{file}: its offsets could count code points or UTF-16 units, and are read as code points; \
             `offsets` or --offsets decides, as \"codepoints\" or \"utf16\""
        ));
    }
    Offsets::CodePoints
}

/// Offsets that count tokens, or that include their end, fit the text all the same, but cut nearly every word.
pub fn check_edges<'a>(file: &str, rows: impl Iterator<Item = (&'a str, &'a [Field])>) -> Result<()> {
    let mut spans = 0;
    let mut cut = Vec::new();
    for (text, fields) in rows {
        for (value, start) in fields.iter().flat_map(|field| field.values.iter().zip(&field.starts)) {
            spans += 1;
            if !starts_word(text, *start) || !ends_word(text, start + value.len()) {
                cut.push(value);
            }
        }
    }
    if cut.len() < 2 || cut.len() * 10 < spans * 6 {
        return Ok(());
    }
    Err(bad_input(
        format!(
            "{file}: {} of its {spans} spans cut a word, as {:?} does; they may count tokens, or include their end",
            cut.len(),
            cut[0]
        ),
        "give characters, with `end` the first past the span; if these are right, say so with offsets = \"codepoints\" or --offsets",
    ))
}

pub fn of_offsets(list: &[Value], text: &str, unit: Offsets) -> Result<Vec<Field>> {
    Ok(to_fields(text, located(list, text, unit)?))
}

/// A selection by mouse takes in a space or a line end, which is no part of the value.
fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let covered = &text[range.clone()];
    let start = range.end - covered.trim_start().len();
    start..start + covered.trim().len()
}

fn located(list: &[Value], text: &str, unit: Offsets) -> Result<Vec<Marked>> {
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
        let range = trimmed(text, range);
        for label in span.labels.iter().filter(|_| !range.is_empty()) {
            spans.push((cells::label(label, "label")?, range.clone()));
        }
    }
    Ok(spans)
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
        let is_same =
            |quoted: &str| covered.trim() == quoted.trim() || covered.replace('\n', "\\n") == quoted;
        if self.quoted.is_none_or(is_same) { Some(range) } else { None }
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
