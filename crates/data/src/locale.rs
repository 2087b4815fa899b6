//! A locale's name, to how it writes numbers and dates. The tables are those of the GNU C library.

use std::collections::BTreeSet;

use anyhow::Result;
use pure_rust_locales::{Locale as Glibc, locale_match};
use toolkit_runtime::error::bad_input;
use toolkit_runtime::typed::locale::{DateOrder, Locale};
use unicode_normalization::UnicodeNormalization;

/// Of languages whose main region has another code.
const HOME_REGIONS: &str =
    "ca-ES cs-CZ da-DK el-GR et-EE he-IL hi-IN ja-JP ko-KR nb-NO sl-SI sv-SE uk-UA vi-VN zh-CN";

fn glibc(language: &str, region: &str) -> Option<Glibc> {
    Glibc::try_from(format!("{language}_{region}").as_str()).ok()
}

/// `name` is a language and a region, such as `de-CH`. A language alone is that of its main region, as `de` is
/// `de-DE`; `en` is English with no order of day and month.
pub fn locale(name: &str) -> Result<Locale> {
    let (language, region) = name.trim().split_once(['-', '_']).unwrap_or((name.trim(), ""));
    let language = language.to_lowercase();
    let region = region.to_uppercase();
    let home_region = HOME_REGIONS.split(' ').find_map(|known| known.strip_prefix(&format!("{language}-")));
    let home = glibc(&language, home_region.unwrap_or(&language.to_uppercase()));
    let found = match (language.as_str(), region.as_str()) {
        ("en", "") => Some(Glibc::en_US),
        (_, "") => home,
        _ => glibc(&language, &region),
    };
    let Some(found) = found else {
        let help = "give a language and a region, such as \"en-US\", \"en-GB\", \"de-CH\" or \"ja-JP\"";
        return Err(bad_input(format!("the locale `{name}` is not known"), help));
    };
    let decimal_mark = locale_match!(found => LC_NUMERIC::DECIMAL_POINT).chars().next().unwrap_or('.');
    // Some tables leave the mark out, or have only the space that a standard prescribes.
    let usual_group_mark = if decimal_mark == ',' { '.' } else { ',' };
    let parts_by_spaces =
        ["fr", "ru", "pl", "cs", "sk", "sv", "fi", "nb", "nn", "uk", "bg", "et", "lv", "lt"];
    let has_group_mark =
        !parts_by_spaces.contains(&language.as_str()) && !["CH", "LI", "ZA"].contains(&region.as_str());
    let month_names = |of: Glibc| {
        [
            Some(locale_match!(of => LC_TIME::MON)),
            Some(locale_match!(of => LC_TIME::ABMON)),
            locale_match!(of => LC_TIME::ALT_MON),
        ]
    };
    let weekday_names = [locale_match!(found => LC_TIME::DAY), locale_match!(found => LC_TIME::ABDAY)];
    let words = |given: Option<&str>| {
        let words = given.into_iter().flat_map(|all| all.split(':')).filter_map(word);
        Vec::from_iter(words.flat_map(spellings).collect::<BTreeSet<_>>())
    };
    let has_both_orders = region == "PH" || (language == "en" && region.is_empty());
    Ok(Locale {
        date_order: date_order(found).or(home.and_then(date_order)).filter(|_| !has_both_orders),
        name: if region.is_empty() { language } else { format!("{language}-{region}") },
        decimal_mark,
        group_mark: has_group_mark.then_some(usual_group_mark),
        months: names(
            12,
            month_names(found).into_iter().chain(home.into_iter().flat_map(month_names)).flatten(),
        ),
        weekdays: names(7, weekday_names),
        yes: words(locale_match!(found => LC_MESSAGES::YESSTR)),
        no: words(locale_match!(found => LC_MESSAGES::NOSTR)),
    })
}

/// `None` for a name with digits, as 3月, which is read as a number.
fn word(name: &str) -> Option<String> {
    let word = name.trim().trim_end_matches('.').to_lowercase();
    (!word.is_empty() && !word.contains(char::is_numeric)).then_some(word)
}

/// People leave accents out, or spell an umlaut with an e. Excel has its own short form of the German March.
fn spellings(name: String) -> Vec<String> {
    let is_accent = |one: &char| ('\u{300}'..='\u{36f}').contains(one);
    let without_accents = name.nfd().filter(|one| !is_accent(one)).nfc().collect();
    let with_e = name.replace('ä', "ae");
    let short = (name == "märz").then(|| "mrz".into());
    [name, without_accents, with_e].into_iter().chain(short).collect()
}

/// Each of `count` entries' names in all `lists`.
fn names<'a>(count: usize, lists: impl IntoIterator<Item = &'a [&'a str]>) -> Vec<Vec<String>> {
    let mut entries = vec![Vec::new(); count];
    for (entry, name) in lists.into_iter().flat_map(|list| list.iter().take(count).enumerate()) {
        for spelling in word(name).into_iter().flat_map(spellings) {
            if !entries[entry].contains(&spelling) {
                entries[entry].push(spelling);
            }
        }
    }
    entries
}

/// `None` where the year comes first, which says nothing of a date that has it last.
fn date_order(locale: Glibc) -> Option<DateOrder> {
    let format = locale_match!(locale => LC_TIME::D_FMT);
    match format.chars().find(|letter| "demDbByYF".contains(*letter))? {
        'd' | 'e' => Some(DateOrder::DayFirst),
        'm' | 'D' | 'b' | 'B' => Some(DateOrder::MonthFirst),
        _ => None,
    }
}
