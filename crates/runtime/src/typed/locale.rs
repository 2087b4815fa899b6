//! How one locale writes numbers and dates. A bundle carries it, so that it reads alike on every machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Its words are in lower case, and have no full stop.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Locale {
    /// Such as `de-CH`.
    pub name: String,
    pub decimal_mark: char,
    /// What may part groups of digits, beside a fixed space or an apostrophe.
    pub group_mark: Option<char>,
    /// Of a date in numbers whose year comes last. `None` where both orders are in use.
    pub date_order: Option<DateOrder>,
    /// Each month's names, from January.
    pub months: Vec<Vec<String>>,
    /// Each weekday's names, from Sunday.
    pub weekdays: Vec<Vec<String>>,
    pub yes: Vec<String>,
    pub no: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl Locale {
    pub fn is_unstated(&self) -> bool {
        self.name.is_empty()
    }

    /// Whether a plain space may part groups of digits. Where commas do, it parts two numbers.
    pub fn groups_by_spaces(&self) -> bool {
        self.group_mark != Some(',')
    }

    /// With its numbers in digits, as `twenty-first` becomes `21st`. `None` for a language that `text2num` lacks.
    pub fn in_digits(&self, words: &str) -> Option<String> {
        let language = text2num::get_interpreter_for(self.name.split('-').next()?)?;
        Some(text2num::replace_numbers_in_text(words, &language, 0.0))
    }
}

/// In lower case, with the digits of the common scripts as ASCII.
pub fn plain(text: &str) -> String {
    // Arabic, Persian, Devanagari, Bengali, Thai and full-width.
    const ZEROS: [u32; 6] = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50, 0xff10];
    let ascii = |one: char| {
        let digit = ZEROS.iter().find_map(|zero| char::from_digit(u32::from(one).checked_sub(*zero)?, 10));
        digit.unwrap_or(one)
    };
    text.trim().to_lowercase().chars().map(ascii).collect()
}
