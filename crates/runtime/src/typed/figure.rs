//! Whether a number is only a part of what its text says, as the 150 of "$150 million" or the 12 of "12 euros 50" is.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::locale::Locale;

/// What multiplies the number before it, or makes it a count of cents. A single letter does so only where it touches
/// the number.
const SCALES: &str = "k m b mm mn bn grand hundred hundreds thousand thousands million millions billion billions trillion \
    dozen lakh crore tsd teur tchf tusd keur tausend mio millionen mrd milliarde milliarden mille milliard milliards mil millón \
    millones milhão milhões mila milione milioni miljoen miljard mln тыс млн млрд 百 千 万 萬 億 亿 만 억 \
    p ct cent cents pence centime centimes centavos céntimos centesimi rappen";
/// What joins two runs of digits into one figure.
const JOINERS: &str = ".,/:'’\u{a0}\u{2009}\u{202f}";
/// The bytes on each side of a number in which a longer figure is looked for.
const REACH: usize = 40;

/// Figures in several parts. A match in which a group takes part is none.
static COMPOUND: LazyLock<Regex> = LazyLock::new(|| {
    let units = "(?:euros?|dollars?|pounds?|francs?|franken)";
    let cents = r"(?:cents?|centimes?|centavos|céntimos|centesimi|pence|rappen)\b";
    let forms = [
        r"\d+[$€£]\d\d\b".into(),
        format!(
            r"\w+(?:\s?(?:{units}|[$€£])|\s?(?:{units}|[$€£])?\s(?:and|und|et|y|e|en|con))\s[\w-]+\s?{cents}"
        ),
        format!(r"\d+\s?{units}\s\d\d\b([.,/:]\d|\s?{units}|\s?[$€£])?"),
        r"\d\s?(?:¢|[kmt][$€£])".into(),
        r"[$€£]\s?[\d.,]+\s[kmb]\b([-'’.]\w)?".into(),
        r"\w+\s(?:and\sa\s(?:half|quarter)|et\sdemie?|y\smedi[oa]|e\smezz[oa]|e\smei[oa])\b".into(),
        r"\d+\s(?:[1-7]/[2348]\b(/)?|[¼½¾])".into(),
        // "Au moins 5" is "at least 5".
        r"\b((?:au|al|ao|pelo|lo|o|ou)\s)?(?:minus|negative|moins|menos|meno)\s[$€£]?\s?\w".into(),
    ];
    Regex::new(&format!("(?i){}", forms.join("|"))).expect("the pattern is valid")
});

pub fn goes_on(text: &str, range: Range<usize>, locale: &Locale, is_number: impl Fn(&str) -> bool) -> bool {
    let start = text.floor_char_boundary(range.start.saturating_sub(REACH));
    let end = text.ceil_char_boundary(range.end + REACH);
    let before = &text[start..range.start];
    let own = &text[range.clone()];
    let after = &text[range.end..end];
    let mut compounds = COMPOUND.captures_iter(&text[start..end]);
    let is_cut = compounds.any(|groups| {
        let found = groups.get_match();
        let figure = start + found.start()..start + found.end();
        let overlaps = figure.start < range.end && range.start < figure.end;
        let reaches_out = figure.start < range.start || range.end < figure.end;
        overlaps && reaches_out && groups.iter().skip(1).all(|group| group.is_none())
    });
    is_cut
        || is_scaled(after)
        || digits_go_before(before, own, locale)
        || digits_go_after(own, after, locale)
        || words_go_on(before, own, after, is_number)
}

fn is_scaled(after: &str) -> bool {
    let apart = after.strip_prefix([' ', '-', '\u{a0}', '\u{202f}']);
    let letters = apart.unwrap_or(after).chars().take_while(|one| one.is_alphabetic());
    let word = String::from_iter(letters).to_lowercase();
    SCALES.split(' ').any(|scale| match scale.chars().next() {
        Some(sign) if sign >= '\u{3000}' => word.starts_with(scale),
        _ => word == scale && !(apart.is_some() && scale.len() == 1),
    })
}

fn digits_go_before(before: &str, own: &str, locale: &Locale) -> bool {
    let Some(last) = before.chars().next_back() else { return false };
    let rest = &before[..before.len() - last.len_utf8()];
    let is_fraction = last == '.' && !rest.ends_with(|one: char| one.is_alphanumeric() || one == '.');
    own.starts_with(char::is_numeric)
        && (last.is_numeric() || is_fraction || are_joined(rest, last, own, locale))
}

fn digits_go_after(own: &str, after: &str, locale: &Locale) -> bool {
    let Some(next) = after.chars().next() else { return false };
    let rest = &after[next.len_utf8()..];
    own.ends_with(char::is_numeric) && (next.is_numeric() || are_joined(own, next, rest, locale))
}

/// Whether `mark` makes one figure of the digits on its two sides.
fn are_joined(left: &str, mark: char, right: &str, locale: &Locale) -> bool {
    let on_left = left.chars().rev().take_while(|one| one.is_numeric()).count();
    let on_right = right.chars().take_while(|one| one.is_numeric()).count();
    let is_group = mark == ' ' && locale.groups_by_spaces() && on_left <= 3 && on_right == 3;
    on_left > 0 && on_right > 0 && (JOINERS.contains(mark) || is_group)
}

/// A number in words goes on if it is still one with the next word, or with the next two, as in "hundred and five".
fn words_go_on(before: &str, own: &str, after: &str, is_number: impl Fn(&str) -> bool) -> bool {
    if own.contains(char::is_numeric) {
        return false;
    }
    let is_gap = |one: char| one == ' ' || one == '-';
    let starts = before.rmatch_indices(is_gap).map(|(at, _)| at + 1).chain([0]);
    let ends = after.match_indices(is_gap).map(|(at, _)| at).chain([after.len()]);
    let has_word = |words: &&str| words.contains(char::is_alphabetic);
    let mut earlier = starts.map(|start| &before[start..]).filter(has_word).take(2);
    let mut later = ends.map(|end| &after[..end]).filter(has_word).take(2);
    let is_other = |one: char| !one.is_alphanumeric();
    earlier.any(|words| is_number(&format!("{}{own}", words.trim_start_matches(is_other))))
        || later.any(|words| is_number(&format!("{own}{}", words.trim_end_matches(is_other))))
}
