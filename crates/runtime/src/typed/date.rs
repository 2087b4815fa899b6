//! Calendar dates, in numbers or with the month's name.

use std::ops::RangeInclusive;

use jiff::civil::Date;

use super::locale::{DateOrder, Locale, plain};

/// A year outside these is likelier to count from another epoch, as a Thai or a Persian one does.
const YEARS: RangeInclusive<i16> = 1500..=2200;
/// Words that join the parts of a date, or end an ordinal number.
const FILLERS: &str = "of the on st nd rd th de del el le er e der den dem am vom zum te ten il di em o º ª r roku г года го \
    年 月 日 号 년 월 일";
const NOT_A_DATE: &str = "it is not a calendar date";

/// What a text says of a date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    /// Absent if the text has none, and below 100 if it has two digits.
    year: Option<i16>,
    month: i8,
    day: i8,
    /// From Sunday.
    weekday: Option<usize>,
}

pub fn read(text: &str, locale: &Locale) -> Result<Date, String> {
    let Written { year, month, day, weekday } = Written::parse(text, locale)?;
    let year = year.ok_or("it has no year")?;
    if year < 100 {
        return Err("its year has no century".into());
    }
    if !YEARS.contains(&year) {
        return Err(format!("its year is not between {} and {}", YEARS.start(), YEARS.end()));
    }
    let date = Date::new(year, month, day).map_err(|_| "there is no such day")?;
    if weekday.is_some_and(|weekday| weekday != date.weekday().to_sunday_zero_offset() as usize) {
        return Err("its weekday is another day's".into());
    }
    Ok(date)
}

/// The runs of digits, and the runs of letters with their marks.
fn pieces(text: &str) -> Vec<String> {
    let characters: Vec<char> = text.chars().collect();
    let is_between = |one: char| one.is_whitespace() || ".,/-–°'’、".contains(one);
    let class = |one: char| (is_between(one), one.is_ascii_digit());
    let runs = characters.chunk_by(|a, b| class(*a) == class(*b));
    runs.filter(|run| !is_between(run[0])).map(String::from_iter).collect()
}

fn is_filler(word: &str) -> bool {
    FILLERS.split(' ').any(|filler| filler == word)
}

fn is_number(piece: &str) -> bool {
    piece.starts_with(|one: char| one.is_ascii_digit())
}

/// The entry that has this name, or else the only one that starts with these three or more letters.
fn named(entries: &[Vec<String>], word: &str) -> Option<usize> {
    let exact = entries.iter().position(|names| names.iter().any(|name| name == word));
    if exact.is_some() {
        return exact;
    }
    let fits = |name: &String| word.chars().count() >= 3 && name.starts_with(word);
    let mut found = (0..entries.len()).filter(|entry| entries[*entry].iter().any(fits));
    found.next().filter(|_| found.next().is_none())
}

/// Whether a text starts and ends with a number, a month or a sign such as 日, and so has nothing around its date.
pub fn is_bare(text: &str, locale: &Locale) -> bool {
    let pieces = pieces(&plain(text));
    let is_part = |piece: &String| !is_filler(piece) && named(&locale.weekdays, piece).is_none();
    let starts = pieces.first().is_some_and(|first| is_part(first) || named(&locale.months, first).is_some());
    let is_suffix = |last: &String| !text.to_lowercase().ends_with(&format!(" {last}"));
    let ends = pieces
        .last()
        .is_some_and(|last| is_part(last) || is_suffix(last) || named(&locale.months, last).is_some());
    starts && ends && text.starts_with(char::is_alphanumeric) && text.ends_with(char::is_alphanumeric)
}

impl Written {
    pub fn parse(text: &str, locale: &Locale) -> Result<Self, String> {
        let pieces = pieces(&plain(text));
        // As in "the second Monday of March", whose number is no day.
        let month = pieces.iter().position(|piece| named(&locale.months, piece).is_some());
        let before_month = pieces[..month.unwrap_or(0)].iter().filter(|piece| !is_filler(piece));
        if before_month.skip(1).any(|piece| named(&locale.weekdays, piece).is_some()) {
            return Err(NOT_A_DATE.into());
        }
        let (mut numbers, mut words): (Vec<String>, Vec<String>) =
            pieces.into_iter().partition(|piece| is_number(piece));
        // The last, since a weekday that comes first may be cut short to the same letters.
        let place = words.iter().rposition(|word| named(&locale.months, word).is_some());
        let month = place.and_then(|place| named(&locale.months, &words.remove(place)));
        words.retain(|word| !is_filler(word));
        let place = words.iter().position(|word| named(&locale.weekdays, word).is_some());
        let weekday = place.and_then(|place| named(&locale.weekdays, &words.remove(place)));
        if !words.is_empty() {
            let spelled = month.and_then(|_| spelled_day(&words, locale)).ok_or(NOT_A_DATE)?;
            numbers.insert(0, spelled);
        }
        let numbers: Vec<&str> = numbers.iter().map(String::as_str).collect();
        let small = |digits: &str| digits.parse::<i8>().ok().filter(|_| digits.len() <= 2).ok_or(NOT_A_DATE);
        let (year, month, day) = match (month.map(|index| index as i8 + 1), numbers.as_slice()) {
            (Some(_), [year]) if year.len() == 4 => return Err("it has no day".into()),
            (Some(month), [day]) => (None, month, small(day)?),
            (Some(month), [year, day]) if year.len() == 4 => (Some(year), month, small(day)?),
            (Some(month), [day, year]) => (Some(year), month, small(day)?),
            (None, [year, month, day]) if year.len() == 4 => (Some(year), small(month)?, small(day)?),
            (None, [first, second, year @ ..]) if year.len() <= 1 => {
                let (month, day) = month_and_day(small(first)?, small(second)?, locale)?;
                (year.first(), month, day)
            }
            _ => return Err(NOT_A_DATE.into()),
        };
        let whole = |digits: &&str| digits.parse().ok().filter(|_| [2, 4].contains(&digits.len()));
        let year = year.map(|digits| whole(digits).ok_or(NOT_A_DATE)).transpose()?;
        Ok(Self { year, month, day, weekday })
    }

    pub fn has_year(&self) -> bool {
        self.year.is_some()
    }

    /// Whether all that it says holds of `date`.
    pub fn may_mean(&self, date: Date) -> bool {
        let has_year = self.year.is_none_or(|year| year == date.year() || year == date.year() % 100);
        has_year && self.month == date.month() && self.day == date.day()
    }
}

/// The digits of a day such as `twenty first`.
fn spelled_day(words: &[String], locale: &Locale) -> Option<String> {
    let digits = locale.in_digits(&words.join(" ")).filter(|digits| !digits.contains(' '))?;
    pieces(&digits).into_iter().next().filter(|first| is_number(first))
}

fn month_and_day(first: i8, second: i8, locale: &Locale) -> Result<(i8, i8), String> {
    let name = &locale.name;
    let (month, day) = match locale.date_order {
        Some(DateOrder::MonthFirst) => (first, second),
        Some(DateOrder::DayFirst) => (second, first),
        None if first == second || first.max(second) > 12 => (first.min(second), first.max(second)),
        None => return Err(format!("in {name} either of its numbers could be the month")),
    };
    if month > 12 {
        Err(format!("as {name} orders a date, its month would be {month}"))
    } else {
        Ok((month, day))
    }
}
