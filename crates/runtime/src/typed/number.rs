//! Numbers and amounts, in digits or in words.

use std::ops::Range;

use super::figure;
use super::locale::{Locale, plain};

/// A double holds so many digits exactly, and JavaScript has no other number.
const MOST_DIGITS: usize = 15;
/// What may stand beside an amount without changing it. A name comes before any that it starts or ends with.
const CURRENCIES: &str = "us$ r$ a$ c$ $ € £ ¥ ₹ ₩ ₽ ₺ ₪ ₫ ฿ 円 元 원 dollars dollar euros euro pounds pound francs franc \
    franken pesos peso reais rupees yen usd eur gbp chf jpy cny inr cad aud nzd sek nok dkk pln czk huf brl mxn zł kč kr. kr fr.";
pub const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];
const SIGNS: [char; 3] = ['-', '−', '–'];

/// The number at `range`, with any sign that stands before it. It is an error if the text goes on to say another number,
/// as with the 150 of "$150 million" or of "1,150".
pub fn within(text: &str, range: Range<usize>, locale: &Locale) -> Result<f64, String> {
    let number = read(&text[range.clone()], locale)?;
    if figure::goes_on(text, range.clone(), locale, |words| bare(words, locale).is_ok()) {
        return Err("it is only a part of the number that the text has".into());
    }
    let before = &text[..range.start];
    let before_currency = before.strip_suffix(CURRENCY_SIGNS).unwrap_or(before);
    // After a word or another dash, a dash is punctuation.
    let joins = |last: char| last.is_alphanumeric() || SIGNS.contains(&last);
    let is_negative = before_currency.strip_suffix(SIGNS).is_some_and(|rest| !rest.ends_with(joins));
    Ok(if is_negative { -number.abs() } else { number })
}

/// Whether a currency stands before or after the number at `range`.
pub fn is_amount(text: &str, range: Range<usize>) -> bool {
    let before = text[..range.start].split_whitespace().next_back();
    let after = text[range.end..].split_whitespace().next();
    let is_currency = |word: &str| {
        let word = word.trim_matches(|one: char| ".,;:!?()-".contains(one)).to_lowercase();
        CURRENCIES.split(' ').any(|currency| currency == word)
    };
    before.into_iter().chain(after).any(is_currency)
}

/// With or without a currency.
pub fn read(text: &str, locale: &Locale) -> Result<f64, String> {
    let text = plain(text);
    let (sign, unsigned) = split_sign(&text);
    let without = |currency: &str| unsigned.strip_prefix(currency).or(unsigned.strip_suffix(currency));
    let amount = CURRENCIES.split(' ').find_map(without).unwrap_or(unsigned).trim();
    bare(&format!("{sign}{amount}"), locale)
}

pub fn whole(number: f64) -> Result<i64, String> {
    if number.fract() == 0.0 { Ok(number as i64) } else { Err("it is not a whole number".into()) }
}

/// A number with nothing beside it.
pub fn bare(text: &str, locale: &Locale) -> Result<f64, String> {
    let mut text = plain(text);
    if !text.contains(|one: char| one.is_ascii_digit()) {
        // Two numbers side by side must not pass for two groups of digits.
        let spelled = locale.in_digits(&text).filter(|digits| !digits.contains(' '));
        text = spelled.map_or(text, |digits| digits.replace(['.', ','], &locale.decimal_mark.to_string()));
    }
    let (sign, unsigned) = split_sign(&text);
    if unsigned.contains(char::is_alphabetic) || !unsigned.contains(|one: char| one.is_ascii_digit()) {
        return Err("it is not a number, or has words beside the number".into());
    }
    let (whole, fraction) = unsigned.split_once(locale.decimal_mark).unwrap_or((unsigned, "0"));
    // In a price, a dash may stand for no cents.
    let fraction = if ["-", "–", "--"].contains(&fraction) { "0" } else { fraction };
    let whole = ungrouped(whole, locale).filter(|_| are_digits(fraction));
    let whole = whole.ok_or_else(|| format!("it is not a number as {} writes one", locale.name))?;
    if whole.trim_start_matches('0').len() + fraction.trim_end_matches('0').len() > MOST_DIGITS {
        return Err(format!("it has more than {MOST_DIGITS} digits"));
    }
    format!("{sign}0{whole}.{fraction}").parse().map_err(|_| "it is not a number".into())
}

fn split_sign(text: &str) -> (&str, &str) {
    match text.strip_prefix(SIGNS) {
        Some(rest) => ("-", rest),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    }
}

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits before the decimal mark. Their groups are of three, or in India of two before the last.
fn ungrouped(whole: &str, locale: &Locale) -> Option<String> {
    let is_mark = |one: char| {
        Some(one) == locale.group_mark
            || "\u{a0}\u{2009}\u{202f}'’".contains(one)
            || (one == ' ' && locale.groups_by_spaces())
    };
    let groups: Vec<&str> = whole.split(is_mark).collect();
    let fits = match groups.as_slice() {
        [first, middle @ .., last] => {
            let are_all = |length: usize| middle.iter().all(|group| group.len() == length);
            let is_indian = locale.name.ends_with("-IN") && are_all(2);
            first.len() <= 3 && !first.starts_with('0') && last.len() == 3 && (are_all(3) || is_indian)
        }
        _ => true,
    };
    (whole.is_empty() || (fits && groups.iter().all(|group| are_digits(group)))).then(|| groups.concat())
}
