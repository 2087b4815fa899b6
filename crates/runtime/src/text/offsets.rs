//! Where values stand in a text, and where its words start and end. Offsets here are bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

use crate::row::Answer;

/// One value of an answer, and the bytes of the text that it stands at.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueSpan<'a> {
    pub field: &'a str,
    pub value: &'a str,
    pub range: Range<usize>,
}

/// Each value that stands in the text, in the text's order. Where the answer has no offsets, longer values
/// choose first, and each takes the first occurrence that is still free.
pub fn value_offsets<'a>(text: &str, answer: &'a Answer) -> Vec<ValueSpan<'a>> {
    let mut items = answer.items_with_offsets();
    items.retain(|(_, value, _)| !value.is_empty());
    items.sort_by_key(|(_, value, _)| Reverse(value.len()));
    let mut spans = Vec::new();
    let mut taken = Taken::default();
    // For each value, its first occurrence and those that have not been found to be taken.
    let mut places = HashMap::new();
    for (field, value, start) in items {
        let range = start.map(|start| start..start + value.len()).or_else(|| {
            let (first, rest) = places.entry(value).or_insert_with(|| {
                let all = occurrences(text, value);
                (all.first().cloned(), all.into_iter())
            });
            rest.find(|range| taken.is_free(range)).or(first.clone())
        });
        if let Some(range) = range {
            taken.take(&range);
            spans.push(ValueSpan { field, value, range });
        }
    }
    spans.sort_by_key(|span| span.range.start);
    spans
}

/// Of spans that overlap, the longest is kept, and of equals the first. They come in the text's order.
pub fn without_overlaps(mut spans: Vec<ValueSpan>) -> Vec<ValueSpan> {
    spans.sort_by_key(|span| Reverse(span.range.len()));
    let mut taken = Taken::default();
    spans.retain(|span| taken.take(&span.range));
    spans.sort_by_key(|span| span.range.start);
    spans
}

/// Ranges that do not overlap, as each one's end by its start.
#[derive(Default)]
struct Taken(BTreeMap<usize, usize>);

impl Taken {
    fn is_free(&self, range: &Range<usize>) -> bool {
        self.0.range(..range.end).next_back().is_none_or(|(_, end)| *end <= range.start)
    }

    /// Returns whether it was free.
    fn take(&mut self, range: &Range<usize>) -> bool {
        self.is_free(range) && self.0.insert(range.start, range.end).is_none()
    }
}

/// Where `value` stands in `text`, in bytes: as whole words, or failing that, anywhere.
pub fn occurrences(text: &str, value: &str) -> Vec<Range<usize>> {
    // Occurrences may overlap, which `match_indices` would miss.
    let next = |at: &usize| {
        let from = at + text[*at..].chars().next()?.len_utf8();
        Some(from + text[from..].find(value)?)
    };
    let starts = std::iter::successors(text.find(value), next).filter(|at| *at < text.len());
    let (whole, partial): (Vec<_>, Vec<_>) = starts
        .map(|at| at..at + value.len())
        .partition(|range| starts_word(text, range.start) && ends_word(text, range.end));
    if whole.is_empty() { partial } else { whole }
}

/// How `text` spells a value that it has only in another case.
pub fn in_other_case<'a>(text: &'a str, value: &str) -> Option<&'a str> {
    let value = value.to_lowercase();
    let found = text.get(occurrences(&text.to_lowercase(), &value).into_iter().next()?)?;
    (found.to_lowercase() == value).then_some(found)
}

pub fn starts_word(text: &str, at: usize) -> bool {
    text[at..].starts_with(|next: char| !next.is_whitespace()) && !inside_word(text, at)
}

pub fn ends_word(text: &str, at: usize) -> bool {
    text[..at].ends_with(|last: char| !last.is_whitespace()) && !inside_word(text, at)
}

/// A word is a run of letters or a run of digits, with their marks. Scripts that write no spaces have an edge at
/// every character as the reader sees it.
fn inside_word(text: &str, at: usize) -> bool {
    let spaced_letter = |c: char| c.is_alphabetic() && !matches!(c, '\u{e00}'..='\u{109f}' | '\u{2e80}'..);
    let Some(mut last) = text[..at].chars().next_back() else { return false };
    let Some(next) = text[at..].chars().next() else { return false };
    if !(last.is_ascii() && next.is_ascii()) {
        if !GraphemeCursor::new(at, text.len(), true).is_boundary(text, 0).unwrap_or(true) {
            return !last.is_whitespace();
        }
        let last_grapheme = text[..at].graphemes(true).next_back().unwrap_or_default();
        last = last_grapheme.chars().next().unwrap_or(last);
    }
    (spaced_letter(last) && spaced_letter(next)) || (last.is_numeric() && next.is_numeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_combining_mark_is_no_edge_of_a_word() {
        let text = "Jose\u{301}phine दिल्ली 東京 a1";
        let edges = |is: fn(&str, usize) -> bool| {
            (0..=text.len()).filter(move |at| text.is_char_boundary(*at) && is(text, *at))
        };
        let words: Vec<&str> =
            edges(starts_word).zip(edges(ends_word)).map(|(start, end)| &text[start..end]).collect();
        assert_eq!(words, ["Jose\u{301}phine", "दिल्ली", "東", "京", "a", "1"]);
    }
}
