//! Numbers and amounts, in digits or in words.

use std::ops::Range;

use super::locale::{Locale, plain};

/// A double holds so many digits exactly, and JavaScript has no other number.
const MOST_DIGITS: usize = 15;
/// What may stand beside an amount without changing it. A name comes before any that it starts or ends with.
const CURRENCIES: &str = "us$ r$ a$ c$ $ € £ ¥ ₹ ₩ ₽ ₺ ₪ ₫ ฿ 円 元 원 dollars dollar euros euro pounds pound francs franc \
    franken pesos peso reais rupees yen usd eur gbp chf jpy cny inr cad aud nzd sek nok dkk pln czk huf brl mxn zł kč kr. kr fr.";
/// What multiplies the number before it. A single letter does so only where it touches the number.
const SCALES: &str = "k m b mm mn bn hundred hundreds thousand thousands million millions billion billions trillion dozen lakh \
    crore tsd tausend mio millionen mrd milliarde milliarden mille milliard milliards mil millón millones milhão milhões mila \
    milione milioni miljoen miljard mln тыс млн млрд 百 千 万 萬 億 亿 만 억";
pub const CURRENCY_SIGNS: [char; 5] = ['$', '€', '£', '¥', '₹'];
const SIGNS: [char; 2] = ['-', '−'];
/// What joins two runs of digits into one figure.
const JOINERS: &str = ".,/:'’\u{a0}\u{2009}\u{202f}";

/// The number at `range`, with any sign that stands before it. It is an error if the text goes on to say another number,
/// as with the 150 of "$150 million" or of "1,150".
pub fn within(text: &str, range: Range<usize>, locale: &Locale) -> Result<f64, String> {
    let own = &text[range.clone()];
    let number = read(own, locale)?;
    let before = &text[..range.start];
    let after = &text[range.end..];
    if goes_on_before(before, own, locale) || goes_on_after(own, after, locale) {
        return Err("it is only a part of the number that the text has".into());
    }
    let before_currency = before.strip_suffix(CURRENCY_SIGNS).unwrap_or(before);
    let is_negative =
        before_currency.strip_suffix(SIGNS).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric));
    Ok(if is_negative { -number.abs() } else { number })
}

fn goes_on_before(before: &str, own: &str, locale: &Locale) -> bool {
    let Some(last) = before.chars().next_back() else { return false };
    let rest = &before[..before.len() - last.len_utf8()];
    if !own.starts_with(char::is_numeric) {
        let word = rest.rsplit(|one: char| !one.is_alphabetic()).next().unwrap_or_default();
        return own.starts_with(char::is_alphabetic)
            && !word.is_empty()
            && bare(&format!("{word}{last}{own}"), locale).is_ok();
    }
    let is_group = last == ' ' && locale.groups_by_spaces() && digits_first(own) == 3;
    let is_fraction = last == '.' && !rest.ends_with(|one: char| one.is_alphanumeric() || one == '.');
    last.is_numeric()
        || is_fraction
        || ((JOINERS.contains(last) || is_group) && rest.ends_with(char::is_numeric))
}

fn goes_on_after(own: &str, after: &str, locale: &Locale) -> bool {
    let Some(next) = after.chars().next() else { return false };
    let rest = &after[next.len_utf8()..];
    let is_apart = next == ' ' || next == '-';
    let following = if is_apart { rest } else { after };
    let word: String =
        following.chars().take_while(|one| one.is_alphabetic()).take(20).collect::<String>().to_lowercase();
    let is_scale = |scale: &str| match scale.chars().next() {
        Some(sign) if sign >= '\u{3000}' => word.starts_with(scale),
        _ => word == scale && !(is_apart && scale.len() == 1),
    };
    if SCALES.split(' ').any(is_scale) {
        return true;
    }
    if !own.ends_with(char::is_numeric) {
        return is_apart && !word.is_empty() && bare(&format!("{own}{next}{word}"), locale).is_ok();
    }
    let is_group = next == ' ' && locale.groups_by_spaces() && digits_first(rest) == 3;
    next.is_numeric() || is_group || (JOINERS.contains(next) && rest.starts_with(char::is_numeric))
}

/// How many digits a text starts with, up to four.
fn digits_first(text: &str) -> usize {
    text.chars().take(4).take_while(|one| one.is_numeric()).count()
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
