//! Where values stand in a text, and where its words start and end. Offsets here are bytes.

use std::ops::Range;

use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

use crate::data::Answer;

/// The field, the value and the bytes of each value that stands in the text. Without offsets, longer values
/// choose first, and each takes the first place that is still free.
pub fn places<'a>(text: &str, answer: &'a Answer) -> Vec<(&'a str, &'a str, Range<usize>)> {
    let (mut items, mut found) = (answer.placed_items(), Vec::<(_, _, Range<usize>)>::new());
    items.sort_by_key(|(_, value, _)| std::cmp::Reverse(value.len()));
    for (name, value, start) in items.into_iter().filter(|(_, value, _)| !value.is_empty()) {
        let choices = start.map_or_else(
            || occurrences(text, value),
            |start| std::iter::once(start..start + value.len()).collect(),
        );
        let free = |own: &&Range<usize>| {
            found.iter().all(|(_, _, other)| other.end <= own.start || own.end <= other.start)
        };
        let chosen = choices.iter().find(free).or(choices.first()).cloned();
        found.extend(chosen.map(|range| (name, value, range)));
    }
    found.sort_by_key(|(_, _, range)| range.start);
    found
}

/// Where `value` stands in `text`, in bytes: as whole words, or failing that, anywhere.
pub fn occurrences(text: &str, value: &str) -> Vec<Range<usize>> {
    let starts = text.char_indices().map(|(at, _)| at).filter(|at| text[*at..].starts_with(value));
    let (whole, partial): (Vec<_>, Vec<_>) = starts
        .map(|at| at..at + value.len())
        .partition(|range| starts_word(text, range.start) && ends_word(text, range.end));
    if whole.is_empty() { partial } else { whole }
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
    let (Some(mut last), Some(next)) = (text[..at].chars().next_back(), text[at..].chars().next()) else {
        return false;
    };
    if !(last.is_ascii() && next.is_ascii()) {
        if !GraphemeCursor::new(at, text.len(), true).is_boundary(text, 0).unwrap_or(true) {
            return !last.is_whitespace();
        }
        last = text[..at].graphemes(true).next_back().and_then(|own| own.chars().next()).unwrap_or(last);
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
