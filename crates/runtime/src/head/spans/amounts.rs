//! A tokenizer may hold a currency sign and the digits after it in one token, such as `£20`. Tags cannot part the two, so
//! the sign is taken off the spans of a field whose rows leave it out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::row::Row;
use crate::schema::Schema;
use crate::text::offsets::value_offsets;
use crate::typed::number::CURRENCY_SIGNS;

/// The fields whose values come right after a currency sign more often than they start with one.
pub fn without_currency(schema: &Schema, rows: &[Row]) -> BTreeSet<String> {
    let mut leads: BTreeMap<String, i64> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.text.contains(CURRENCY_SIGNS)) {
        for span in value_offsets(&row.text, &schema.copied(row)) {
            let follows_sign = row.text[..span.range.start].ends_with(CURRENCY_SIGNS);
            let has_sign = span.value.starts_with(CURRENCY_SIGNS);
            *leads.entry(span.field.into()).or_default() += i64::from(follows_sign) - i64::from(has_sign);
        }
    }
    leads.into_iter().filter(|(_, lead)| *lead > 0).map(|(field, _)| field).collect()
}

pub fn after_currency(text: &str, range: Range<usize>) -> Range<usize> {
    let amount =
        text[range.clone()].strip_prefix(CURRENCY_SIGNS).filter(|rest| rest.starts_with(char::is_numeric));
    amount.map_or(range.clone(), |amount| range.end - amount.len()..range.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::row::{Answer, Field, Line};

    #[test]
    fn the_sign_goes_only_where_the_rows_leave_it_out() {
        let text = "£20 or £30";
        let answer = Answer::Fields(Field::of_spans(text, vec![("bare", 2..4), ("whole", 8..12)]));
        let rows = [Row::new(Line::Number(1), text.into(), answer)];
        assert_eq!(without_currency(&Schema::learn(&rows), &rows), ["bare".to_owned()].into());
        assert_eq!([0..4, 0..2, 5..7].map(|range| after_currency(text, range)), [2..4, 0..2, 5..7]);
    }
}
