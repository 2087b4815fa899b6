//! The answers in a wrong row, as they are counted and shown.

use maud::{Markup, html};
use serde_json::Value;

const CHARACTERS_SHOWN: usize = 400;
/// Shown before the first wrong span of a long text.
const LEAD: usize = 80;

/// A field with one of its values, or a label, whose value is empty.
#[derive(PartialEq)]
pub struct Item<'a> {
    pub name: &'a str,
    value: &'a str,
}

/// In code points.
#[derive(Clone, Copy, PartialEq)]
struct Span<'a> {
    start: usize,
    end: usize,
    label: &'a str,
}

/// Of a row that abstained, the guess.
pub fn items(answer: &Value) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    for key in ["label", "guess", "labels"] {
        items.extend(strings(&answer[key]).into_iter().map(|name| Item { name, value: "" }));
    }
    for (name, values) in answer["fields"].as_object().into_iter().flatten() {
        items.extend(strings(values).into_iter().map(|value| Item { name, value }));
    }
    items
}

/// Of a row that abstained, the guess.
pub fn label(answer: &Value) -> Option<&str> {
    answer["label"].as_str().or(answer["guess"].as_str())
}

/// Of a string, or of a list of strings.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text.as_str()],
        Value::Array(values) => values.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

/// An answer's items, one a line, or the error that stands in its place.
pub fn describe(answer: &Value) -> String {
    if let Some(error) = answer["error"].as_str() {
        return error.to_owned();
    }
    let mut lines = Vec::new();
    for Item { name, value } in items(answer) {
        lines.push(if value.is_empty() { name.to_owned() } else { format!("{name}: {value}") });
    }
    lines.join("\n")
}

fn spans(answer: &Value) -> Option<Vec<Span<'_>>> {
    let mut spans = Vec::new();
    for span in answer["spans"].as_array()? {
        let offset = |key: &str| Some(span[key].as_u64()? as usize);
        spans.push(Span { start: offset("start")?, end: offset("end")?, label: span["label"].as_str()? });
    }
    Some(spans)
}

pub fn shown_text(row: &Value) -> Markup {
    marked(row["text"].as_str().unwrap_or_default(), 0, &[], "")
}

/// The text twice: with the spans that were missed, and with those that were given wrongly. `None` where an answer
/// has no offsets.
pub fn wrong_spans(row: &Value) -> Option<[Markup; 2]> {
    let text = row["text"].as_str()?;
    let mut missed = spans(&row["expected"])?;
    let mut spurious = spans(&row["given"])?;
    let right: Vec<Span> = missed.iter().copied().filter(|span| spurious.contains(span)).collect();
    missed.retain(|span| !right.contains(span));
    spurious.retain(|span| !right.contains(span));
    let first = missed.iter().chain(&spurious).map(|span| span.start).min()?;
    let from = if text.chars().count() > CHARACTERS_SHOWN { first.saturating_sub(LEAD) } else { 0 };
    Some([marked(text, from, &missed, "missed"), marked(text, from, &spurious, "spurious")])
}

/// `spans` are in order. One that overlaps the one before is marked from where that ends.
fn marked(text: &str, from: usize, spans: &[Span], class: &str) -> Markup {
    let characters: Vec<char> = text.chars().collect();
    let end = characters.len().min(from + CHARACTERS_SHOWN);
    let mut at = from;
    let mut up_to = |stop: usize| -> String {
        let start = at;
        at = stop.clamp(start, end);
        characters[start..at].iter().collect()
    };
    html! {
        @if from > 0 { "…" }
        @for span in spans.iter().filter(|span| span.start < end) {
            (up_to(span.start))
            mark class=(class) { (up_to(span.end)) small { (span.label) } }
        }
        (up_to(end))
        @if end < characters.len() { "…" }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_wrong_spans_are_marked_by_code_points_and_a_long_text_is_shown_from_near_the_first() {
        let span =
            |start: usize, end: usize, label: &str| json!({"start": start, "end": end, "label": label});
        let row = |text: &str, at: usize| {
            let expected =
                [span(at, at + 1, "mood"), span(at + 2, at + 6, "city"), span(at + 3, at + 5, "part")];
            let given = [span(at, at + 1, "mood"), span(at + 2, at + 8, "<b>")];
            json!({"text": text, "expected": {"spans": expected}, "given": {"spans": given}})
        };
        let [missed, spurious] = wrong_spans(&row("🙂 Oslo <", 0)).unwrap().map(Markup::into_string);
        let nested = r#"<mark class="missed"><small>part</small></mark>"#;
        assert_eq!(missed, format!(r#"🙂 <mark class="missed">Oslo<small>city</small></mark>{nested} &lt;"#));
        assert_eq!(spurious, r#"🙂 <mark class="spurious">Oslo &lt;<small>&lt;b&gt;</small></mark>"#);

        let long = format!("{}🙂 Oslo {}", "é".repeat(5000), "x".repeat(5000));
        let [missed, _] = wrong_spans(&row(&long, 5000)).unwrap().map(Markup::into_string);
        assert!(missed.contains("Oslo<small>city"));
        assert!(missed.chars().count() < 600);
    }
}
