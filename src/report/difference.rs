//! How a row's two answers differ, marked in its text where they can be.

use maud::{Markup, html};
use serde_json::Value;
use toolkit_runtime::text::offsets::{ends_word, occurrences, starts_word};

use super::answers::{Item, items, label};

const CHARACTERS_SHOWN: usize = 400;
/// Shown before the first wrong span of a long text.
const LEAD: usize = 80;

/// In code points.
#[derive(Clone, Copy)]
struct Span<'a> {
    start: usize,
    end: usize,
    label: &'a str,
    score: Option<f64>,
}

/// What one answer has and the other lacks.
struct Parts<'a> {
    /// In the order of the text.
    spans: Vec<Span<'a>>,
    /// A label, and values that are not in the text, each with its score.
    others: Vec<(Item<'a>, Option<f64>)>,
}

pub struct Difference<'a> {
    row: &'a Value,
    missed: Parts<'a>,
    spurious: Parts<'a>,
}

impl<'a> Difference<'a> {
    pub fn of(row: &'a Value) -> Self {
        let missed = Parts::only_in(&row["expected"], &row["given"], text(row));
        let spurious = Parts::only_in(&row["given"], &row["expected"], text(row));
        Self { row, missed, spurious }
    }

    /// Of the surest part that was given wrongly, or where there is none, of the whole answer.
    pub fn score(&self) -> f64 {
        let of_spans = self.spurious.spans.iter().map(|span| span.score);
        let of_others = self.spurious.others.iter().map(|(_, score)| *score);
        let surest = of_spans.chain(of_others).flatten().max_by(f64::total_cmp);
        surest.or(self.row["confidence"].as_f64()).unwrap_or(0.0)
    }

    /// The text twice: with what was missed, and with what was given wrongly. `None` unless both answers have fields.
    pub fn sides(&self) -> Option<[Markup; 2]> {
        self.row["given"]["fields"].as_object()?;
        let text = text(self.row);
        let first = self.missed.spans.iter().chain(&self.spurious.spans).map(|span| span.start).min();
        let is_long = text.chars().count() > CHARACTERS_SHOWN;
        let from = first.filter(|_| is_long).unwrap_or(0).saturating_sub(LEAD);
        let side = |parts: &Parts, class: &str| {
            html! {
                (marked(text, from, &parts.spans, class))
                @for (item, score) in &parts.others { "\n" (item) (scored(*score)) }
            }
        };
        Some([side(&self.missed, "missed"), side(&self.spurious, "spurious")])
    }
}

impl<'a> Parts<'a> {
    fn only_in(own: &'a Value, other: &Value, text: &str) -> Self {
        let other_items = items(other);
        let mut wrong = items(own);
        wrong.retain(|item| !other_items.contains(item));
        let characters: Vec<char> = text.chars().collect();
        let holds = |span: &Span, item: &Item| {
            let spelled = characters.get(span.start..span.end).unwrap_or_default();
            span.label == item.name && item.value.chars().eq(spelled.iter().copied())
        };
        let other_spans = spans(other);
        let mut spans = spans(own);
        // Where the other answer has no offsets for a field, only the values can be compared.
        spans.retain(|span| {
            let mut of_field = other_spans.iter().filter(|other| other.label == span.label).peekable();
            match of_field.peek() {
                Some(_) => of_field.all(|other| (other.start, other.end) != (span.start, span.end)),
                None => wrong.iter().any(|item| holds(span, item)),
            }
        });
        wrong.retain(|item| !spans.iter().any(|span| holds(span, item)));
        let mut others = Vec::new();
        for item in wrong {
            let score = score_of(&item, own);
            match first_place(text, &item).filter(|_| score.is_none()) {
                Some(span) => spans.push(span),
                None => others.push((item, score)),
            }
        }
        spans.sort_by_key(|span| span.start);
        Self { spans, others }
    }
}

fn text(row: &Value) -> &str {
    row["text"].as_str().unwrap_or_default()
}

fn spans(answer: &Value) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    for span in answer["spans"].as_array().into_iter().flatten() {
        let offset = |key: &str| span[key].as_u64().unwrap_or(0) as usize;
        let label = span["label"].as_str().unwrap_or_default();
        spans.push(Span { start: offset("start"), end: offset("end"), label, score: span["score"].as_f64() });
    }
    spans
}

/// Of a label or a chosen value.
fn score_of(item: &Item, answer: &Value) -> Option<f64> {
    if item.value.is_empty() {
        return answer["score"].as_f64().filter(|_| label(answer) == Some(item.name));
    }
    let read = &answer["values"][item.name];
    let mut values = read.as_array().map_or(std::slice::from_ref(read), Vec::as_slice).iter();
    // A boolean's standard form is not a string.
    let is_own = |one: &&Value| one["value"].as_str().is_none_or(|value| value == item.value);
    values.find(is_own)?["score"].as_f64()
}

fn first_place<'a>(text: &str, item: &Item<'a>) -> Option<Span<'a>> {
    let range = occurrences(text, item.value).into_iter().next().filter(|range| !range.is_empty())?;
    let start = text[..range.start].chars().count();
    let span = Span { start, end: start + item.value.chars().count(), label: item.name, score: None };
    (starts_word(text, range.start) && ends_word(text, range.end)).then_some(span)
}

fn scored(score: Option<f64>) -> String {
    score.map(|score| format!(" ({score:.2})")).unwrap_or_default()
}

pub fn shown_text(row: &Value) -> Markup {
    marked(text(row), 0, &[], "")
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
            mark class=(class) { (up_to(span.end)) small { (span.label) (scored(span.score)) } }
        }
        (up_to(end))
        @if end < characters.len() { "…" }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(row: &Value) -> [String; 2] {
        Difference::of(row).sides().unwrap().map(Markup::into_string)
    }

    #[test]
    fn a_record_without_offsets_has_its_wrong_copies_marked_and_its_wrong_choices_listed() {
        let expected =
            json!({"label": "refund", "fields": {"order": "A-1", "city": "Oslo", "priority": "low"}});
        let given = json!({
            "label": "billing", "score": 0.95,
            "fields": {"order": "B-7", "city": "Oslo", "priority": "high"},
            "spans": [
                {"start": 16, "end": 19, "label": "order", "score": 0.3},
                {"start": 24, "end": 28, "label": "city", "score": 0.99},
            ],
            "values": {"priority": {"value": "high", "score": 0.6}},
        });
        let text = "follow A-1, not B-7, to Oslo";
        let row = json!({"text": text, "expected": expected, "given": given, "confidence": 0.3});
        let [missed, spurious] = shown(&row);
        let mark = r#"<mark class="missed">A-1<small>order</small></mark>"#;
        assert_eq!(missed, format!("follow {mark}, not B-7, to Oslo\nrefund\npriority: low"));
        let mark = r#"<mark class="spurious">B-7<small>order (0.30)</small></mark>"#;
        assert_eq!(
            spurious,
            format!("follow A-1, not {mark}, to Oslo\nbilling (0.95)\npriority: high (0.60)")
        );
        assert_eq!(Difference::of(&row).score(), 0.95);
    }

    #[test]
    fn only_wrong_spans_are_marked_by_code_points_and_a_long_text_is_shown_from_near_the_first() {
        let span =
            |start: usize, end: usize, label: &str| json!({"start": start, "end": end, "label": label});
        let row = |text: &str, at: usize| {
            let expected =
                [span(at, at + 1, "mood"), span(at + 2, at + 6, "city"), span(at + 3, at + 5, "part")];
            let given = [span(at, at + 1, "mood"), span(at + 2, at + 8, "<b>")];
            let fields = json!({"city": "Oslo", "part": "sl"});
            let given = json!({"spans": given, "fields": {"<b>": "Oslo <"}});
            json!({"text": text, "expected": {"spans": expected, "fields": fields}, "given": given})
        };
        let [missed, spurious] = shown(&row("🙂 Oslo <", 0));
        let nested = r#"<mark class="missed"><small>part</small></mark>"#;
        assert_eq!(missed, format!(r#"🙂 <mark class="missed">Oslo<small>city</small></mark>{nested} &lt;"#));
        assert_eq!(spurious, r#"🙂 <mark class="spurious">Oslo &lt;<small>&lt;b&gt;</small></mark>"#);

        let long = format!("{}🙂 Oslo {}", "é".repeat(5000), "x".repeat(5000));
        let [missed, _] = shown(&row(&long, 5000));
        assert!(missed.contains("Oslo<small>city"));
        assert!(missed.chars().count() < 600);
    }
}
