//! Rows may give a typed value in standard form, such as 2026-03-05 for "5 March 2026". A model learns to mark the text,
//! so that is looked for, and takes the value's place.

use std::cell::LazyCell;
use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::{Date, DateTime, Time};
use toolkit_runtime::row::{self, Field, Line, Row};
use toolkit_runtime::text::offsets::{ends_word, occurrences, starts_word};
use toolkit_runtime::typed::date::{self, Written};
use toolkit_runtime::typed::locale::Locale;
use toolkit_runtime::typed::{FieldType, LONGEST, NamedType, Types, number};

use crate::notice;

/// Of one date or number.
const MOST_WORDS: usize = 10;

/// Fails, with the reason, for a value that its field's type does not allow.
pub fn align(types: &Types, text: &str, fields: &mut [Field]) -> Result<(), String> {
    let locale = &types.locale;
    let copied: Vec<String> = fields
        .iter()
        .filter(|field| !types.fields.get(&field.name).is_some_and(FieldType::needs_locale))
        .flat_map(|field| field.values.clone())
        .collect();
    let dates = LazyCell::new(|| {
        stretches(text, |range| {
            let stretch = &text[range];
            Written::parse(stretch, locale).ok().filter(|_| date::is_bare(stretch, locale))
        })
    });
    let in_other_values = LazyCell::new(|| other_values(text, &dates, &copied, locale));
    for field in fields.iter_mut().filter(|field| field.starts.is_empty()) {
        match types.fields.get(&field.name) {
            None | Some(FieldType::Named(NamedType::Text | NamedType::Choice)) => {}
            Some(FieldType::Named(NamedType::Date)) => {
                locate(text, field, |value| date_places(text, &dates, value, locale));
            }
            Some(FieldType::Named(named @ (NamedType::Integer | NamedType::Number))) => {
                let written = stretches(text, |range| {
                    number::bare(&text[range.clone()], locale)
                        .and_then(|_| number::within(text, range, locale))
                        .ok()
                });
                let fit = |range: &Range<usize>| Fit {
                    stands_alone: !in_other_values[range.start],
                    in_digits: text[range.clone()].contains(char::is_numeric),
                    suits_type: number::is_amount(text, range.clone()) == (*named == NamedType::Number),
                };
                locate(text, field, |value| number_places(text, &written, value, fit, locale));
            }
            Some(closed) => {
                for value in &mut field.values {
                    let read = closed.read(value, locale);
                    let read =
                        read.map_err(|reason| format!("`{}` is {value:?}, and {reason}", field.name))?;
                    *value = read.as_str().map_or(read.to_string(), str::to_owned);
                }
            }
        }
    }
    Ok(())
}

/// Tells of the dates and numbers that no text has. They are not learnt, and count as missed.
pub fn warn_of_unfound(file: &str, types: &Types, rows: &[Row]) {
    for (name, _) in types.fields.iter().filter(|(_, own)| own.needs_locale()) {
        let unfound = |row: &Row| {
            let outside = row.answer.items_outside(&row.text);
            outside
                .into_iter()
                .find(|(field, value)| field == name && !value.is_empty())
                .map(|(_, value)| value.to_owned())
        };
        let (lines, values): (Vec<&Line>, Vec<String>) =
            rows.iter().filter_map(|row| Some((&row.line, unfound(row)?))).unzip();
        if let Some(first) = values.first() {
            notice::warn(format!(
                "{file}: `{name}` is not found in the text of {} rows, such as {first:?}, on {}; they cannot be learnt, and count \
                 as missed. Write values as 2026-03-05 or 1200.5, and check that the texts are in {}",
                values.len(),
                row::lines(lines),
                types.locale.name
            ));
        }
    }
}

/// A whole date goes before one without a year, and a month's name before figures such as 3-5 that may be anything.
fn date_places(
    text: &str,
    written: &[(Range<usize>, Written)],
    value: &str,
    locale: &Locale,
) -> Vec<Range<usize>> {
    let wanted = standard_date(value).or_else(|| local(text, value, date::read, locale));
    let meant = written.iter().filter(|(_, own)| wanted.is_some_and(|date| own.may_mean(date)));
    best(meant, |place @ (_, own)| (own.has_year(), is_surely_a_date(text, place)))
}

fn is_surely_a_date(text: &str, (range, written): &(Range<usize>, Written)) -> bool {
    written.has_year() || text[range.clone()].contains(char::is_alphabetic)
}

/// For each byte, whether it is of a date, or of a `copied` value such as the order number A-20.
fn other_values(
    text: &str,
    dates: &[(Range<usize>, Written)],
    copied: &[String],
    locale: &Locale,
) -> Vec<bool> {
    let longer = copied.iter().filter(|value| number::read(value, locale).is_err());
    let mut covered = vec![false; text.len()];
    let dates = dates.iter().filter(|place| is_surely_a_date(text, place)).map(|(range, _)| range.clone());
    for range in dates.chain(longer.flat_map(|value| occurrences(text, value))) {
        covered[range].fill(true);
    }
    covered
}

/// What decides between the places of one number, the weightiest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    stands_alone: bool,
    in_digits: bool,
    /// A `number` is likelier to have a currency than an `integer` is.
    suits_type: bool,
}

/// A value that the text spells alike means what it does there: in German, 1.200 is not to be found as 1,2.
fn number_places(
    text: &str,
    written: &[(Range<usize>, f64)],
    value: &str,
    fit: impl Fn(&Range<usize>) -> Fit,
    locale: &Locale,
) -> Vec<Range<usize>> {
    let local = local(text, value, number::read, locale);
    // A sheet may have been saved with decimal commas, whatever the texts have.
    let with_point =
        || value.trim().replace(',', ".").parse().ok().filter(|_| number::read(value, locale).is_err());
    let standard = value.trim().parse().ok().or_else(with_point);
    let is_verbatim = |range: &Range<usize>| text[range.clone()] == *value.trim();
    let as_spelled =
        number::read(value, locale).ok().filter(|_| written.iter().any(|(range, _)| is_verbatim(range)));
    let meant =
        written.iter().filter(|(range, own)| [standard, local].contains(&Some(*own)) || is_verbatim(range));
    best(meant, |(range, own)| {
        (Some(*own) == as_spelled, Some(*own) == standard, fit(range), is_verbatim(range))
    })
}

/// The places that have the highest rank.
fn best<'a, T: 'a, Rank: Ord>(
    places: impl Iterator<Item = &'a (Range<usize>, T)> + Clone,
    rank: impl Fn(&(Range<usize>, T)) -> Rank,
) -> Vec<Range<usize>> {
    let highest = places.clone().map(&rank).max();
    places.filter(|place| Some(rank(place)) == highest).map(|(range, _)| range.clone()).collect()
}

/// A spreadsheet or a database adds midnight to a date, or gives Excel's count of days.
fn standard_date(value: &str) -> Option<Date> {
    if let Some(days) = value.trim().parse::<i32>().ok().filter(|days| (10_000..100_000).contains(days)) {
        return Date::constant(1899, 12, 30).checked_add(days.days()).ok();
    }
    let parsed: DateTime = value.trim().trim_end_matches('Z').parse().ok()?;
    (parsed.time() == Time::midnight()).then_some(parsed.date())
}

/// A value as the locale writes it. `None` if it stands in the text, and so needs no search.
fn local<T>(
    text: &str,
    value: &str,
    read: fn(&str, &Locale) -> Result<T, String>,
    locale: &Locale,
) -> Option<T> {
    let is_whole = |range: &Range<usize>| starts_word(text, range.start) && ends_word(text, range.end);
    read(value, locale).ok().filter(|_| !occurrences(text, value).iter().any(is_whole))
}

/// Gives each value the text of the first of its `places`, and its offset too if no value has several. A value that has
/// no place stays as it is.
fn locate(text: &str, field: &mut Field, places: impl Fn(&str) -> Vec<Range<usize>>) {
    let mut starts = Vec::new();
    for value in &mut field.values {
        let places = places(value);
        if let Some(first) = places.first() {
            *value = text[first.clone()].to_owned();
        }
        if let [only] = places.as_slice() {
            starts.push(only.start);
        }
    }
    if starts.len() == field.values.len()
        && !starts.iter().enumerate().any(|(at, start)| starts[..at].contains(start))
    {
        field.starts = starts;
    }
}

/// The stretches of whole words that `read` accepts, but for those within a longer one and those that cut a figure.
fn stretches<T>(text: &str, read: impl Fn(Range<usize>) -> Option<T>) -> Vec<(Range<usize>, T)> {
    let edges = || text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let is_joined = |beyond: &mut dyn Iterator<Item = char>| {
        beyond.next().is_some_and(|mark| ".,/:'’".contains(mark))
            && beyond.next().is_some_and(char::is_numeric)
    };
    let starts_figure = |at: &usize| {
        let is_signed = text[*at..].starts_with(['-', '−']) && text[..*at].ends_with(char::is_alphanumeric);
        let is_inside =
            text[*at..].starts_with(char::is_numeric) && is_joined(&mut text[..*at].chars().rev());
        let is_mark = text[*at..].starts_with(['.', ',']) && text[..*at].ends_with(char::is_alphanumeric);
        starts_word(text, *at) && !is_signed && !is_inside && !is_mark
    };
    let ends_figure = |at: &usize| {
        let is_inside = text[..*at].ends_with(char::is_numeric) && is_joined(&mut text[*at..].chars());
        ends_word(text, *at) && text[..*at].ends_with(char::is_alphanumeric) && !is_inside
    };
    let ends: Vec<usize> = edges().filter(ends_figure).collect();
    let mut found: Vec<(Range<usize>, T)> = Vec::new();
    for start in edges().filter(starts_figure) {
        let covered = found.last().map_or(0, |(range, _)| range.end);
        let mut longest = None;
        let mut misses = 0;
        for end in ends[ends.partition_point(|end| *end <= start)..].iter().take(MOST_WORDS) {
            match read(start..*end) {
                Some(value) => longest = Some((start..*end, value)),
                None => misses += 1,
            }
            // No date or number has so many words that are none by themselves.
            if end - start > LONGEST || misses > MOST_WORDS / 2 {
                break;
            }
        }
        found.extend(longest.filter(|(range, _)| range.end > covered));
    }
    found
}
